//! `execgate web`: the operator's console in a browser. It is a client of the operator socket, and holds no keys.

mod assets;
mod credentials;
mod link;
mod operations;
mod routes;
mod shown;

use std::io::{self, BufRead, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use execgate_client::{Client, Result, cannot};
use execgate_egress::own_ports;
use execgate_protocol::{Call, OperatorCall};
use nix::sys::signal::{SigSet, Signal};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

use crate::credentials::{Credentials, LINK_LIFETIME};
use crate::link::{Link, News};

const BACKLOG: u32 = 128;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// A loopback address
    #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
    host: IpAddr,
    /// The port to listen on [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

fn loopback(host: &str) -> std::result::Result<IpAddr, &'static str> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    let address = if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { bare.parse().ok() };
    address.filter(IpAddr::is_loopback).ok_or(
        "the web console listens only on loopback, because it approves commands and its traffic is not \
         encrypted. Give 127.0.0.1 or ::1, and reach it from another machine with `ssh -L`",
    )
}

/// What every route shares.
struct Console {
    /// The only `Host` that is served, as a browser spells it.
    authority: String,
    credentials: Credentials,
    link: Link,
    news: watch::Sender<News>,
}

/// Serves until a signal ends the process.
pub fn perform(client: Client, Options { host, port }: Options) -> Result<u8> {
    // Only this call may start a supervisor.
    client.ask::<serde::de::IgnoredAny>(&OperatorCall::Call(Call::Status))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(cannot("start the web console"))?.block_on(async {
        let wanted = SocketAddr::new(host, port.unwrap_or(0));
        let (listener, address, _claim) = listen(wanted).map_err(cannot(format_args!("listen on {wanted}")))?;
        let address = address.to_string();
        let console = Arc::new(Console {
            authority: address.strip_suffix(":80").unwrap_or(&address).into(),
            credentials: Credentials::default(),
            link: Link(client),
            news: watch::Sender::default(),
        });
        let minutes = LINK_LIFETIME.as_secs() / 60;
        let _ = writeln!(
            io::stderr(),
            "Open this link within {minutes} minutes. It works once; press Enter for another, or Ctrl-C to quit."
        );
        print_link(&console).map_err(cannot("print the link"))?;
        let keyboard = console.clone();
        std::thread::spawn(move || print_link_on_enter(&keyboard));
        tokio::select! {
            served = axum::serve(listener, routes::router(console.clone())).into_future() => {
                served.map(|()| 0).map_err(cannot("serve the web console"))
            }
            never = console.link.watch(&console.news) => match never {},
        }
    })
}

/// The port is claimed before it takes a connection, so no jail is ever given a way to it.
fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr, UnixDatagram)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    let claim = own_ports::claim(address.port())?;
    Ok((socket.listen(BACKLOG)?, address, claim))
}

/// A browser sends the fragment to no server, and leaves it out of `Referer`.
fn print_link(console: &Console) -> io::Result<()> {
    writeln!(io::stdout(), "http://{}/#link={}", console.authority, console.credentials.new_link()?)
}

fn print_link_on_enter(console: &Console) {
    // In a shell's background, the read then fails instead of stopping the whole process.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    loop {
        match io::stdin().lock().skip_until(b'\n') {
            Ok(0) => return,
            Ok(_) => drop(print_link(console)),
            Err(_) => std::thread::sleep(Duration::from_secs(1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::loopback;

    #[test]
    fn only_loopback_addresses_are_hosts() {
        for host in ["127.0.0.1", "127.8.9.10", "localhost", "::1", "[::1]"] {
            assert!(loopback(host).unwrap().is_loopback(), "{host}");
        }
        for host in ["", "0.0.0.0", "::", "192.168.1.2", "::ffff:10.0.0.1", "localhost.example.com", "127.1"]
        {
            assert!(loopback(host).is_err(), "{host}");
        }
    }
}
