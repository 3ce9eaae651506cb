//! Writes to the caller's streams. Whatever is not a command's own output is escaped.

use std::os::fd::BorrowedFd;

use execgate_client::{Result, cannot};
use execgate_protocol::escape;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use serde::Serialize;

/// What a shell reports for a process that SIGPIPE ended.
const BROKEN_PIPE: i32 = 141;

/// Writes all of `bytes`, also to a stream that the caller left non-blocking. If nobody reads it any more,
/// this process ends quietly as any other would, and that cancels its request.
pub fn write(stream: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)
            }
            Err(Errno::PIPE) => {
                crate::terminal::restore();
                std::process::exit(BROKEN_PIPE)
            }
            Err(other) => return Err(cannot("write the output")(other)),
        }
    }
    Ok(())
}

/// A message of execgate's own, on stderr.
pub fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(escape::line).collect();
    let _ = write(stderr(), format!("execgate: {}\n", lines.join("\n    ")).as_bytes());
}

pub fn line(text: &str) -> Result<()> {
    write(stdout(), (escape::line(text) + "\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> Result<()> {
    write(stdout(), (escape::json(value) + "\n").as_bytes())
}

/// Aligned columns under `headings`, or `empty` if there is no row.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> Result<()> {
    let rows: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| escape::line(&cell)))
        .collect();
    if rows.len() == 1 {
        return line(empty);
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let pad =
        |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
    let text: String = rows
        .iter()
        .map(|row| row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned() + "\n")
        .collect();
    write(stdout(), text.as_bytes())
}

pub fn has_colour(stream: BorrowedFd) -> bool {
    rustix::termios::isatty(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
