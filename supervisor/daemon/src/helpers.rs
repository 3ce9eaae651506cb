//! The supervisor's own child processes, and its end of their channels.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use sandbox_profiles::channel::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// A channel that waits without blocking the thread.
pub struct Link {
    channel: Channel,
    /// The same socket, which tokio takes for a pipe and so watches for input alone. The kernel announces room each
    /// time that the other end reads, which would wake the supervisor for nothing in the middle of every request.
    input: pipe::Receiver,
}

impl Link {
    /// The supervisor's end, and the other.
    pub fn pair() -> io::Result<(Self, Channel)> {
        let (near, far) = Channel::pair()?;
        rustix::io::ioctl_fionbio(&near, true)?;
        let input = pipe::Receiver::from_owned_fd_unchecked(near.as_fd().try_clone_to_owned()?)?;
        Ok((Self { channel: near, input }, far))
    }

    pub async fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        match self.channel.send(message, descriptors) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let room = UnixStream::from_std(self.channel.as_fd().try_clone_to_owned()?.into())?;
                room.async_io(Interest::WRITABLE, || self.channel.send(message, descriptors)).await
            }
            sent => sent,
        }
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            self.input.readable().await?;
            match self.input.try_io(|| self.channel.receive()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                received => return received,
            }
        }
    }

    /// Tells the other end that nothing more will come.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Write);
    }
}

/// Whether a send failed because the other end is gone.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

pub struct Helper {
    pub link: Link,
    pub process: Child,
}

impl Helper {
    /// Runs this very binary, even if an upgrade has replaced its file, in another `role`.
    pub fn start(role: &str) -> io::Result<Self> {
        let (link, far) = Link::pair()?;
        let mut command = Command::new("/proc/self/exe");
        // Its own group keeps a Ctrl-C aimed at `execgate serve` from cutting the orderly stop short.
        command
            .arg0("execgated")
            .arg(role)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null());
        Ok(Self { link, process: command.spawn()? })
    }
}
