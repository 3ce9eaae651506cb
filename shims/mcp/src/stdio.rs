//! JSON-RPC lines on stdin and stdout. Unlike rmcp's own transport, it answers every line that it cannot use.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::{RoleServer, transport::Transport};
use rustix::fs::FileType;
use rustix::stdio::{stdin, stdout};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::write::write_all;

const MAX_LINE: usize = 8 << 20;
/// How much of an oversized line's end is kept, to find an id in.
const END: usize = 256;
/// How many lines may wait for a client that is not reading, before no more of its own are read.
const BACKLOG: usize = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Stdio {
    input: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// Outlives a `receive` that is dropped part of the way through. Past the limit, it holds only the end.
    line: Vec<u8>,
    output: Option<(mpsc::UnboundedSender<Vec<u8>>, JoinHandle<()>)>,
    /// Has a permit for each line that has been written.
    written: Arc<Semaphore>,
    unwritten: usize,
    closed: CancellationToken,
}

/// A pipe or socket is polled on this thread. A file cannot be, and a terminal must stay blocking for its shell.
fn make_pollable(stream: BorrowedFd) -> io::Result<bool> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    let is_pollable = matches!(kind, FileType::Fifo | FileType::Socket);
    if is_pollable {
        rustix::io::ioctl_fionbio(stream, true)?;
    }
    Ok(is_pollable)
}

impl Stdio {
    /// `closed` is cancelled once the client has gone.
    pub fn new(closed: CancellationToken) -> io::Result<Self> {
        let input: Box<dyn AsyncRead + Send + Unpin> = match make_pollable(stdin())? {
            true => Box::new(pipe::Receiver::from_owned_fd_unchecked(stdin().try_clone_to_owned()?)?),
            false => Box::new(tokio::io::stdin()),
        };
        make_pollable(stdout())?;
        let (sender, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
        let written = Arc::new(Semaphore::new(0));
        let (count, gone) = (written.clone(), closed.clone());
        let writer = tokio::spawn(async move {
            while let Some(line) = lines.recv().await {
                if write_all(stdout(), &line).await.is_err() {
                    return gone.cancel();
                }
                count.add_permits(1);
            }
        });
        let input = BufReader::with_capacity(64 << 10, input);
        Ok(Self { input, line: Vec::new(), output: Some((sender, writer)), written, unwritten: 0, closed })
    }

    fn queue(&mut self, message: &impl serde::Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.unwritten += 1;
        let sent = self.output.as_ref().and_then(|(sender, _)| sender.send(line).ok());
        sent.ok_or(io::ErrorKind::BrokenPipe.into())
    }

    async fn read_line(&mut self) -> Option<Vec<u8>> {
        while self.unwritten > BACKLOG {
            self.written.acquire().await.ok()?.forget();
            self.unwritten -= 1;
        }
        loop {
            let bytes = self.input.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?;
            let end = bytes.iter().position(|byte| *byte == b'\n');
            let length = end.unwrap_or(bytes.len());
            self.line.extend_from_slice(&bytes[..length]);
            if self.line.len() > MAX_LINE + END {
                self.line.drain(MAX_LINE..self.line.len() - END);
            }
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }
}

fn parse(line: &[u8]) -> Result<ClientJsonRpcMessage, ErrorData> {
    if line.len() > MAX_LINE {
        let message = format!("the message is over the limit of {} MiB", MAX_LINE >> 20);
        return Err(ErrorData::invalid_request(message, None));
    }
    serde_json::from_slice(line).map_err(|error| match error.is_data() {
        true => ErrorData::invalid_request(format!("the line is not an MCP message: {error}"), None),
        false => ErrorData::parse_error(format!("the line is not JSON: {error}"), None),
    })
}

/// The id of a message that is broken or cut short, if it comes before the fault.
fn id_of(line: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);

    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|name| name != "id") {
                fields.next_value::<IgnoredAny>()?;
            }
            *self.0 = Some(fields.next_value()?);
            Ok(())
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Finder(&mut id));
    id.or_else(|| last_id(line))
}

/// The TypeScript SDK puts the id last.
fn last_id(line: &[u8]) -> Option<RequestId> {
    let fields = line.trim_ascii_end().strip_suffix(b"}")?;
    let last = &fields[fields.iter().rposition(|byte| *byte == b',')? + 1..];
    serde_json::from_slice(last.trim_ascii().strip_prefix(b"\"id\":")?).ok()
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.queue(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while let Some(line) = self.read_line().await {
            let line = line.strip_prefix(BYTE_ORDER_MARK).filter(|_| line.len() <= MAX_LINE).unwrap_or(&line);
            if line.trim_ascii().is_empty() {
                continue;
            }
            match parse(line) {
                Ok(message) => return Some(message),
                Err(error) => self
                    .queue(&serde_json::json!({ "jsonrpc": "2.0", "id": id_of(line), "error": error }))
                    .ok()?,
            }
        }
        self.closed.cancel();
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        let Some((sender, writer)) = self.output.take() else { return Ok(()) };
        drop(sender);
        Ok(tokio::time::timeout(std::time::Duration::from_secs(2), writer).await??)
    }
}
