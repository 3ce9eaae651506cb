//! Accepts connections, identifies the peer and reads the opening of each call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_keeper::Credentials;
use execgate_protocol::frame::Kind;
use execgate_protocol::{Event, Input, Opening, OperatorCall, PROTOCOL, Socket};
use sandbox_profiles::{Error, Result, Step};
use serde::de::IgnoredAny;
use tokio::net::{UnixListener, UnixStream};

use crate::Supervisor;
use crate::clients::Pairing;
use crate::connection::Connection;
use crate::service::Service;

/// How long a client has to say what it wants.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// On each socket, for each user.
const MAX_CONNECTIONS: usize = 2048;

/// Who is calling, as the kernel and the call's token tell it.
#[derive(Clone)]
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    /// Known only to the system's supervisor.
    pub groups: Vec<u32>,
    pub pid: Option<i32>,
    /// It came through the operator socket.
    pub is_operator: bool,
    pub pairing: Option<Rc<Pairing>>,
}

/// A user in whose name the supervisor acts while they are not calling.
impl From<Credentials> for Peer {
    fn from(Credentials { uid, gid, groups }: Credentials) -> Self {
        Self { uid, gid, groups, pid: None, is_operator: false, pairing: None }
    }
}

impl Peer {
    pub fn credentials(&self) -> Credentials {
        Credentials { uid: self.uid, gid: self.gid, groups: self.groups.clone() }
    }

    /// The client that it acts as: the token's, else the one that it names.
    pub fn client<'a>(&'a self, named: &'a str) -> &'a str {
        self.pairing.as_ref().map_or(named, |pairing| &pairing.info.name)
    }

    /// Whether it may see what this user's client has started.
    pub fn sees(&self, uid: u32, client: &str) -> bool {
        self.is_operator || (self.uid == uid && self.client(client) == client)
    }
}

pub async fn accept(supervisor: Rc<Supervisor>, listener: UnixListener, socket: Socket) {
    let open = Rc::new(RefCell::new(HashMap::<u32, usize>::new()));
    loop {
        let identified = listener
            .accept()
            .await
            .and_then(|(stream, _)| Ok((identify(&stream, socket, supervisor.service.is_some())?, stream)));
        let (peer, connection) = match identified {
            Ok((peer, stream)) => (peer, Connection::new(stream)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let count = *open.borrow_mut().entry(peer.uid).and_modify(|count| *count += 1).or_insert(1);
        let (supervisor, open) = (supervisor.clone(), open.clone());
        tokio::task::spawn_local(async move {
            let attended = match count <= MAX_CONNECTIONS {
                true => attend(&supervisor, &connection, &peer).await,
                false => Err(Error(format!("more than {MAX_CONNECTIONS} connections are open"))),
            };
            if let Err(error) = attended {
                let _ = tokio::time::timeout(PATIENCE, connection.send(&Event::Error(error.0))).await;
            }
            open.borrow_mut().entry(peer.uid).and_modify(|count| *count -= 1);
        });
    }
}

fn identify(stream: &UnixStream, socket: Socket, with_groups: bool) -> std::io::Result<Peer> {
    let credentials = stream.peer_cred()?;
    Ok(Peer {
        uid: credentials.uid(),
        gid: credentials.gid(),
        groups: if with_groups { sandbox_profiles::sys::peer_groups(stream)? } else { Vec::new() },
        pid: credentials.pid(),
        is_operator: socket == Socket::Operator,
        pairing: None,
    })
}

/// Serves one call after another. An error ends the connection, as its frames can no longer be trusted.
async fn attend(supervisor: &Rc<Supervisor>, connection: &Connection, peer: &Peer) -> Result<()> {
    let is_own = peer.uid == rustix::process::geteuid().as_raw();
    // A command that ran as the service's user could reach its files.
    let is_served =
        |service: Service| !is_own && (!peer.is_operator || service.is_operator(&peer.credentials()));
    if !supervisor.service.map_or(is_own, is_served) {
        tracing::warn!(peer.uid, peer.is_operator, "refused a connection from another user");
        return Err(Error(format!("this socket is not for uid {}", peer.uid)));
    }
    let mut is_kept = false;
    while !is_kept || connection.has_input().await {
        let received = tokio::time::timeout(PATIENCE, connection.receive()).await;
        let received = received.map_err(|_| format!("no whole message came in {PATIENCE:?}"));
        let body = match received.step("read the call")?.step("read the call")? {
            // Input can cross the end of the request that it was for.
            (Kind::Stdin, _) if is_kept => continue,
            (Kind::Message, body) if is_kept && serde_json::from_slice::<Input>(&body).is_ok() => continue,
            (Kind::Message, body) => body,
            _ => return Err(Error("a call must open with a message".into())),
        };
        // Between calls, a connection does not keep the supervisor from stopping.
        let _busy = supervisor.stopping.subscribe();
        let last = take_call(supervisor, connection, peer, body).await;
        let sent = connection.send(&last.unwrap_or_else(|error| Event::Error(error.0))).await;
        supervisor.last_call.set(Instant::now());
        if sent.is_err() {
            break;
        }
        is_kept = true;
        connection.rest();
    }
    Ok(())
}

/// Serves one call, up to its last event.
async fn take_call(
    supervisor: &Rc<Supervisor>,
    connection: &Connection,
    peer: &Peer,
    body: Vec<u8>,
) -> Result<Event> {
    let opening = match peer.is_operator {
        true => serde_json::from_slice::<Opening<OperatorCall>>(&body),
        false => serde_json::from_slice(&body).map(|Opening { protocol, build, token, call }| Opening {
            protocol,
            token,
            build,
            call: OperatorCall::Call(call),
        }),
    };
    // Another version's call may not parse, but its heading does.
    let (protocol, build) = match &opening {
        Ok(opening) => (opening.protocol, opening.build.clone()),
        Err(_) => serde_json::from_slice::<Opening<IgnoredAny>>(&body)
            .map(|heading| (heading.protocol, heading.build))
            .step("understand the call")?,
    };
    let is_other_build = build.is_some_and(|build| build != supervisor.build);
    // This call and `live` each hold a receiver.
    if is_other_build && supervisor.service.is_none() && supervisor.is_idle(2) {
        supervisor.begin_stop();
    }
    if *supervisor.stopping.borrow() {
        return Ok(Event::Retiring);
    }
    if protocol != PROTOCOL || (is_other_build && opening.is_err()) {
        let error =
            Error(format!("the running supervisor is another version, which speaks protocol {PROTOCOL}"));
        return Err(error.cure("Let its cards and jobs finish, or end them with `execgate stop`"));
    }
    let Opening { token, call, .. } = opening.step("understand the call")?;
    drop(body);
    if token.is_some() && peer.is_operator {
        return Err(Error("a token gives none of an operator's authority".into()));
    }
    let pairing = token.map(|token| supervisor.clients.identify(&token)).transpose()?;
    supervisor.answer(call, connection, &Peer { pairing, ..peer.clone() }).await
}
