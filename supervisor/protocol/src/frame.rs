//! Frames on a client's connection: a kind byte, a big-endian 32-bit length, and that many bytes.

use std::io::{self, Read, Write};

use serde::Serialize;

pub const HEADER: usize = 5;
/// The largest frame that the supervisor takes: room for the largest script with every byte escaped.
pub const MAX_FRAME: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// One JSON value.
    Message = b'm',
    Stdin = b'i',
    Stdout = b'o',
    Stderr = b'e',
    /// A figure that a snippet drew, as one PNG file.
    Figure = b'f',
}

pub fn header(kind: Kind, length: usize) -> [u8; HEADER] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [kind as u8, a, b, c, d]
}

pub fn parse_header([kind, length @ ..]: [u8; HEADER]) -> io::Result<(Kind, usize)> {
    let kind = [Kind::Message, Kind::Stdin, Kind::Stdout, Kind::Stderr, Kind::Figure]
        .into_iter()
        .find(|known| *known as u8 == kind);
    let kind =
        kind.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a frame is of no known kind"))?;
    Ok((kind, u32::from_be_bytes(length) as usize))
}

/// Appends `message` to `buffer` as a frame.
pub fn encode(buffer: &mut Vec<u8>, message: &impl Serialize) {
    let start = buffer.len();
    buffer.extend([0; HEADER]);
    serde_json::to_writer(&mut *buffer, message).expect("protocol messages are plain data");
    let header = header(Kind::Message, buffer.len() - start - HEADER);
    buffer[start..start + HEADER].copy_from_slice(&header);
}

pub fn write_message(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::with_capacity(1024);
    encode(&mut frame, message);
    writer.write_all(&frame)
}

/// Reads one frame into `body`.
pub fn read(mut reader: impl Read, body: &mut Vec<u8>) -> io::Result<Kind> {
    let mut header = [0; HEADER];
    reader.read_exact(&mut header)?;
    let (kind, length) = parse_header(header)?;
    body.resize(length, 0);
    reader.read_exact(body)?;
    Ok(kind)
}
