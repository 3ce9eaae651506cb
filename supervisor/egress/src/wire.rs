//! A socket that several parts can hold, that counts its bytes, and that can take back what was read too early.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use hyper::body::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::coop;

/// Bytes from the jail, and to it.
#[derive(Default)]
pub struct Tally {
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

pub struct Wire {
    pub stream: Arc<TcpStream>,
    /// Is read before the socket.
    pub unread: Bytes,
    tally: Option<Arc<Tally>>,
}

pub fn count(counter: &AtomicU64, bytes: usize) {
    counter.fetch_add(bytes as u64, Ordering::Relaxed);
}

impl Wire {
    pub fn new(stream: Arc<TcpStream>) -> Self {
        Self { stream, unread: Bytes::new(), tally: None }
    }

    /// For a host's socket: what is written to it counts as sent.
    pub fn counted(self, tally: Arc<Tally>) -> Self {
        Self { tally: Some(tally), ..self }
    }

    /// The bare socket, with nothing counted and nothing put back.
    pub fn share(&self) -> Self {
        Self::new(self.stream.clone())
    }

    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }
}

/// Tries `act` each time the socket is ready, and lets other tasks run now and then.
fn when_ready(
    context: &mut Context,
    is_ready: impl Fn(&mut Context) -> Poll<io::Result<()>>,
    mut act: impl FnMut() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    let budget = ready!(coop::poll_proceed(context));
    loop {
        ready!(is_ready(context))?;
        match act() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            done => {
                budget.made_progress();
                return Poll::Ready(done);
            }
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(out.remaining());
            out.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let read = || self.stream.try_read_buf(out);
        let length = ready!(when_ready(context, |context| self.stream.poll_read_ready(context), read))?;
        if let Some(tally) = &self.tally {
            count(&tally.received, length);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let write = || self.stream.try_write_vectored(slices);
        let length = ready!(when_ready(context, |context| self.stream.poll_write_ready(context), write))?;
        if let Some(tally) = &self.tally {
            count(&tally.sent, length);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        // It fails only if the other end is gone already.
        let _ = rustix::net::shutdown(&*self.stream, rustix::net::Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
