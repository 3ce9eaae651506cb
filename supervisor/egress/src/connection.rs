//! A client of a door, and the connections that it asks for. Each is reported once, however it ends.

use std::fmt::Display;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::route::{Carries, Route};
use crate::serve::{Door, Proxy};
use crate::wire::{Tally, Wire};
use crate::{Closing, Credential, Notice, Permit, Refusal, Target};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const LINGER: Duration = Duration::from_secs(2);
const MAX_ASKED: usize = 100;

pub enum Answer {
    Verdict(Result<Permit, Refusal>),
    Sockets(Vec<OwnedFd>),
}

/// Why a connection goes no further, in a whole sentence.
#[derive(Debug)]
pub enum Stop {
    Refused(Refusal),
    Failed(String),
}

impl Stop {
    /// A refusal that no right would lift.
    pub fn refused(why: impl Into<String>) -> Self {
        Self::Refused(Refusal { why: why.into(), right: None })
    }

    pub fn failed(what: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("{what}: {cause}."))
    }
}

pub struct Client {
    pub stream: Arc<TcpStream>,
    pub cut: Notify,
    door: Arc<Door>,
}

/// Sends `Closed` when it is dropped.
pub struct Connection {
    pub client: Arc<Client>,
    pub tally: Arc<Tally>,
    id: u64,
    closing: Closing,
}

/// A connection that is permitted, with the way to its host.
pub struct Passage {
    pub connection: Connection,
    pub route: Route,
    pub credentials: Vec<Credential>,
}

impl Client {
    pub fn new(door: Arc<Door>, stream: TcpStream) -> Arc<Self> {
        let _ = stream.set_nodelay(true);
        // A client is always on a loopback, where the pacing of a default such as BBR only costs time.
        let _ = rustix::net::sockopt::set_tcp_congestion(&stream, "reno");
        Arc::new(Self { stream: Arc::new(stream), cut: Notify::new(), door })
    }

    pub fn proxy(&self) -> &Proxy {
        &self.door.proxy
    }

    pub fn patience(&self) -> Duration {
        self.proxy().options.patience
    }

    pub fn wire(&self) -> Wire {
        Wire::new(self.stream.clone())
    }

    pub async fn unless_cut(&self, served: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            // A reset keeps the client from taking what it has for the whole.
            () = self.cut.notified() => drop(self.stream.set_zero_linger()),
            () = served => {}
        }
    }

    /// Closing with bytes unread sends a reset, which can overtake the words of a refusal.
    pub async fn linger(&self) {
        let mut wire = self.wire();
        let _ = wire.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(&mut wire, &mut tokio::io::sink())).await;
    }

    /// A client that has only finished sending looks the same, so a prompt answer is still waited for.
    async fn gone(&self) {
        let has_hung_up = || {
            let watched = &mut [PollFd::new(&*self.stream, PollFlags::RDHUP)];
            poll(watched, Some(&Timespec::default())) == Ok(1)
        };
        while !has_hung_up() {
            sleep(WATCH_INTERVAL).await;
        }
        sleep(2 * WATCH_INTERVAL).await;
    }

    pub async fn report_malformed(&self, asked: &str, why: &str) {
        self.door.pace.turn().await;
        self.door.pace.count_refusal();
        let asked = asked.escape_debug().take(MAX_ASKED).collect();
        self.proxy().tell(&Notice::Malformed { door: self.door.id, asked, why: why.into() });
    }

    /// Sends the notice made from the numbers of the door and a new connection, and waits for its answer.
    pub async fn ask(
        self: &Arc<Self>,
        notice: impl FnOnce(u64, u64) -> Notice,
    ) -> Result<(Connection, Answer), Stop> {
        self.door.pace.turn().await;
        let (id, answered) = self.proxy().register(self.clone());
        let connection =
            Connection { client: self.clone(), tally: Arc::default(), id, closing: Closing::default() };
        self.proxy().tell(&notice(self.door.id, id));
        tokio::select! {
            biased;
            Ok(answer) = answered => Ok((connection, answer)),
            () = self.gone() => Err(connection.stop(Stop::Failed("The client left before an answer.".into()))),
        }
    }

    /// Asks for `target`, and connects to it if that is allowed.
    pub async fn open(self: &Arc<Self>, target: Target, carries: Carries) -> Result<(Passage, Wire), Stop> {
        let wants = |door, connection| Notice::Wants { door, connection, target: target.clone() };
        let (connection, permit) = match self.ask(wants).await? {
            (connection, Answer::Verdict(Ok(permit))) => (connection, permit),
            (_, Answer::Verdict(Err(refusal))) => {
                self.door.pace.count_refusal();
                return Err(Stop::Refused(refusal));
            }
            (connection, Answer::Sockets(_)) => {
                return Err(connection.stop(Stop::refused("It has no verdict.")));
            }
        };
        let mut passage = match Route::plan(self.proxy(), target, carries, &permit.addresses).await {
            Ok(route) => Passage { connection, route, credentials: permit.credentials },
            Err(stop) => return Err(connection.stop(stop)),
        };
        match passage.connect().await {
            Ok(server) => Ok((passage, server)),
            Err(stop) => Err(passage.connection.stop(stop)),
        }
    }
}

impl Passage {
    pub async fn connect(&mut self) -> Result<Wire, Stop> {
        let (stream, address) = self.route.connect(self.connection.client.patience()).await?;
        self.connection.reached(address);
        let mut server = Wire::new(Arc::new(stream));
        self.route.pass_upstream(&mut server, self.connection.client.patience()).await?;
        Ok(server.counted(self.connection.tally.clone()))
    }
}

impl Connection {
    pub fn reached(&mut self, address: SocketAddr) {
        self.closing.address = Some(address);
    }

    /// Reports the end, and gives back the reason for the client.
    pub fn stop(mut self, stop: Stop) -> Stop {
        match &stop {
            Stop::Refused(refusal) => {
                self.client.door.pace.count_refusal();
                self.closing.refusal = Some(refusal.clone());
            }
            Stop::Failed(failure) => self.closing.failure = Some(failure.clone()),
        }
        stop
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let closing = Closing {
            sent: self.tally.sent.load(Ordering::Relaxed),
            received: self.tally.received.load(Ordering::Relaxed),
            ..std::mem::take(&mut self.closing)
        };
        self.client.proxy().forget(self.id);
        self.client.proxy().tell(&Notice::Closed(self.id, closing));
    }
}
