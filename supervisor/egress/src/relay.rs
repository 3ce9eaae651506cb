//! Moves bytes from one socket to another, in constant memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::serve::lock;
use crate::wire::{Tally, Wire, count};

const BUFFER: usize = 32 << 10;
const PIPE_SIZE: usize = 1 << 20;
/// The kernel limits the pipe memory of a user, whose other programs need most of it.
const MAX_PIPES: usize = 8;

/// Empty pipes, lent to a flow for as long as it has bytes waiting.
pub struct Pipes {
    idle: Mutex<Vec<(OwnedFd, OwnedFd)>>,
    loans: Semaphore,
}

impl Default for Pipes {
    fn default() -> Self {
        Self { idle: Mutex::default(), loans: Semaphore::new(MAX_PIPES) }
    }
}

/// The end of a flow that broke.
enum Broken {
    Source,
    Sink,
}

impl Pipes {
    /// Relays both ways until both have ended.
    pub async fn relay(&self, jail: Wire, outside: Wire, tally: &Tally) {
        let (to_jail, to_outside) = (jail.share(), outside.share());
        let _ = tokio::try_join!(
            self.flow(jail, to_outside, &tally.sent),
            self.flow(outside.share(), to_jail, &tally.received)
        );
    }

    /// Relays one way, and passes on the end. An error means that the other way is dead too.
    pub async fn flow(&self, mut source: Wire, mut sink: Wire, counter: &AtomicU64) -> Result<(), ()> {
        match self.copy(&mut source, &mut sink, counter).await {
            Ok(()) => sink.shutdown().await.map_err(drop),
            // What the sink said before it closed is still to be delivered.
            Err(Broken::Sink) => Ok(()),
            Err(Broken::Source) => Err(()),
        }
    }

    async fn copy(&self, source: &mut Wire, sink: &mut Wire, counter: &AtomicU64) -> Result<(), Broken> {
        let mut buffer = Vec::with_capacity(BUFFER);
        while source.read_buf(&mut buffer).await.map_err(|_| Broken::Source)? > 0 {
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                count(counter, sink.write_buf(&mut rest).await.map_err(|_| Broken::Sink)?);
            }
            if buffer.len() >= BUFFER && source.unread.is_empty() {
                self.drain(&source.stream, &sink.stream, counter).await.map_err(|_| Broken::Sink)?;
            }
            buffer.clear();
        }
        Ok(())
    }

    /// Moves what is waiting with no copy, if a pipe is free. Only a read tells the end from urgent data.
    async fn drain(&self, source: &TcpStream, sink: &TcpStream, counter: &AtomicU64) -> io::Result<()> {
        let Ok(_loan) = self.loans.try_acquire() else { return Ok(()) };
        let Some((exit, entry)) = lock(&self.idle).pop().or_else(new_pipe) else { return Ok(()) };
        let flags = SpliceFlags::NONBLOCK | SpliceFlags::MOVE;
        while let Ok(mut held @ 1..) = splice(source, None, &entry, None, PIPE_SIZE, flags) {
            while held > 0 {
                let write = || Ok(splice(&exit, None, sink, None, held, flags)?);
                let length = sink.async_io(Interest::WRITABLE, write).await?;
                count(counter, length);
                held -= length;
            }
            tokio::task::yield_now().await;
        }
        // On any other way out the pipe may hold bytes, and is closed.
        lock(&self.idle).push((exit, entry));
        Ok(())
    }
}

fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
    let (exit, entry) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A smaller pipe is only slower.
    let _ = fcntl_setpipe_size(&entry, PIPE_SIZE);
    Some((exit, entry))
}
