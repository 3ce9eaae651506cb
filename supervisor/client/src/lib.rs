//! Finds or starts the supervisor, and makes calls to it. Everything here blocks.

mod exchange;
pub mod options;
pub mod request;
mod start;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use execgate_protocol::{
    Call, Ceiling, Layout, Opening, OperatorCall, PROTOCOL, Socket, TOKEN_VARIABLE, Welcome,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use exchange::{Exchange, Received};
pub use start::{daemon_command, daemon_path};

/// A message for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// What `setup` and `shim` say of the result of [`Client::callers_token`].
pub fn worded_token(token: Option<&str>) -> &'static str {
    match token {
        Some(_) => "has a token from an operator",
        None => "has no token, as only an operator can pair. It runs in the policy's mode",
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Turns a cause into an error that names the step, in words that follow "cannot".
pub fn cannot<E: std::fmt::Display>(step: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error(format!("cannot {step}: {cause}"))
}

#[derive(Clone, Debug)]
pub struct Client {
    pub layout: Layout,
    /// Absent for a client that does not come with a supervisor of its own build.
    pub build: Option<&'static str>,
    pub token: Option<String>,
    /// The `execgated` to start, if not the one beside this program.
    pub daemon: Option<PathBuf>,
}

impl Client {
    pub fn new(layout: Layout, build: &'static str) -> Self {
        Self { layout, build: Some(build), token: None, daemon: None }
    }

    /// For `EXECGATE_HOME` if that is set, else the system's supervisor if there is one, else the user's own.
    pub fn find(build: &'static str) -> Result<Self> {
        let system = Layout::for_system();
        let layout = match Layout::chosen().map_err(cannot("use EXECGATE_HOME"))? {
            Some(chosen) => chosen,
            // Its state outlasts a stop, so no private supervisor takes the place of a service that is down.
            None if system.state.exists() => system,
            None => Layout::for_user().map_err(cannot("find execgate's files"))?,
        };
        Ok(Self::new(layout, build))
    }

    /// A connection to a supervisor that is running, with its process id. It must be this user's or root's.
    pub fn connect(&self, socket: Socket) -> Result<Option<(UnixStream, rustix::process::Pid)>> {
        let path = || self.layout.socket(socket).display().to_string();
        let stream = match self.layout.with_address(socket, |address| UnixStream::connect(address)) {
            Ok(stream) => stream,
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && socket == Socket::Operator => {
                return Err(Error(format!(
                    "only an operator may do that, and this user may not open {}",
                    path()
                )));
            }
            Err(error) => return Err(cannot(format_args!("connect to {}", path()))(error)),
        };
        let peer =
            rustix::net::sockopt::socket_peercred(&stream).map_err(cannot("identify the supervisor"))?;
        if peer.uid != rustix::process::geteuid() && !peer.uid.is_root() {
            return Err(Error(format!(
                "{} is served by uid {}, not by this user or root",
                path(),
                peer.uid.as_raw()
            )));
        }
        Ok(Some((stream, peer.pid)))
    }

    /// Whether this user has the operator's authority.
    pub fn is_operator(&self) -> bool {
        let access = rustix::fs::access(self.layout.socket(Socket::Operator), rustix::fs::Access::WRITE_OK);
        self.token.is_none() && access != Err(rustix::io::Errno::ACCESS)
    }

    /// Fails unless the supervisor takes `token`. With none, it only has to answer.
    pub fn try_token(&self, token: Option<&str>) -> Result<()> {
        let holder = Self { token: token.map(String::from), ..self.clone() };
        holder.call(&Call::Hello)?.reply::<Welcome>().map(drop)
    }

    /// For a caller of the service, who cannot pair: the token that an operator has handed over, else the `old` one
    /// if it still works, else none.
    pub fn callers_token(&self, wanted: &Ceiling, old: Option<String>) -> Result<Option<String>> {
        if *wanted != Ceiling::default() {
            return Err(Error(format!(
                "only an operator may set a ceiling. Have one run `execgate pair`, and give its token here as {TOKEN_VARIABLE}"
            )));
        }
        let given = std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().trim().to_owned());
        self.try_token(given.as_deref())?;
        Ok(given.or_else(|| old.filter(|old| self.try_token(Some(old)).is_ok())))
    }

    pub fn call(&self, call: &Call) -> Result<Exchange> {
        self.open(Socket::Request, call)
    }

    pub fn operate(&self, call: &OperatorCall) -> Result<Exchange> {
        self.open(Socket::Operator, call)
    }

    /// Makes `call` with as much authority as this user has.
    pub fn call_as_best(&self, call: Call) -> Result<Exchange> {
        if self.is_operator() { self.operate(&OperatorCall::Call(call)) } else { self.call(&call) }
    }

    /// Makes an operator's call that has one reply.
    pub fn ask<T: DeserializeOwned>(&self, call: &OperatorCall) -> Result<T> {
        self.operate(call)?.reply()
    }

    /// A connection to the supervisor, which is started if need be.
    pub fn reach(&self, socket: Socket) -> Result<UnixStream> {
        self.connect(socket)?.map_or_else(|| self.start(socket), |(stream, _)| Ok(stream))
    }

    pub fn opening<C>(&self, call: C) -> Opening<C> {
        Opening { protocol: PROTOCOL, build: self.build.map(String::from), token: self.token.clone(), call }
    }

    fn open(&self, socket: Socket, call: &impl Serialize) -> Result<Exchange> {
        for _ in 0..5 {
            if let Some(exchange) = Exchange::open(self.reach(socket)?, &self.opening(call))? {
                return Ok(exchange);
            }
        }
        if self.is_for_service() {
            return Err(Error("the system's supervisor is stopping".into()));
        }
        Err(Error(
            "each supervisor made way for another build. Install execgate and execgated from the same one"
                .into(),
        ))
    }
}
