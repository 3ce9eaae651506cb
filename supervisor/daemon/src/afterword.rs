//! What a command says besides its output: where a script ended, or the figures that a snippet drew.
//!
//! It writes that into a memory file on descriptor 4, which is read once it has exited and is never trusted.

use std::fs::File;
use std::os::unix::fs::FileExt;

use execgate_protocol::frame::Kind;
use execgate_protocol::{Hint, Outcome};

use crate::connection::Connection;

const MAX_PATH: usize = 4096;
const MAX_FIGURES: usize = 8;
const MAX_FIGURE_BYTES: usize = 6 << 20;
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

pub enum Afterword {
    /// One line.
    Folder(File),
    /// PNG files, each after its length in four bytes.
    Figures(File),
}

fn start_of(file: &File, limit: usize) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().map_or(0, |facts| facts.len().min(limit as u64) as usize)];
    let length = if bytes.is_empty() { 0 } else { file.read_at(&mut bytes, 0).unwrap_or(0) };
    bytes.truncate(length);
    bytes
}

impl Afterword {
    pub fn file(&self) -> &File {
        let (Self::Folder(file) | Self::Figures(file)) = self;
        file
    }

    pub fn deliver(self, outcome: &mut Outcome, client: &Connection) {
        match &self {
            Self::Folder(file) => {
                let line = String::from_utf8(start_of(file, MAX_PATH)).unwrap_or_default();
                outcome.final_cwd =
                    line.strip_suffix('\n').filter(|path| path.starts_with('/')).map(String::from);
            }
            Self::Figures(file) => {
                let bytes = start_of(file, MAX_FIGURE_BYTES);
                let mut rest = &bytes[..];
                for _ in 0..MAX_FIGURES {
                    let next = rest.split_first_chunk().and_then(|(length, rest)| {
                        rest.split_at_checked(u32::from_be_bytes(*length) as usize)
                    });
                    let Some((figure, after)) = next.filter(|(figure, _)| figure.starts_with(PNG)) else {
                        break;
                    };
                    client.queue_with(Kind::Figure, |body| body.extend(figure));
                    rest = after;
                }
                if !rest.is_empty() {
                    let message = format!(
                        "Only {MAX_FIGURES} figures, of {} MiB in all, are returned. Save the others to files.",
                        MAX_FIGURE_BYTES >> 20
                    );
                    outcome.hints.push(Hint::new("figures", message));
                }
            }
        }
    }
}
