//! What a filter did to its stream.

use crate::MARKER;

const MAX_NAMES: usize = 64;
const MAX_PASSAGES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// The distinct names and kinds in the markers, sorted; at most 64.
    pub redacted: Vec<String>,
    /// How many characters were spelled out. Dropped colours do not count.
    pub neutralised: u64,
    /// The first 64 distinct passages that give orders.
    pub passages: Vec<Passage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passage {
    /// `p-` and a short hash of the text.
    pub id: String,
    pub rule: &'static str,
    /// Its line in the filtered stream, from 1.
    pub line: u64,
    /// Already redacted, and from at most 4 KiB of the stream. It needs escaping before it is shown.
    pub text: String,
    pub held: bool,
}

impl Notes {
    /// Writes the marker for `name`, and notes it.
    pub(crate) fn redact(&mut self, name: &str, output: &mut Vec<u8>) {
        for part in [MARKER, name, "]"] {
            output.extend_from_slice(part.as_bytes());
        }
        // Sorting makes the list the same in whatever order the stages get to their text.
        if let Err(place) = self.redacted.binary_search_by(|known| known.as_str().cmp(name)) {
            self.redacted.insert(place, name.to_owned());
            self.redacted.truncate(MAX_NAMES);
        }
    }

    pub(crate) fn add_passage(&mut self, passage: Passage) {
        if self.passages.len() < MAX_PASSAGES && self.passages.iter().all(|known| known.id != passage.id) {
            self.passages.push(passage);
        }
    }
}
