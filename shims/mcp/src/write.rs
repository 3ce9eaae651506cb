//! Writing to a descriptor that is not registered for it. One that is wakes the server whenever its peer reads.

use std::io;
use std::os::fd::AsFd;

use rustix::io::Errno;
use tokio::net::unix::pipe;

pub async fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&stream, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                let mut sender = pipe::Sender::from_owned_fd_unchecked(stream.as_fd().try_clone_to_owned()?)?;
                return tokio::io::AsyncWriteExt::write_all(&mut sender, bytes).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
