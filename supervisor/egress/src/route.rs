//! The URL guard: a permitted name is looked up once, and only addresses that passed are connected to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::addresses::{is_public, own_addresses};
use crate::connection::Stop;
use crate::serve::Proxy;
use crate::upstream::Upstream;
use crate::wire::Wire;
use crate::{Host, Refusal, Target, own_ports};

pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// How long an attempt has before the next address is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carries {
    PlainHttp,
    Anything,
}

pub struct Route {
    pub target: Target,
    carries: Carries,
    upstream: Option<Upstream>,
    /// The company proxy's, if there is one.
    addresses: Vec<SocketAddr>,
    is_local: bool,
}

impl Route {
    pub async fn plan(
        proxy: &Proxy,
        target: Target,
        carries: Carries,
        granted: &[IpAddr],
    ) -> Result<Self, Stop> {
        let own =
            own_addresses().map_err(|error| Stop::failed("Cannot list this machine's addresses", error))?;
        let upstreams = proxy.setup().upstreams;
        let known = known_addresses(&target.host);
        let upstream = match &known {
            Some(known) if known.iter().any(|address| is_local(address, &own)) => None,
            _ => upstreams.choose(&target, carries)?,
        };
        let (addresses, is_local) = if let Some(upstream) = &upstream {
            known.map(|known| screen(&target, known, granted, &own)).transpose()?;
            (with_port(look_up(proxy, &upstream.target.host).await?, upstream.target.port), false)
        } else {
            let passed = screen(&target, look_up(proxy, &target.host).await?, granted, &own)?;
            let is_local = passed.iter().any(|address| is_local(address, &own));
            (with_port(passed, target.port), is_local)
        };
        Ok(Self { target, carries, upstream, addresses, is_local })
    }

    /// The company proxy that takes this route's requests whole, with no tunnel.
    pub fn forwarder(&self) -> Option<&Upstream> {
        self.upstream.as_ref().filter(|_| self.carries == Carries::PlainHttp)
    }

    pub async fn connect(&self, patience: Duration) -> Result<(TcpStream, SocketAddr), Stop> {
        if self.is_local {
            spare_own_port(self.target.port)?;
        }
        in_time(patience, first_to_answer(&self.addresses)).await.map_err(|error| match &self.upstream {
            Some(upstream) => {
                Stop::failed(format!("Cannot reach the upstream proxy {}", upstream.target), error)
            }
            None => Stop::failed(format!("Cannot connect to {}", self.target), error),
        })
    }

    /// Has the company's proxy open a tunnel, if this route needs one.
    pub async fn pass_upstream(&self, wire: &mut Wire, patience: Duration) -> Result<(), Stop> {
        let (Some(upstream), Carries::Anything) = (&self.upstream, self.carries) else { return Ok(()) };
        in_time(patience, upstream.open_tunnel(wire, &self.target))
            .await
            .map_err(|error| Stop::failed(format!("The upstream proxy did not open {}", self.target), error))
    }
}

pub async fn in_time<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

fn with_port(addresses: Vec<IpAddr>, port: u16) -> Vec<SocketAddr> {
    addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()
}

fn is_local(address: &IpAddr, own: &[IpAddr]) -> bool {
    address.is_loopback() || address.is_unspecified() || own.contains(address)
}

fn spare_own_port(port: u16) -> Result<(), Stop> {
    match own_ports::is_claimed(port) {
        true => Err(Stop::refused(format!("Port {port} is one of execgate's own, which no right opens."))),
        false => Ok(()),
    }
}

/// The addresses of a host that needs no lookup.
fn known_addresses(host: &Host) -> Option<Vec<IpAddr>> {
    match host {
        Host::Address(address) => Some(vec![address.to_canonical()]),
        Host::Name(name) => (name.rsplit('.').next() == Some("localhost")).then(|| LOOPBACK.to_vec()),
    }
}

async fn look_up(proxy: &Proxy, host: &Host) -> Result<Vec<IpAddr>, Stop> {
    if let Some(known) = known_addresses(host) {
        return Ok(known);
    }
    let (resolver, name) = (proxy.options.resolver.clone(), host.to_string());
    let found =
        in_time(proxy.options.patience, async { spawn_blocking(move || resolver(&name)).await? }).await;
    let found = found.map_err(|error| Stop::failed(format!("Cannot look up {host}"), error))?;
    Ok(found.iter().map(IpAddr::to_canonical).collect())
}

/// Those of `found` that may be connected to.
fn screen(
    target: &Target,
    found: Vec<IpAddr>,
    granted: &[IpAddr],
    own: &[IpAddr],
) -> Result<Vec<IpAddr>, Stop> {
    let (passed, barred): (Vec<_>, Vec<_>) = found
        .into_iter()
        .partition(|address| granted.contains(address) || is_public(*address) && !own.contains(address));
    let Some(&address) = barred.first().filter(|_| passed.is_empty()) else { return Ok(passed) };
    if is_local(&address, own) {
        spare_own_port(target.port)?;
    }
    let exact = Target { host: Host::Address(address), port: target.port };
    let kind = if is_local(&address, own) { "an address of this machine" } else { "not a public address" };
    let why = match &target.host {
        Host::Name(name) => format!("{name} leads to {}, which is {kind}.", exact.host),
        Host::Address(_) => format!("{} is {kind}.", exact.host),
    };
    let right = match address.is_loopback() && !LOOPBACK.contains(&address) {
        true => Some(format!("--allow-host {exact}")),
        // A resolver that blocks a name answers with no address, and no right changes that.
        false => (!address.is_unspecified()).then(|| exact.right()),
    };
    Err(Stop::Refused(Refusal { why, right }))
}

/// The two families take turns, so that a broken one costs little.
fn interleave(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::new();
    for &address in addresses {
        let rank = &mut seen[usize::from(address.is_ipv6())];
        *rank += 1;
        ranked.push((*rank, address));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).take(MAX_ATTEMPTS).collect()
}

async fn first_to_answer(addresses: &[SocketAddr]) -> io::Result<(TcpStream, SocketAddr)> {
    let mut untried = interleave(addresses).into_iter();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(async move { io::Result::Ok((TcpStream::connect(address).await?, address)) });
        }
        let ended = tokio::select! {
            ended = attempts.join_next() => ended,
            () = sleep(STAGGER), if untried.len() > 0 => continue,
        };
        match ended.transpose()? {
            Some(Ok((stream, address))) => return stream.set_nodelay(true).map(|()| (stream, address)),
            Some(Err(error)) => first_error = first_error.or(Some(error)),
            None => return Err(first_error.unwrap_or_else(|| io::Error::other("it has no address"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn only_public_and_granted_addresses_pass() {
        let target = Target::parse("example.com:8443", None).unwrap();
        let own = addresses("9.9.9.9");
        let screened = |found, granted| match screen(&target, addresses(found), &addresses(granted), &own) {
            Ok(passed) => Ok(passed),
            Err(Stop::Refused(refusal)) => Err(refusal.right.unwrap_or_default()),
            Err(failed) => panic!("{failed:?}"),
        };
        assert_eq!(screened("10.0.0.1 8.8.8.8 9.9.9.9", ""), Ok(addresses("8.8.8.8")));
        assert_eq!(screened("10.0.0.1 10.0.0.2", "10.0.0.2"), Ok(addresses("10.0.0.2")));
        assert_eq!(screened("9.9.9.9", "9.9.9.9"), Ok(own.clone()));
        assert_eq!(screened("9.9.9.9", ""), Err("--allow-host 9.9.9.9:8443".into()));
        assert_eq!(screened("fd00::1", "10.0.0.2"), Err("--allow-host [fd00::1]:8443".into()));
        assert_eq!(screened("::1", ""), Err("--allow-port 8443".into()));
        assert_eq!(screened("0.0.0.0", ""), Err(String::new()));
        assert_eq!(screened("127.0.1.1", ""), Err("--allow-host 127.0.1.1:8443".into()));
    }

    #[test]
    fn families_take_turns() {
        let order = interleave(&with_port(addresses("::1 ::2 ::3 127.0.0.1 127.0.0.2"), 1));
        assert_eq!(order, with_port(addresses("::1 127.0.0.1 ::2 127.0.0.2 ::3"), 1));
    }
}
