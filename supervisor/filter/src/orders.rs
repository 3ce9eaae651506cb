//! Flags or holds the lines that give the assistant orders.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Captures, Regex};
use sha2::{Digest, Sha256};

use crate::order_table::{RULES, expand};
use crate::{HELD_MARKER, Next, Notes, Passage, Stage};

/// A longer line is judged in pieces, each with the end of the one before.
const MAX_PIECE: usize = 4096;
const OVERLAP: usize = 256;
/// The longest flag emoji has this many tag characters.
const TAGS_IN_A_FLAG: usize = 6;
/// An invisible character or a no-break space: spelled out by the neutraliser, or as it came.
const DISGUISE: &str =
    r"(?-u:\\u\{([0-9a-f]{2,5})\})|[\u{a0}\u{ad}\u{200b}-\u{200f}\u{2060}\u{feff}\u{e0000}-\u{e007f}]";

struct Patterns {
    /// Any rule or disguise. Ordinary text meets only this one.
    suspect: Regex,
    disguise: Regex,
    rules: Vec<(&'static str, Regex)>,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("the patterns are valid");
    let all: Vec<_> = RULES.iter().map(|(_, patterns)| expand(patterns)).collect();
    Patterns {
        suspect: compile(&format!("{}|{DISGUISE}", all.join("|"))),
        disguise: compile(DISGUISE),
        rules: RULES.iter().zip(&all).map(|((name, _), pattern)| (*name, compile(pattern))).collect(),
    }
});

pub fn warm_up() {
    LazyLock::force(&PATTERNS);
}

/// The rule that `line` meets.
fn judge(line: &[u8]) -> Option<&'static str> {
    if !PATTERNS.suspect.is_match(line) {
        return None;
    }
    let mut hidden = String::new();
    let bare = PATTERNS.disguise.replace_all(line, |found: &Captures| {
        let code = match found.get(1) {
            Some(hex) => u32::from_str_radix(&String::from_utf8_lossy(hex.as_bytes()), 16).ok(),
            None => String::from_utf8_lossy(&found[0]).chars().next().map(u32::from),
        };
        if let Some(tag @ 0xe0020..0xe007f) = code {
            hidden.push(char::from(tag as u8));
        }
        if code == Some(0xa0) { " " } else { "" }
    });
    let hidden = hidden.replace("gbeng", "").replace("gbsct", "").replace("gbwls", "");
    if hidden.len() > TAGS_IN_A_FLAG {
        return Some("hidden-text");
    }
    PATTERNS.rules.iter().find(|(_, rule)| rule.is_match(&bare)).map(|(name, _)| *name)
}

#[derive(Default)]
pub struct Watcher {
    holds: bool,
    pub released: Option<Arc<HashSet<String>>>,
    /// The current line, of which the first `written` bytes are already in the output.
    line: Vec<u8>,
    written: usize,
    lines_before: u64,
}

impl Watcher {
    pub fn new(holds: bool) -> Self {
        Self { holds, ..Self::default() }
    }

    fn write(&mut self, output: &mut Vec<u8>) {
        output.extend_from_slice(&self.line[self.written..]);
        self.written = self.line.len();
    }

    /// Judges and writes the line or piece, and returns whether it is a passage.
    fn settle(&mut self, output: &mut Vec<u8>, notes: &mut Notes) -> bool {
        let verdict = judge(&self.line);
        if let Some(rule) = verdict {
            let text = self.line.trim_ascii();
            let hash: String = Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            let id = format!("p-{hash}");
            let held = self.holds && !self.released.as_ref().is_some_and(|released| released.contains(&id));
            if held {
                output.extend_from_slice(format!("{HELD_MARKER}{id}]").as_bytes());
                self.written = self.written.max(self.line.trim_ascii_end().len());
            }
            let text = String::from_utf8_lossy(text).into_owned();
            notes.add_passage(Passage { id, rule, line: self.lines_before + 1, text, held });
        }
        self.write(output);
        verdict.is_some()
    }
}

impl Stage for Watcher {
    fn feed(&mut self, mut input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes) {
        while !input.is_empty() {
            let room = &input[..input.len().min(MAX_PIECE - self.line.len())];
            let line_end = memchr::memchr(b'\n', room).map(|at| at + 1);
            let (piece, rest) = input.split_at(line_end.unwrap_or(room.len()));
            self.line.extend_from_slice(piece);
            input = rest;
            if line_end.is_some() || self.line.len() == MAX_PIECE {
                let is_passage = self.settle(output, notes);
                self.written = if is_passage || line_end.is_some() { 0 } else { OVERLAP };
                self.line.drain(..self.line.len() - self.written);
                self.lines_before += u64::from(line_end.is_some());
            }
        }
        if next == Next::End && !self.line.is_empty() {
            self.settle(output, notes);
            self.line.clear();
            self.written = 0;
        } else if !self.holds || (next == Next::Pause && self.is_holding() && judge(&self.line).is_none()) {
            // What is released stays in the line, so pausing in mid-sentence does not get an order through.
            self.write(output);
        }
    }

    fn is_holding(&self) -> bool {
        self.written < self.line.len()
    }
}
