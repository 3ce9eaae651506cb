//! Redacts recognisable keys and tokens, holding back only what may yet become one.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::key_shapes::{Reader, Undecided, is_token_byte};
use crate::key_table::KEYS;
use crate::{Next, Notes, Stage};

/// How far back the test for the start of a word looks.
const CONTEXT: usize = 16;
/// Text that a failed reading of more than this length covered is not read for the same key again.
const LONG_READ: usize = 300;

struct Prefixes {
    finder: AhoCorasick,
    /// Each prefix with its index in the table, sorted.
    sorted: Vec<(&'static [u8], usize)>,
    longest: usize,
}

static PREFIXES: LazyLock<Prefixes> = LazyLock::new(|| {
    let rows = KEYS.iter().enumerate();
    let mut sorted: Vec<_> =
        rows.flat_map(|(row, key)| key.prefixes.iter().map(move |prefix| (prefix.as_bytes(), row))).collect();
    sorted.sort();
    let finder = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::DFA))
        .build(sorted.iter().map(|(prefix, _)| prefix))
        .expect("the table is small");
    Prefixes { longest: finder.max_pattern_len(), finder, sorted }
});

pub fn warm_up() {
    LazyLock::force(&PREFIXES);
}

/// Whether a word can start after `before`, which may end in an escape such as `\n`, `\x00`, `%3D` or `[2K`.
fn starts_word(before: &[u8]) -> bool {
    match &before[before.len().saturating_sub(CONTEXT)..] {
        [.., b'\\', _] | [.., b'\\', b'x', _, _] | [.., b'%', _, _] | [] => true,
        [rest @ .., last] => {
            let parameters = rest.iter().rev().take_while(|byte| (b'0'..=b'?').contains(byte)).count();
            let opening = &rest[..rest.len() - parameters];
            !last.is_ascii_alphanumeric() || opening.ends_with(b"\x1b[") || opening.ends_with(br"\x1b[")
        }
    }
}

#[derive(Default)]
pub struct Redactor {
    /// The stream from `base` on. `written` and `searched` are indexes into it.
    buffer: Vec<u8>,
    base: u64,
    written: usize,
    searched: usize,
    /// The marks of a token whose marker is written and whose end is still to come.
    inside: Option<&'static str>,
    /// For each row, the place in the stream up to which a long reading has failed.
    failed_until: Vec<u64>,
    /// A long undecided key is read again only once the buffer has this length, so tiny pushes stay linear.
    retry_length: usize,
}

impl Redactor {
    /// The first place from `from` on where the buffer ends in an unfinished prefix that `counts`.
    fn unfinished_prefix(&self, from: usize, counts: impl Fn(usize, usize) -> bool) -> usize {
        let (length, sorted) = (self.buffer.len(), &PREFIXES.sorted);
        let is_unfinished = |&at: &usize| {
            let tail = &self.buffer[at..];
            let later = &sorted[sorted.partition_point(|(prefix, _)| *prefix <= tail)..];
            later.iter().take_while(|(prefix, _)| prefix.starts_with(tail)).any(|&(_, row)| counts(at, row))
        };
        (from.max(length.saturating_sub(PREFIXES.longest))..length).find(is_unfinished).unwrap_or(length)
    }

    fn write_until(&mut self, end: usize, output: &mut Vec<u8>) {
        if end > self.written {
            output.extend_from_slice(&self.buffer[self.written..end]);
            self.written = end;
        }
    }

    /// Redacts what is decided, and returns where the bytes to hold back start.
    fn scan(&mut self, at_end: bool, output: &mut Vec<u8>, notes: &mut Notes) -> usize {
        let length = self.buffer.len();
        loop {
            if let Some(marks) = self.inside {
                let rest = &self.buffer[self.searched..];
                self.searched += rest.iter().take_while(|&&byte| is_token_byte(byte, marks)).count();
                self.written = self.searched;
                self.inside = self.inside.filter(|_| self.searched == length);
            }
            let found = PREFIXES.finder.find(aho_corasick::Input::new(&self.buffer).range(self.searched..));
            let start = found.map_or(length, |prefix| prefix.start());
            // A prefix near the end may still turn out to be a longer one.
            let unfinished = if at_end || start + PREFIXES.longest < length {
                length
            } else {
                self.unfinished_prefix(self.searched, |_, _| true)
            };
            let Some(prefix) = found.filter(|_| start < unfinished) else {
                self.searched = unfinished;
                return self.start_of_key(unfinished);
            };
            let row = PREFIXES.sorted[prefix.pattern()].1;
            let key = &KEYS[row];
            self.searched = start + 1;
            let has_failed =
                self.failed_until.get(row).is_some_and(|&until| self.base + (start as u64) < until);
            if has_failed || !(key.shape.is_labelled() || starts_word(&self.buffer[..start])) {
                continue;
            }
            let mut reader = Reader::new(&self.buffer[prefix.end()..], at_end);
            match reader.read(key.shape) {
                Err(Undecided) => {
                    self.searched = start;
                    self.retry_length =
                        if length - start > LONG_READ { length + (length - start) / 8 } else { 0 };
                    let value_start = reader.value_start.map_or(length, |offset| prefix.end() + offset);
                    return if key.shape.is_labelled() { value_start } else { start };
                }
                Ok(None) if reader.at > LONG_READ => {
                    // The last few bytes read may be the dashes that open the next PEM block.
                    let until = self.base + (prefix.end() + reader.at - CONTEXT) as u64;
                    self.failed_until.resize(KEYS.len(), 0);
                    self.failed_until[row] = until;
                }
                Ok(None) => {}
                Ok(Some(found)) => {
                    self.write_until(found.start.map_or(start, |offset| prefix.end() + offset), output);
                    notes.redact(key.kind, output);
                    self.searched = prefix.end() + found.end;
                    (self.written, self.inside) = (self.searched, found.goes_on);
                }
            }
        }
    }

    /// Where an unfinished prefix that would be part of its key starts. A label needs no holding.
    fn start_of_key(&self, from: usize) -> usize {
        self.unfinished_prefix(from, |at, row| {
            !KEYS[row].shape.is_labelled() && starts_word(&self.buffer[..at])
        })
    }
}

impl Stage for Redactor {
    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes) {
        self.buffer.extend_from_slice(input);
        if next == Next::More && self.buffer.len() < self.retry_length {
            return;
        }
        self.retry_length = 0;
        let decided = self.scan(next == Next::End, output, notes);
        self.write_until(decided, output);
        let spent = self.written.min(self.searched).saturating_sub(CONTEXT);
        self.buffer.drain(..spent);
        self.base += spent as u64;
        self.written -= spent;
        self.searched -= spent;
        self.retry_length = self.retry_length.saturating_sub(spent);
    }

    fn is_holding(&self) -> bool {
        self.written < self.buffer.len()
    }
}
