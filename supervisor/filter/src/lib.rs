//! Filters a stream of output: redacts secrets, neutralises escapes and flags orders to the assistant.
//!
//! Each stage holds a bounded number of bytes, and its result does not depend on how the stream is cut.

#![forbid(unsafe_code)]

mod encodings;
mod hidden;
mod key_shapes;
mod key_table;
mod keys;
mod neutralise;
mod notes;
mod order_table;
mod orders;
mod personal;
mod secrets;
mod trie;

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use notes::{Notes, Passage};
pub use secrets::Secrets;

/// A redaction reads `[redacted:NAME]` or `[redacted:github-token]`.
pub const MARKER: &str = "[redacted:";
/// A held passage reads `[held in quarantine as ID]`.
pub const HELD_MARKER: &str = "[held in quarantine as ";

/// The most that goes through the stages at once, so their buffers stay small and in cache.
const BLOCK: usize = 32 * 1024;

/// What to do besides redacting the stored secrets. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Redact recognisable keys and tokens.
    pub keys: bool,
    /// Redact email addresses, phone numbers and card numbers.
    pub personal: bool,
    /// Drop colours, and spell out other escapes and invisible characters.
    pub neutralise: bool,
    pub orders: Orders,
}

/// What happens to a passage that gives the assistant orders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orders {
    #[default]
    Ignore,
    Flag,
    Hold,
}

/// What follows the bytes that a stage is given.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    More,
    Pause,
    End,
}

trait Stage {
    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes);
    fn is_holding(&self) -> bool;
}

/// The filter for one stream.
pub struct Filter {
    settings: Settings,
    secrets: secrets::Redactor,
    neutraliser: neutralise::Neutraliser,
    keys: keys::Redactor,
    personal: personal::Redactor,
    orders: orders::Watcher,
    notes: Notes,
}

impl Filter {
    /// Allocates nothing.
    pub fn new(secrets: Arc<Secrets>, settings: Settings) -> Self {
        Self {
            settings,
            secrets: secrets::Redactor::new(secrets, settings.neutralise),
            neutraliser: Default::default(),
            keys: Default::default(),
            personal: Default::default(),
            orders: orders::Watcher::new(settings.orders == Orders::Hold),
            notes: Notes::default(),
        }
    }

    /// Passages with these ids are only flagged under [`Orders::Hold`].
    pub fn with_released(mut self, released: Arc<HashSet<String>>) -> Self {
        self.orders.released = Some(released);
        self
    }

    /// Appends to `output` as much of the stream as is decided.
    pub fn push(&mut self, input: &[u8], output: &mut Vec<u8>) {
        for block in input.chunks(BLOCK) {
            self.feed(block, Next::More, output);
        }
    }

    /// The command has paused: releases what is safe to, but never the start of a secret or key.
    /// The filter may still be holding afterwards, and a second call releases no more.
    pub fn idle(&mut self, output: &mut Vec<u8>) {
        self.feed(&[], Next::Pause, output);
    }

    /// The stream has ended: releases everything and completes the notes.
    pub fn finish(&mut self, output: &mut Vec<u8>) {
        self.feed(&[], Next::End, output);
    }

    pub fn is_holding(&self) -> bool {
        let stages: [&dyn Stage; 5] =
            [&self.secrets, &self.neutraliser, &self.keys, &self.personal, &self.orders];
        stages.iter().any(|stage| stage.is_holding())
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>) {
        // Secrets come first, while their bytes are intact. Keys follow the neutraliser, which takes
        // colours out of them. Orders come last, so a noted passage is already redacted.
        let stages: [(bool, &mut dyn Stage); 5] = [
            (self.secrets.has_any(), &mut self.secrets),
            (self.settings.neutralise, &mut self.neutraliser),
            (self.settings.keys, &mut self.keys),
            (self.settings.personal, &mut self.personal),
            (self.settings.orders != Orders::Ignore, &mut self.orders),
        ];
        let mut text: Option<Vec<u8>> = None;
        for (_, stage) in stages.into_iter().filter(|(is_on, _)| *is_on) {
            let mut filtered = Vec::with_capacity(input.len());
            stage.feed(text.as_deref().unwrap_or(input), next, &mut filtered, &mut self.notes);
            text = Some(filtered);
        }
        output.extend_from_slice(text.as_deref().unwrap_or(input));
    }
}

/// Filters a whole text.
pub fn filter_all(secrets: &Arc<Secrets>, settings: Settings, input: &[u8]) -> Vec<u8> {
    let mut filter = Filter::new(secrets.clone(), settings);
    let mut output = Vec::with_capacity(input.len());
    filter.push(input, &mut output);
    filter.finish(&mut output);
    output
}

/// Builds the tables, which the first stream would otherwise wait for.
pub fn warm_up() {
    keys::warm_up();
    personal::warm_up();
    orders::warm_up();
}
