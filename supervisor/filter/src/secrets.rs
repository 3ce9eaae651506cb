//! Redacts the stored secrets.
//!
//! Two searches run side by side. The exact one sees every byte. The loose one looks through line breaks
//! in base64 and hex and, when neutralising, through escapes and invisible characters.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use crate::encodings::{text_forms, wrappable_forms};
use crate::hidden::{Unit, first_unit, is_invisible, plain_length};
use crate::trie::{ROOT, SHORTEST, State, Trie};
use crate::{Next, Notes, Stage};

/// The loose search gives up on a secret that is spread over more than this, which bounds what is held.
const MAX_SPREAD: u64 = 4 << 20;

/// The stored secrets, ready to search for.
#[derive(Default)]
pub struct Secrets {
    names: Vec<String>,
    trie: Option<Trie>,
}

impl Secrets {
    /// From names and values. A value of under four bytes is not searched for as it stands.
    pub fn new(secrets: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let (names, values): (Vec<_>, Vec<_>) =
            secrets.into_iter().filter(|(_, value)| !value.is_empty()).unzip();
        let forms = values.iter().zip(0..).flat_map(|(value, owner)| {
            // A shell strips the line end that a value was saved with.
            let value = if value.trim_ascii().len() >= SHORTEST { value.trim_ascii() } else { value };
            let text = text_forms(value).into_iter().map(move |form| (form, owner, false));
            text.chain(wrappable_forms(value).into_iter().map(move |form| (form, owner, true)))
        });
        Self { trie: (!names.is_empty()).then(|| Trie::new(forms)), names }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Secrets").field("names", &self.names).finish_non_exhaustive()
    }
}

/// A stretch of the stream to redact. Matches that overlap make one span, named after the first.
struct Span {
    start: u64,
    end: u64,
    owner: u32,
}

#[derive(Default)]
struct Search {
    looks_through_hidden: bool,
    exact: State,
    loose: State,
    /// Where in the stream each byte of the loose state is.
    places: VecDeque<u64>,
    spans: VecDeque<Span>,
}

impl Search {
    /// Searches `bytes`, which start at `place` in the stream, and returns how many it could.
    fn scan(&mut self, trie: &Trie, bytes: &[u8], place: u64, at_end: bool) -> usize {
        let mut plain_end = if self.looks_through_hidden { 0 } else { bytes.len() };
        let mut at = 0;
        while at < bytes.len() {
            if plain_end <= at {
                plain_end = at + plain_length(&bytes[at..]);
            }
            if self.exact == ROOT && self.loose == ROOT {
                at += trie.skippable(&bytes[at..plain_end]);
            }
            let unit =
                if at < plain_end { Some((1, false)) } else { self.measure(trie, &bytes[at..], at_end) };
            let Some((length, is_hidden)) = unit else { break };
            for (&byte, place) in bytes[at..at + length].iter().zip(place + at as u64..) {
                self.step(trie, byte, place, is_hidden);
            }
            at += length;
        }
        at
    }

    /// The length of the unit that `rest` starts with, and whether it is hidden.
    fn measure(&self, trie: &Trie, rest: &[u8], at_end: bool) -> Option<(usize, bool)> {
        Some(match first_unit(rest, at_end)? {
            // A stray escape byte in a secret reads as a sequence with the secret's next byte.
            Unit::Escape(2..) if rest[1] != b'[' && trie.child(self.loose, rest[1]) != ROOT => (1, true),
            Unit::Escape(length) => (length, true),
            Unit::Char(c) => (c.len_utf8(), is_invisible(c)),
            Unit::Invalid => (1, false),
        })
    }

    fn step(&mut self, trie: &Trie, byte: u8, place: u64, is_hidden: bool) {
        let end = place + 1;
        let state = trie.step(self.exact, byte);
        let node = trie.node(state);
        if node.found > 0 {
            self.add(Span { start: end - u64::from(node.found), end, owner: node.owner });
        }
        self.exact = trie.unfinished(state);

        if self.places.front().is_some_and(|start| place - start > MAX_SPREAD) {
            self.loose = ROOT;
            self.places.clear();
        }
        let is_wrap = matches!(byte, b'\r' | b'\n') && trie.node(self.loose).wraps;
        if is_hidden || is_wrap {
            return;
        }
        let state = trie.step(self.loose, byte);
        let node = trie.node(state);
        self.places.push_back(place);
        if node.found > 0 {
            self.add(Span {
                start: self.places[self.places.len() - node.found as usize],
                end,
                owner: node.owner,
            });
        }
        self.loose = trie.unfinished(state);
        self.places.drain(..self.places.len() - trie.node(self.loose).depth as usize);
    }

    fn add(&mut self, mut span: Span) {
        while let Some(earlier) = self.spans.pop_back_if(|earlier| earlier.end > span.start) {
            if earlier.start < span.start {
                (span.start, span.owner) = (earlier.start, earlier.owner);
            }
        }
        self.spans.push_back(span);
    }
}

pub struct Redactor {
    secrets: Arc<Secrets>,
    search: Search,
    /// The stream from `base` on. It is written up to `written` and searched up to `searched`.
    buffer: Vec<u8>,
    base: u64,
    written: u64,
    searched: u64,
}

impl Redactor {
    pub fn new(secrets: Arc<Secrets>, looks_through_hidden: bool) -> Self {
        let search = Search { looks_through_hidden, ..Search::default() };
        Self { secrets, search, buffer: Vec::new(), base: 0, written: 0, searched: 0 }
    }

    pub fn has_any(&self) -> bool {
        self.secrets.trie.is_some()
    }

    /// Writes the stream up to `decided`, before which no further match can start.
    fn write(&mut self, decided: u64, output: &mut Vec<u8>, notes: &mut Notes) {
        let index = |place: u64| (place - self.base) as usize;
        while let Some(span) = self.search.spans.front().filter(|span| span.start < decided) {
            if span.start >= self.written {
                output.extend_from_slice(&self.buffer[index(self.written)..index(span.start)]);
                notes.redact(&self.secrets.names[span.owner as usize], output);
            }
            self.written = span.end.min(decided);
            if span.end > decided {
                break;
            }
            self.search.spans.pop_front();
        }
        output.extend_from_slice(&self.buffer[index(self.written)..index(decided)]);
        self.written = decided;
        // Moving the rest down only when that halves the buffer keeps tiny pushes linear.
        if index(decided) >= self.buffer.len() / 2 {
            self.buffer.drain(..index(decided));
            self.base = decided;
        }
    }
}

impl Stage for Redactor {
    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes) {
        let Some(trie) = &self.secrets.trie else { return output.extend_from_slice(input) };
        let search = &mut self.search;
        self.buffer.extend_from_slice(input);
        let fresh = &self.buffer[(self.searched - self.base) as usize..];
        self.searched += search.scan(trie, fresh, self.searched, next == Next::End) as u64;
        if next == Next::End {
            (search.exact, search.loose) = (ROOT, ROOT);
            search.places.clear();
        }
        let exact_start = self.searched - u64::from(trie.node(search.exact).depth);
        let decided = search.places.front().map_or(exact_start, |&loose_start| loose_start.min(exact_start));
        self.write(decided, output, notes);
    }

    fn is_holding(&self) -> bool {
        self.written < self.base + self.buffer.len() as u64
    }
}
