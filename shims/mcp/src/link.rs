//! Connections to the supervisor, kept from one call to the next.

use std::io;
use std::sync::Mutex;

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::frame::{self, HEADER, Kind, MAX_FRAME};
use execgate_protocol::{Call, Event, Input, Socket};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::write::write_all;

const MAX_IDLE: usize = 4;
const ATTEMPTS: usize = MAX_IDLE + 5;

pub struct Pool {
    pub client: Client,
    idle: Mutex<Vec<Link>>,
}

pub struct Link {
    /// The socket, registered for reading only.
    stream: pipe::Receiver,
    incoming: Vec<u8>,
    /// How much of `incoming` has been handed out.
    taken: usize,
}

pub enum Frame<'a> {
    Event(Event),
    Output(Kind, &'a [u8]),
}

impl Pool {
    pub fn new(client: Client) -> Self {
        Self { client, idle: Mutex::default() }
    }

    /// Sends `call`, and again only where it is certain that nothing was done with it. After an `Ok`, the
    /// supervisor may have acted.
    pub async fn open(&self, call: &Call) -> Result<Link> {
        let mut opening = Vec::with_capacity(2048);
        frame::encode(&mut opening, &self.client.opening(call));
        if opening.len() - HEADER > MAX_FRAME {
            return Err(Error(format!("the request is over the limit of {} MiB", MAX_FRAME >> 20)));
        }
        for _ in 0..ATTEMPTS {
            let kept = self.idle.lock().unwrap().pop();
            let is_kept = kept.is_some();
            let mut link = match kept {
                Some(link) => link,
                None => self.connect().await?,
            };
            // A supervisor that refuses a new connection may hang up early. Its reason can still be read.
            let is_sent = write_all(&link.stream, &opening).await.is_ok();
            let is_untouched = (is_kept && !is_sent)
                || match link.peek().await {
                    Ok((kind, body)) => {
                        kind == Kind::Message
                            && body.len() < 32
                            && matches!(serde_json::from_slice(body), Ok(Event::Retiring))
                    }
                    // A reset means that it closed the connection with the call unread.
                    Err(error) => !is_sent || error.kind() == io::ErrorKind::ConnectionReset,
                };
            if !is_untouched {
                return Ok(link);
            }
        }
        Err(Error("each supervisor made way for another build. Restart this MCP server".into()))
    }

    async fn connect(&self) -> Result<Link> {
        let client = self.client.clone();
        let reached = tokio::task::spawn_blocking(move || client.reach(Socket::Request)).await;
        let stream = reached.map_err(cannot("reach the supervisor"))??;
        let stream = stream
            .set_nonblocking(true)
            .and_then(|()| pipe::Receiver::from_owned_fd_unchecked(stream.into()));
        Ok(Link { stream: stream.map_err(cannot("reach the supervisor"))?, incoming: Vec::new(), taken: 0 })
    }

    /// Takes back a connection whose call has ended.
    pub fn keep(&self, link: Link) {
        let mut idle = self.idle.lock().unwrap();
        if idle.len() < MAX_IDLE {
            idle.push(link);
        }
    }

    /// Makes a call that has one reply, and returns that with any output.
    pub async fn ask<T: DeserializeOwned>(&self, call: &Call) -> Result<(T, Vec<u8>)> {
        let (mut link, mut output) = (self.open(call).await?, Vec::new());
        loop {
            match link.receive().await.map_err(cannot("hear from the supervisor"))? {
                Frame::Output(_, bytes) => output.extend_from_slice(bytes),
                Frame::Event(Event::Error(message)) => return Err(Error(message)),
                Frame::Event(Event::Reply(reply)) => {
                    self.keep(link);
                    let reply = serde_json::from_value(reply).map_err(cannot("understand the supervisor"))?;
                    return Ok((reply, output));
                }
                Frame::Event(other) => return Err(Error(format!("the supervisor sent {other:?}"))),
            }
        }
    }
}

impl Link {
    /// The next frame, which stays the next.
    async fn peek(&mut self) -> io::Result<(Kind, &[u8])> {
        loop {
            let header = self.incoming[self.taken..].first_chunk().copied();
            if let Some((kind, length)) = header.map(frame::parse_header).transpose()?
                && self.taken + HEADER + length <= self.incoming.len()
            {
                return Ok((kind, &self.incoming[self.taken + HEADER..][..length]));
            }
            self.incoming.drain(..std::mem::take(&mut self.taken));
            self.incoming.reserve(64 << 10);
            if self.stream.read_buf(&mut self.incoming).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Loses nothing if it is dropped while it waits.
    pub async fn receive(&mut self) -> io::Result<Frame<'_>> {
        let (kind, length) = self.peek().await.map(|(kind, body)| (kind, body.len()))?;
        self.taken += HEADER + length;
        let body = &self.incoming[self.taken - length..self.taken];
        Ok(match kind {
            Kind::Message => Frame::Event(serde_json::from_slice(body)?),
            _ => Frame::Output(kind, body),
        })
    }

    /// If the request has just ended, this goes nowhere and `receive` has its outcome.
    pub async fn send(&mut self, input: &Input) {
        let mut message = Vec::new();
        frame::encode(&mut message, input);
        let _ = write_all(&self.stream, &message).await;
    }
}
