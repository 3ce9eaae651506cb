//! Accepts connections, identifies the peer and reads its opening.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_protocol::frame::Kind;
use execgate_protocol::{Event, Opening, OperatorCall, PROTOCOL, Socket};
use sandbox_profiles::{Error, Result, Step};
use serde::de::IgnoredAny;
use tokio::net::{UnixListener, UnixStream};

use crate::Supervisor;
use crate::connection::Connection;

/// How long a client has to say what it wants.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// On each socket, for each user.
const MAX_CONNECTIONS: usize = 2048;

/// Who is calling, as the kernel tells it.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    pub pid: Option<i32>,
    /// It came through the operator socket.
    pub is_operator: bool,
}

pub async fn accept(supervisor: Rc<Supervisor>, listener: UnixListener, socket: Socket) {
    let open = Rc::new(RefCell::new(HashMap::<u32, usize>::new()));
    loop {
        let identified =
            listener.accept().await.and_then(|(stream, _)| Ok((identify(&stream, socket)?, stream)));
        let (peer, connection) = match identified {
            Ok((peer, stream)) => (peer, Connection::new(stream)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let count = *open.borrow_mut().entry(peer.uid).and_modify(|count| *count += 1).or_insert(1);
        let (supervisor, open, busy) = (supervisor.clone(), open.clone(), supervisor.stopping.subscribe());
        tokio::task::spawn_local(async move {
            let last = match count <= MAX_CONNECTIONS {
                true => attend(&supervisor, &connection, &peer).await,
                false => Err(Error(format!("more than {MAX_CONNECTIONS} connections are open"))),
            };
            connection.queue(&last.unwrap_or_else(|error| Event::Error(error.0)));
            let _ = connection.flush().await;
            open.borrow_mut().entry(peer.uid).and_modify(|count| *count -= 1);
            supervisor.last_call.set(Instant::now());
            drop(busy);
        });
    }
}

fn identify(stream: &UnixStream, socket: Socket) -> std::io::Result<Peer> {
    let credentials = stream.peer_cred()?;
    Ok(Peer {
        uid: credentials.uid(),
        gid: credentials.gid(),
        pid: credentials.pid(),
        is_operator: socket == Socket::Operator,
    })
}

/// Serves one connection, up to its last event.
async fn attend(supervisor: &Rc<Supervisor>, connection: &Connection, peer: &Peer) -> Result<Event> {
    let is_owner = peer.uid == rustix::process::geteuid().as_raw();
    if !is_owner && (peer.is_operator || !supervisor.system) {
        tracing::warn!(peer.uid, peer.is_operator, "refused a connection from another user");
        return Err(Error(format!("this socket is not for uid {}", peer.uid)));
    }
    let received = tokio::select! {
        received = tokio::time::timeout(PATIENCE, connection.receive()) => received,
        () = supervisor.stopped() => return Ok(Event::Retiring),
    };
    let (Kind::Message, body) = received.step("read the call")?.step("read the call")? else {
        return Err(Error("a connection must open with a message".into()));
    };
    let opening = match peer.is_operator {
        true => serde_json::from_slice::<Opening<OperatorCall>>(&body),
        false => serde_json::from_slice(&body).map(|Opening { protocol, build, call }| Opening {
            protocol,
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
    if is_other_build && !supervisor.system && supervisor.is_idle(2) {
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
    supervisor.answer(opening.step("understand the call")?.call, connection, peer).await
}
