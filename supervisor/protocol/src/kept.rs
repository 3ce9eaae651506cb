//! Output of any length in bounded memory.

use std::collections::VecDeque;

/// Keeps the start and the end of a stream, and counts what fell between.
#[derive(Clone, Debug, Default)]
pub struct Kept {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Kept {
    pub fn new(limit: u64) -> Self {
        Self { half: usize::try_from(limit / 2).unwrap_or(usize::MAX), ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.half);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&rest[excess - from_tail..]);
        self.dropped += excess as u64;
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// What is kept, with a line that marks any gap.
    pub fn to_bytes(&self) -> Vec<u8> {
        let gap =
            if self.dropped > 0 { format!("\n[{} bytes dropped]\n", self.dropped) } else { String::new() };
        let (older, newer) = self.tail.as_slices();
        [&self.head, gap.as_bytes(), older, newer].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_does_not_depend_on_how_the_stream_was_cut() {
        let stream = b"0123456789abcdefghij";
        for step in 1..=stream.len() {
            let (mut short, mut roomy) = (Kept::new(8), Kept::new(20));
            for piece in stream.chunks(step) {
                short.push(piece);
                roomy.push(piece);
            }
            assert_eq!(short.to_bytes(), b"0123\n[12 bytes dropped]\nghij");
            assert_eq!(roomy.to_bytes(), stream);
        }
    }
}
