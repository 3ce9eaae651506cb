//! One client's frames. Both directions keep their own buffer, so either can be abandoned mid-wait.

use std::cell::{Cell, RefCell};
use std::io;

use execgate_protocol::frame::{self, HEADER, Kind, MAX_FRAME};
use execgate_protocol::{Event, Input};
use tokio::net::UnixStream;

pub const GONE: &str = "its client went away";
pub const CANCELLED: &str = "its client cancelled it";
const IDLE_BUFFER: usize = 16 << 10;

pub struct Connection {
    stream: UnixStream,
    incoming: RefCell<Vec<u8>>,
    outgoing: RefCell<Vec<u8>>,
    sent: Cell<usize>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, incoming: RefCell::default(), outgoing: RefCell::default(), sent: Cell::new(0) }
    }

    pub async fn receive(&self) -> io::Result<(Kind, Vec<u8>)> {
        loop {
            if let Some(frame) = self.take_frame()? {
                return Ok(frame);
            }
            self.read_more().await?;
        }
    }

    async fn read_more(&self) -> io::Result<()> {
        self.stream.readable().await?;
        let mut incoming = self.incoming.borrow_mut();
        incoming.reserve(4096);
        match self.stream.try_read_buf(&mut *incoming) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for the first byte of a frame. Returns false if the client hangs up instead.
    pub async fn has_input(&self) -> bool {
        while self.incoming.borrow().is_empty() {
            if self.read_more().await.is_err() {
                return false;
            }
        }
        true
    }

    /// Gives back the memory that a large call took.
    pub fn rest(&self) {
        self.incoming.borrow_mut().shrink_to(IDLE_BUFFER);
        self.outgoing.borrow_mut().shrink_to(IDLE_BUFFER);
    }

    fn take_frame(&self) -> io::Result<Option<(Kind, Vec<u8>)>> {
        let mut incoming = self.incoming.borrow_mut();
        let Some(header) = incoming.first_chunk() else { return Ok(None) };
        let (kind, length) = frame::parse_header(*header)?;
        if length > MAX_FRAME {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("a message is over the limit of {MAX_FRAME} bytes"),
            ));
        }
        let Some(body) = incoming.get(HEADER..HEADER + length).map(Vec::from) else { return Ok(None) };
        incoming.drain(..HEADER + length);
        Ok(Some((kind, body)))
    }

    /// Returns, with the reason, when the client has gone or has cancelled. Whatever else it sends is dropped.
    pub async fn given_up(&self) -> &'static str {
        while let Ok((kind, body)) = self.receive().await {
            if kind == Kind::Message && matches!(serde_json::from_slice(&body), Ok(Input::Cancel)) {
                return CANCELLED;
            }
        }
        GONE
    }

    pub fn queue(&self, event: &Event) {
        frame::encode(&mut self.outgoing.borrow_mut(), event);
    }

    /// Queues a frame whose body `fill` appends to the buffer, which saves a copy.
    pub fn queue_with(&self, kind: Kind, fill: impl FnOnce(&mut Vec<u8>)) {
        let mut outgoing = self.outgoing.borrow_mut();
        let start = outgoing.len();
        outgoing.extend([0; HEADER]);
        fill(&mut outgoing);
        match outgoing.len() - start - HEADER {
            0 => outgoing.truncate(start),
            length => outgoing[start..start + HEADER].copy_from_slice(&frame::header(kind, length)),
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.outgoing.borrow().is_empty()
    }

    pub async fn flush(&self) -> io::Result<()> {
        while !self.is_flushed() {
            self.stream.writable().await?;
            let mut outgoing = self.outgoing.borrow_mut();
            match self.stream.try_write(&outgoing[self.sent.get()..]) {
                Ok(length) if self.sent.get() + length < outgoing.len() => {
                    self.sent.set(self.sent.get() + length)
                }
                Ok(_) => {
                    outgoing.clear();
                    self.sent.set(0);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub async fn send(&self, event: &Event) -> io::Result<()> {
        self.queue(event);
        self.flush().await
    }
}
