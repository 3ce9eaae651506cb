//! What the supervisor and the proxy say to each other. The supervisor numbers doors, and the proxy connections.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::Target;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// A company's proxy for tunnels, and one for plain HTTP: `http://[USER:PASSWORD@]HOST[:PORT]`.
    pub https_upstream: Option<String>,
    pub http_upstream: Option<String>,
    /// The hosts that are reached without them, spelled as in `no_proxy`.
    pub direct: String,
    /// The roots that upstream certificates are verified against, in PEM.
    pub roots: Vec<u8>,
}

/// What a listener on a jail's loopback leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entrance {
    /// HTTP, CONNECT and SOCKS5.
    Proxy,
    /// This port of the host's loopback.
    Port(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes first, and again when the settings change.
    Configure(Settings),
    /// Sent with a listening socket. A door can have several.
    Open { door: u64, entrance: Entrance },
    /// Listens on `port` of the host's loopback, or any free one for 0, and answers `Listening`.
    Publish { door: u64, port: u16, inner_port: u16 },
    /// Ends a door's listeners and connections.
    Close(u64),
    /// Answers `Wants`.
    Verdict(u64, Result<Permit, Refusal>),
    /// Answers `Incoming`, with an IPv4 socket and maybe an IPv6 one of the jail's network. With none, it is refused.
    Sockets(u64),
    /// Ends one connection.
    Cut(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The first notice, with the certificate in PEM that jails are to trust for hosts with a credential.
    Ready {
        certificate: String,
    },
    /// Nothing is looked up or sent before the verdict.
    Wants {
        door: u64,
        connection: u64,
        target: Target,
    },
    /// A client asked for something that is no host and port. `asked` is the start of that.
    Malformed {
        door: u64,
        asked: String,
        why: String,
    },
    Listening {
        door: u64,
        port: Result<u16, String>,
    },
    Incoming {
        door: u64,
        connection: u64,
    },
    /// Follows each `Wants` and `Incoming` exactly once. After a refusal it is sent before the client is told.
    Closed(u64, Closing),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Permit {
    /// The addresses that are not public, and that the operator has granted on this port.
    pub addresses: Vec<IpAddr>,
    /// If there are any, the tunnel's TLS is opened.
    pub credentials: Vec<Credential>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    /// What the command has: letters, digits and hyphens.
    pub stand_in: String,
    pub value: Vec<u8>,
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.stand_in)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// A whole sentence.
    pub why: String,
    /// The option that would allow it, such as `--allow-host example.com`.
    pub right: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Closing {
    /// What was connected to: the host, or the company's proxy.
    pub address: Option<SocketAddr>,
    /// Bytes from the jail, and to it.
    pub sent: u64,
    pub received: u64,
    /// The proxy's own refusal of a connection that had a permit.
    pub refusal: Option<Refusal>,
    /// Why it could not be made, if it could not.
    pub failure: Option<String>,
}
