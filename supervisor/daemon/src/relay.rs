//! Moves a running command's bytes: to and from its client, or into a job's log.

use std::cell::RefCell;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use execgate_protocol::frame::Kind;
use execgate_protocol::{Event, Input, Kept, Outcome, Status};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::termios::Winsize;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::connection::{CANCELLED, Connection, GONE};
use crate::execution::Execution;

const CHUNK: usize = 64 << 10;
/// A pipe that is found full grows to this, which saves most of the switches between its two ends.
const WIDE_PIPE: usize = 1 << 20;
/// Hints are drawn from this much of the end of a command's complaints.
const COMPLAINTS: usize = 8 << 10;
/// A filter holds an unfinished line back for this long.
const HOLDING: Duration = Duration::from_millis(30);
pub const KINDS: [Kind; 2] = [Kind::Stdout, Kind::Stderr];

/// A command that writes line after line would wake the supervisor, the client and its reader for each one.
/// After a few such writes in a row, the next ones are left to gather for a moment.
#[derive(Default)]
pub struct Pace {
    small_reads: u32,
    last_read: Option<Instant>,
}

impl Pace {
    const SMALL: usize = 1024;
    const IN_A_ROW: u32 = 4;
    const PAUSE: Duration = Duration::from_millis(1);

    fn note(&mut self, length: usize) {
        let is_chatter =
            length < Self::SMALL && self.last_read.is_some_and(|last| last.elapsed() < 4 * Self::PAUSE);
        *self = Self {
            small_reads: if is_chatter { self.small_reads.saturating_add(1) } else { 0 },
            last_read: Some(Instant::now()),
        };
    }

    fn resumes_at(&self) -> Option<Instant> {
        self.last_read.filter(|_| self.small_reads >= Self::IN_A_ROW).map(|last| last + Self::PAUSE)
    }
}

async fn readable(pipe: &Option<Receiver>, pace: &Pace) {
    if let Some(time) = pace.resumes_at() {
        tokio::time::sleep_until(time).await;
    }
    match pipe {
        // The caller reads until the pipe is empty, or comes straight back.
        Some(pipe) => drop(pipe.readable().await),
        None => pending().await,
    }
}

async fn write(pipe: &Option<Sender>, bytes: &[u8]) -> std::io::Result<usize> {
    let pipe = pipe.as_ref().ok_or(std::io::ErrorKind::BrokenPipe)?;
    loop {
        pipe.writable().await?;
        match pipe.try_write(bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            written => return written,
        }
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => pending().await,
    }
}

impl Execution {
    /// Appends what output `index` has ready to `buffer`, and returns how much that was.
    fn read(&mut self, index: usize, buffer: &mut Vec<u8>) -> usize {
        let Some(pipe) = &self.outputs[index] else { return 0 };
        let waiting = rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize;
        if waiting == CHUNK {
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, WIDE_PIPE);
        }
        buffer.reserve(waiting.max(4096));
        let start = buffer.len();
        let length = match rustix::io::read(pipe, spare_capacity(buffer)) {
            Ok(length @ 1..) => length,
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = pipe.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
                return 0;
            }
            // A terminal with nobody left on it reports an error, not an end.
            Ok(0) | Err(_) => {
                self.outputs[index] = None;
                return 0;
            }
        };
        self.pace.note(length);
        self.output.pass(index, buffer, start);
        self.note_complaints(index, &buffer[start..]);
        self.release_at = self.output.is_holding().then(|| Instant::now() + HOLDING);
        length
    }

    fn release(&mut self, index: usize, buffer: &mut Vec<u8>, is_end: bool) {
        let start = buffer.len();
        self.output.release(index, buffer, is_end);
        self.note_complaints(index, &buffer[start..]);
        self.release_at = None;
    }

    fn note_complaints(&mut self, index: usize, passed: &[u8]) {
        let (wanted, tail) = &mut self.complaints;
        if index == *wanted {
            tail.extend_from_slice(&passed[passed.len().saturating_sub(COMPLAINTS)..]);
            tail.drain(..tail.len().saturating_sub(COMPLAINTS));
        }
    }

    /// Takes what the command wrote before it exited, and no more than a pipe holds: a child may write on.
    fn drain(&mut self, index: usize, buffer: &mut Vec<u8>) {
        let mut taken = 0;
        while taken < WIDE_PIPE
            && let length @ 1.. = self.read(index, buffer)
        {
            taken += length;
        }
        self.release(index, buffer, true);
    }

    async fn time_out(&mut self) {
        let seconds = self.case.request.timeout_ms.unwrap_or(0) as f64 / 1000.0;
        self.interrupt(Status::TimedOut, format!("it ran longer than {seconds} s")).await;
    }

    /// Relays until the command exits, whoever holds its pipes then. A client that does not read slows the
    /// command down, but does not hold off its timeout.
    pub async fn relay(&mut self, client: &Connection, stop: impl Future<Output = &'static str>) -> Outcome {
        client.queue(&Event::Started {
            id: self.ticket.id.clone(),
            terminal: self.case.request.terminal.is_some(),
            kept_bytes: self.kept_bytes,
        });
        let (mut stop, mut timeout) = (pin!(stop), pin!(until(self.deadline)));
        let (mut input, mut is_connected) = (Vec::new(), true);
        let last_word = loop {
            let (is_live, may_read) = (self.interruption.is_none(), is_connected && client.is_flushed());
            let was_connected = is_connected;
            tokio::select! {
                notice = self.notices.recv() => break notice,
                () = &mut timeout, if is_live => self.time_out().await,
                reason = &mut stop, if is_live => self.interrupt(Status::Cancelled, reason.into()).await,
                flushed = client.flush(), if is_connected && !may_read => is_connected = flushed.is_ok(),
                () = readable(&self.outputs[0], &self.pace), if may_read => client.queue_with(KINDS[0], |body| _ = self.read(0, body)),
                () = readable(&self.outputs[1], &self.pace), if may_read => client.queue_with(KINDS[1], |body| _ = self.read(1, body)),
                () = until(self.release_at), if may_read => for (index, kind) in KINDS.into_iter().enumerate() {
                    client.queue_with(kind, |body| self.release(index, body, false));
                },
                frame = client.receive(), if is_connected => match frame {
                    Ok(frame) => self.take(frame, &mut input).await,
                    Err(error) => {
                        is_connected = false;
                        if error.kind() == std::io::ErrorKind::InvalidData {
                            self.interrupt(Status::Cancelled, error.to_string()).await;
                        }
                    }
                },
                written = write(&self.stdin, &input), if !input.is_empty() => match written {
                    Ok(length) if length < input.len() => drop(input.drain(..length)),
                    Ok(_) => {
                        input.clear();
                        client.queue(&Event::MoreStdin);
                    }
                    // The command wants no more, so none is asked for.
                    Err(_) => (self.stdin, input) = (None, Vec::new()),
                },
            }
            if was_connected && !is_connected {
                self.interrupt(Status::Cancelled, GONE.into()).await;
            }
        };
        self.stdin = None;
        for (index, kind) in KINDS.into_iter().enumerate() {
            client.queue_with(kind, |body| self.drain(index, body));
        }
        let mut outcome = self.outcome(last_word.map(|(notice, _)| notice)).await;
        if let Some(afterword) = self.afterword.take() {
            afterword.deliver(&mut outcome, client);
            self.output.redact(&mut outcome);
        }
        outcome
    }

    /// Acts on a frame from the client.
    async fn take(&mut self, (kind, body): (Kind, Vec<u8>), input: &mut Vec<u8>) {
        match (kind, (kind == Kind::Message).then(|| serde_json::from_slice(&body).ok()).flatten()) {
            (Kind::Stdin, _) if input.is_empty() && !body.is_empty() => {
                (*input, self.pace) = (body, Pace::default())
            }
            (_, Some(Input::StdinEnd)) if input.is_empty() => self.stdin = None,
            (_, Some(Input::Resize(window))) => {
                let size =
                    Winsize { ws_row: window.rows, ws_col: window.columns, ws_xpixel: 0, ws_ypixel: 0 };
                self.outputs[0]
                    .as_ref()
                    .inspect(|terminal| _ = rustix::termios::tcsetwinsize(terminal, size));
            }
            (_, Some(Input::Cancel)) => self.interrupt(Status::Cancelled, CANCELLED.into()).await,
            _ => {
                self.interrupt(
                    Status::Cancelled,
                    "its client sent a frame that is malformed or out of turn".into(),
                )
                .await
            }
        }
    }

    /// Copies output into a log until the keeper's next notice, which it returns.
    pub async fn log_into(
        &mut self,
        log: &RefCell<Kept>,
        kill_order: &Notify,
        stop: impl Future<Output = &'static str>,
    ) -> Option<execgate_keeper::Notice> {
        let (mut stop, mut timeout, mut buffer) = (pin!(stop), pin!(until(self.deadline)), Vec::new());
        let notice = loop {
            let is_live = self.interruption.is_none();
            tokio::select! {
                notice = self.notices.recv() => break notice,
                () = &mut timeout, if is_live => self.time_out().await,
                reason = &mut stop, if is_live => self.interrupt(Status::Cancelled, reason.into()).await,
                () = kill_order.notified(), if is_live => self.interrupt(Status::Cancelled, "it was killed as a job".into()).await,
                () = readable(&self.outputs[0], &self.pace) => { self.read(0, &mut buffer); }
                () = readable(&self.outputs[1], &self.pace) => { self.read(1, &mut buffer); }
                () = until(self.release_at) => (0..2).for_each(|index| self.release(index, &mut buffer, false)),
            }
            log.borrow_mut().push(&buffer);
            buffer.clear();
            // A job that never stops writing must not keep the thread to itself.
            tokio::task::yield_now().await;
        };
        (0..2).for_each(|index| self.drain(index, &mut buffer));
        log.borrow_mut().push(&buffer);
        notice.map(|(notice, _)| notice)
    }
}
