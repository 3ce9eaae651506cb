//! The first words of a tunnel's client. If they start TLS, they must name the tunnel's host.

use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::Host;
use crate::connection::Stop;
use crate::wire::Wire;

const MAX_HELLO: usize = 128 << 10;
/// A fatal `access_denied` alert.
pub const DENIAL: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// Whether a server could take `start` for TLS, or `None` if it is too short to tell.
///
/// Some servers skip other records before a hello, and some take nearly any version on the first ones.
fn is_tls(start: &[u8]) -> Option<bool> {
    match start {
        [0x14..=0x17, 3, ..] | [0x16, ..0x10, _, _, _, 1, ..] | [0x15, ..0x10, _, 0, 2, 1, ..] => Some(true),
        [] | [0x14..=0x17] => None,
        [0x15 | 0x16, ..0x10, ..] if start.len() < 6 => None,
        _ => Some(false),
    }
}

/// Waits for the client to speak, checks what it says, and puts that back. True if it is TLS.
pub async fn check(client: &mut Wire, host: &Host, patience: Duration) -> Result<bool, Stop> {
    let mut start = Vec::with_capacity(4 << 10);
    // Where the server speaks first, the client may be silent for any time.
    if !read_more(client, &mut start).await {
        return Ok(false);
    }
    let checked = timeout(patience, check_rest(client, &mut start, host)).await;
    client.put_back(&start);
    checked.unwrap_or_else(|_| Err(unreadable(host)))
}

async fn read_more(client: &mut Wire, start: &mut Vec<u8>) -> bool {
    start.len() < MAX_HELLO && matches!(client.read_buf(start).await, Ok(1..))
}

fn unreadable(host: &Host) -> Stop {
    Stop::refused(format!("The TLS hello for {host} is unfinished, malformed or older than TLS 1.2."))
}

async fn check_rest(client: &mut Wire, start: &mut Vec<u8>, host: &Host) -> Result<bool, Stop> {
    while is_tls(start).is_none() && read_more(client, start).await {}
    if is_tls(start) != Some(true) {
        return Ok(false);
    }
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    let accepted = loop {
        if fed == start.len() && !read_more(client, start).await {
            return Err(unreadable(host));
        }
        fed += acceptor
            .read_tls(&mut &start[fed..])
            .ok()
            .filter(|&fed| fed > 0)
            .ok_or_else(|| unreadable(host))?;
        if let Some(accepted) = acceptor.accept().map_err(|_| unreadable(host))? {
            break accepted;
        }
    };
    match (accepted.client_hello().server_name(), host) {
        (None, Host::Address(_)) => Ok(true),
        (None, Host::Name(_)) => Err(Stop::refused(format!("TLS in the tunnel to {host} names no server."))),
        (Some(name), _) if name.parse().as_ref() == Ok(host) => Ok(true),
        (Some(name), _) => {
            Err(Stop::refused(format!("TLS in the tunnel to {host} names another server, {name}.")))
        }
    }
}
