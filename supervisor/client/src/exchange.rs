//! One call in progress.

use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use execgate_protocol::frame::{self, Kind};
use execgate_protocol::{Event, Input, Opening};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, cannot};

pub struct Exchange {
    stream: BufReader<UnixStream>,
    body: Vec<u8>,
    /// A frame that is in `body` and has not been handed out yet.
    unread: Option<Kind>,
}

pub enum Received<'a> {
    Event(Event),
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    Figure(&'a [u8]),
}

fn lost(error: io::Error) -> Error {
    Error(format!("the supervisor is gone ({error}). The ledger says whether anything ran"))
}

impl Exchange {
    /// Returns `None` if the supervisor was stopping, and has certainly done nothing with the call.
    pub(crate) fn open(stream: UnixStream, opening: &Opening<impl Serialize>) -> Result<Option<Self>> {
        // A supervisor that refuses a call may hang up before all of it is written. Its reason can still be read.
        let written = frame::write_message(&stream, opening);
        let mut exchange = Self { stream: BufReader::new(stream), body: Vec::new(), unread: None };
        let kind = match frame::read(&mut exchange.stream, &mut exchange.body) {
            Ok(kind) => kind,
            // A reset means that it closed the connection with the call unread.
            Err(error) if written.is_err() || error.kind() == io::ErrorKind::ConnectionReset => {
                return Ok(None);
            }
            Err(error) => return Err(lost(error)),
        };
        let is_retiring = kind == Kind::Message
            && exchange.body.len() < 64
            && matches!(serde_json::from_slice(&exchange.body), Ok(Event::Retiring));
        exchange.unread = Some(kind);
        Ok((!is_retiring).then_some(exchange))
    }

    /// Whether `receive` has something to return although the descriptor may not be readable.
    pub fn has_buffered(&self) -> bool {
        self.unread.is_some() || !self.stream.buffer().is_empty()
    }

    /// The next frame. An `Error` event is returned as an error.
    pub fn receive(&mut self) -> Result<Received<'_>> {
        let kind = self
            .unread
            .take()
            .map_or_else(|| frame::read(&mut self.stream, &mut self.body), Ok)
            .map_err(lost)?;
        match kind {
            Kind::Stdout => Ok(Received::Stdout(&self.body)),
            Kind::Stderr => Ok(Received::Stderr(&self.body)),
            Kind::Figure => Ok(Received::Figure(&self.body)),
            Kind::Message | Kind::Stdin => {
                match serde_json::from_slice(&self.body).map_err(cannot("understand the supervisor"))? {
                    Event::Error(message) => Err(Error(message)),
                    event => Ok(Received::Event(event)),
                }
            }
        }
    }

    pub fn reply<T: DeserializeOwned>(mut self) -> Result<T> {
        loop {
            if let Received::Event(Event::Reply(value)) = self.receive()? {
                return serde_json::from_value(value).map_err(cannot("understand the supervisor"));
            }
        }
    }

    /// If the request has just ended, this goes nowhere and `receive` has its outcome.
    pub fn send(&self, input: &Input) {
        let _ = frame::write_message(self.stream.get_ref(), input);
    }

    pub fn send_stdin(&self, bytes: &[u8]) {
        let mut stream = self.stream.get_ref();
        let _ =
            stream.write_all(&frame::header(Kind::Stdin, bytes.len())).and_then(|()| stream.write_all(bytes));
    }
}

impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}
