//! The supervisor's own child processes, and its end of their channels.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use sandbox_profiles::channel::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::{Child, Command};

/// A channel that waits without blocking the thread.
///
/// It is watched for input alone: the kernel announces room each time that the other end reads, which would wake the
/// supervisor for nothing in the middle of every request.
pub struct Link(AsyncFd<Channel>);

impl Link {
    /// The supervisor's end, and the other.
    pub fn pair() -> io::Result<(Self, Channel)> {
        let (near, far) = Channel::pair()?;
        rustix::io::ioctl_fionbio(&near, true)?;
        Ok((Self(AsyncFd::with_interest(near, Interest::READABLE)?), far))
    }

    pub async fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let channel = self.0.get_ref();
        match channel.send(message, descriptors) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let room = AsyncFd::with_interest(channel.as_fd().try_clone_to_owned()?, Interest::WRITABLE)?;
                room.async_io(Interest::WRITABLE, |_| channel.send(message, descriptors)).await
            }
            sent => sent,
        }
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.async_io(Interest::READABLE, Channel::receive).await
    }

    /// Tells the other end that nothing more will come.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
    }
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
