//! A company's proxy, and which hosts are reached without it. No message here quotes its URL.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::addresses::is_within;
use crate::connection::Stop;
use crate::route::Carries;
use crate::wire::Wire;
use crate::{Host, Settings, Target};

const MAX_HEAD: usize = 16 << 10;

#[derive(Clone)]
pub struct Upstream {
    pub target: Target,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
}

pub struct Upstreams {
    for_tunnels: Result<Option<Upstream>, String>,
    for_plain_http: Result<Option<Upstream>, String>,
    direct: String,
}

/// Checks `http://[USER:PASSWORD@]HOST[:PORT]`.
pub fn check_upstream(url: &str) -> Result<(), String> {
    Upstream::parse(url).map(drop)
}

impl Upstream {
    fn parse(url: &str) -> Result<Self, String> {
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err("an upstream proxy's URL starts with http://".into()),
            None => url,
        };
        let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        let authorization = user.map(|user| {
            let colon = if user.contains(':') { "" } else { ":" };
            let pair: Vec<u8> = percent_decode_str(user).chain(colon.bytes()).collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        Ok(Self { target: Target::parse(host.strip_suffix('/').unwrap_or(host), Some(80))?, authorization })
    }

    pub async fn open_tunnel(&self, wire: &mut Wire, target: &Target) -> io::Result<()> {
        let login = self.authorization.as_ref().map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default());
        wire.write_all(request.as_bytes()).await?;
        // Byte by byte, since what follows the head is the host's.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD {
                return Err(io::Error::other("its answer is too long"));
            }
            head.push(wire.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        let status = head.strip_prefix("HTTP/1.").and_then(|rest| rest.split_whitespace().nth(1));
        match status.and_then(|status| status.parse::<u16>().ok()) {
            Some(200..=299) => Ok(()),
            Some(status) => Err(io::Error::other(format!("it answered {status}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }
}

impl Upstreams {
    pub fn new(settings: &Settings) -> Self {
        let parse = |url: &Option<String>| url.as_deref().map(Upstream::parse).transpose();
        Self {
            for_tunnels: parse(&settings.https_upstream),
            for_plain_http: parse(&settings.http_upstream),
            direct: settings.direct.clone(),
        }
    }

    /// A URL that cannot be read is an error, not a reason to go around the company's proxy.
    pub fn choose(&self, target: &Target, carries: Carries) -> Result<Option<Upstream>, Stop> {
        let upstream = match carries {
            _ if self.direct.split([',', ' ']).any(|entry| exempts(entry, target)) => return Ok(None),
            Carries::PlainHttp => &self.for_plain_http,
            Carries::Anything => &self.for_tunnels,
        };
        upstream.clone().map_err(|why| Stop::failed("The upstream proxy is set wrongly", why))
    }
}

/// Whether an entry of `no_proxy` covers `target`: `*`, a range, or an address or domain with or without a port.
fn exempts(entry: &str, target: &Target) -> bool {
    let (network, bits) =
        entry.split_once('/').map_or((entry, None), |(network, bits)| (network, Some(bits)));
    if let (Ok(network), Host::Address(address)) = (network.parse::<IpAddr>(), &target.host) {
        return bits.map_or(network == *address, |bits| {
            bits.parse().is_ok_and(|bits| is_within(*address, network, bits))
        });
    }
    let Ok(listed) = Target::parse(entry.trim_start_matches(['*', '.']), Some(target.port)) else {
        return entry == "*";
    };
    let is_below = match (&target.host, &listed.host) {
        (Host::Name(name), Host::Name(domain)) => {
            name.strip_suffix(domain).is_some_and(|it| it.ends_with('.'))
        }
        _ => false,
    };
    listed.port == target.port && (listed.host == target.host || is_below)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_direct_list_reads_like_no_proxy() {
        for (entry, exempt, other) in [
            ("example.com", "example.com:1", "badexample.com:1"),
            (".Example.com", "a.b.example.com:1", "example.com.test:1"),
            ("*.example.com:8", "a.example.com:8", "a.example.com:9"),
            ("10.0.0.0/8", "10.9.9.9:1", "11.0.0.0:1"),
            ("10.0.0.1", "10.0.0.1:1", "10.0.0.2:1"),
            ("fd00::/8", "[fd12::1]:1", "[fe00::1]:1"),
            ("[fd00::1]:8", "[fd00::1]:8", "[fd00::1]:9"),
        ] {
            let [exempt, other] = [exempt, other].map(|text| Target::parse(text, None).unwrap());
            assert!(exempts(entry, &exempt) && !exempts(entry, &other), "{entry}");
            assert!(exempts("*", &other) && !exempts("", &other));
        }
    }

    #[test]
    fn an_error_never_quotes_the_url() {
        for url in ["socks5://u:hunter2@h", "http://u:hunter2@h:x", "http://u:hunter2", "u:hunter2@h/path"] {
            assert!(!check_upstream(url).unwrap_err().contains("hunter2"));
        }
        for url in ["http://u:hunter2@h:8/", "h:8", "HTTP://[::1]"] {
            assert_eq!(check_upstream(url), Ok(()));
        }
    }
}
