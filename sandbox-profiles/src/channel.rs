//! Typed messages, with descriptors, between execgate's own processes.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A longer message travels in a memory file, because a packet must fit the socket's buffer.
const MAX_PACKET: usize = 16 << 10;
const MAX_MESSAGE: u64 = 64 << 20;
const MAX_DESCRIPTORS: usize = 16;
const INLINE: u8 = 0;
const IN_FILE: u8 = 1;

/// One end of a `SOCK_SEQPACKET` pair.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (near, far) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(near), Self(far)))
    }

    /// The channel that a helper process is given as its standard input.
    pub fn from_stdin() -> io::Result<Self> {
        let channel = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        Ok(Self(channel))
    }

    pub fn send<T: Serialize>(&self, message: &T, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut packet = vec![INLINE];
        postcard::to_extend(message, &mut packet).map_err(io::Error::other)?;
        if packet.len() <= MAX_PACKET {
            return self.send_packet(&packet, descriptors);
        }
        let file = memory_file(&packet[1..])?;
        self.send_packet(&[IN_FILE], &[descriptors, &[file.as_fd()]].concat())
    }

    /// Sends bytes as they are, to a process that does not read typed messages.
    pub fn send_packet(&self, packet: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let slices = [IoSlice::new(packet)];
        retry_on_intr(|| rustix::net::sendmsg(&self.0, &slices, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// The next message. Once the other end is gone, that is an `UnexpectedEof` error.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut packet = [0; MAX_PACKET];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let slices = &mut [IoSliceMut::new(&mut packet)];
            let received = rustix::net::recvmsg(&self.0, slices, &mut control, RecvFlags::CMSG_CLOEXEC);
            // An end that closes with messages unread is reported once, ahead of its own last words.
            received.map_err(|errno| if errno == Errno::CONNRESET { Errno::INTR } else { errno })
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        let message = match packet[..received.bytes].split_first() {
            None => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the process is gone")),
            Some((&INLINE, bytes)) => postcard::from_bytes(bytes),
            Some(_) => {
                let file = descriptors.pop().ok_or_else(|| io::Error::other("a message lacks its body"))?;
                let mut bytes = Vec::new();
                File::from(file).take(MAX_MESSAGE).read_to_end(&mut bytes)?;
                postcard::from_bytes(&bytes)
            }
        };
        Ok((message.map_err(io::Error::other)?, descriptors))
    }
}

/// An anonymous file that holds `bytes`, positioned at its start.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(c"execgate", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Channel {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_every_size_arrive_with_their_descriptors() {
        let (near, far) = Channel::pair().unwrap();
        for size in [0, MAX_PACKET - 4, MAX_PACKET - 3, MAX_PACKET - 2, MAX_PACKET, 3 << 20] {
            let (text, file) = ("x".repeat(size), memory_file(b"attached").unwrap());
            near.send(&text, &[file.as_fd()]).unwrap();
            let (received, mut descriptors): (String, _) = far.receive().unwrap();
            assert!(received == text && descriptors.len() == 1);
            assert_eq!(io::read_to_string(File::from(descriptors.remove(0))).unwrap(), "attached");
        }
        drop(near);
        assert_eq!(far.receive::<String>().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
