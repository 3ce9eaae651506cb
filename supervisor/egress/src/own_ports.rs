//! The loopback ports that execgate itself listens on, which no right opens.
//!
//! Each is marked by an abstract socket. That is seen by every supervisor of the machine, and goes with its process.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

fn address(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("execgate-port-{port}"))
}

/// Marks `port` for as long as the result is held.
pub fn claim(port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&address(port)?)
}

/// A doubt counts as a claim.
pub fn is_claimed(port: u16) -> bool {
    let reached = address(port).and_then(|address| UnixDatagram::unbound()?.connect_addr(&address));
    !reached.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
