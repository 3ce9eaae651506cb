//! A jail's side of its door: listeners on its own loopback, which the keeper hands over and does not keep.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;

use sandbox_profiles::Jail;

use crate::stage;

/// Where a jail finds the proxy. It is above the ports that the kernel hands out.
pub const PROXY_PORT: u16 = 61080;
const BACKLOG: i32 = 4096;

/// Listeners on `port` of the jail's loopback. A host may have IPv6 turned off.
pub fn listen(jail: &Jail, port: u16) -> io::Result<Vec<OwnedFd>> {
    let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let mut listeners = Vec::new();
    for (socket, address) in jail.sockets()?.into_iter().zip(addresses) {
        match rustix::net::bind(&socket, &SocketAddr::new(address, port)) {
            Err(_) if address.is_ipv6() => continue,
            bound => bound?,
        }
        rustix::net::listen(&socket, BACKLOG)?;
        listeners.push(socket);
    }
    Ok(listeners)
}

/// Puts a file where jails read it. A job may be reading the old one.
pub fn publish(name: &str, content: &[u8]) -> io::Result<()> {
    let path = Path::new(stage::SETTINGS).join(name);
    if fs::read(&path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let draft = path.with_extension("draft");
    fs::write(&draft, content)?;
    fs::rename(draft, path)
}
