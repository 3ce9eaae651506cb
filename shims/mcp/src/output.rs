//! A stream of any length and content, as text of a size that a model can read.

use std::fmt::Write;

use execgate_client::{Error, Result};
use execgate_protocol::Kept;

/// How much text a command's result shows of each stream.
pub const SHOWN: usize = 16 << 10;
/// How much text one range, or a file tool's result, shows.
pub const PAGE: usize = 32 << 10;
/// How much of a stream's start is kept, and as much of its end.
const KEPT_AT_EACH_END: usize = 2 << 20;
/// The length of `\xNN`, and of the longest character.
const WIDEST: usize = 4;

pub struct Output {
    kept: Kept,
    pub length: u64,
}

#[derive(Default)]
pub struct Excerpt {
    pub text: String,
    /// The bytes that `text` stands for, in a range; those that it leaves out, in a summary.
    pub bytes: std::ops::Range<u64>,
    pub has_escapes: bool,
}

/// Bytes that were kept, and where in the stream they start.
type Part<'a> = (u64, &'a [u8]);

impl Default for Output {
    fn default() -> Self {
        Self { kept: Kept::new(2 * KEPT_AT_EACH_END as u64), length: 0 }
    }
}

impl Output {
    pub fn push(&mut self, bytes: &[u8]) {
        self.kept.push(bytes);
        self.length += bytes.len() as u64;
    }

    /// How much memory it holds.
    pub fn size(&self) -> usize {
        (self.length - self.kept.dropped()) as usize
    }

    /// The start and the end, which are the same part while nothing has been dropped.
    fn parts<'a>(&self, bytes: &'a [u8], is_complete: bool) -> [Part<'a>; 2] {
        let so_far = |bytes| if is_complete { bytes } else { without_cut_end(bytes) };
        if self.kept.dropped() == 0 {
            return [(0, so_far(bytes)); 2];
        }
        let tail = &bytes[bytes.len() - KEPT_AT_EACH_END..];
        let tail = &tail[tail.iter().take(WIDEST - 1).take_while(|byte| is_continuation(**byte)).count()..];
        [(0, without_cut_end(&bytes[..KEPT_AT_EACH_END])), (self.length - tail.len() as u64, so_far(tail))]
    }

    /// All of it if that fits in `room`, or else its start and end around a line that marks the gap.
    pub fn summary(&self, room: usize, is_complete: bool) -> Excerpt {
        let bytes = self.kept.to_bytes();
        let [(_, head), (tail_at, tail)] = self.parts(&bytes, is_complete);
        let whole = spell(head, room);
        if whole.bytes.end == head.len() as u64 {
            return Excerpt { bytes: 0..0, ..whole };
        }
        let first = spell(head, room / 2);
        let mut start = tail.len().saturating_sub(room / 2);
        let last = loop {
            start = character_around(tail, start).map_or(start, |character| character.end);
            let last = spell(&tail[start..], room / 2);
            match tail.len() - start - last.bytes.end as usize {
                0 => break last,
                left => start += left.div_ceil(WIDEST),
            }
        };
        let gap = first.bytes.end..tail_at + start as u64;
        let mark = format!("[{} bytes dropped, from offset {}]", gap.end - gap.start, gap.start);
        Excerpt {
            text: format!("{}\n{mark}\n{}", first.text, last.text),
            bytes: gap,
            has_escapes: first.has_escapes || last.has_escapes,
        }
    }

    /// At most a page, from the start of the character at `offset`.
    pub fn range(&self, offset: u64, length: usize, is_complete: bool) -> Result<Excerpt> {
        let bytes = self.kept.to_bytes();
        let [(_, head), (tail_at, tail)] = self.parts(&bytes, is_complete);
        if offset > self.length {
            return Err(Error(format!(
                "offset {offset} is past the end: the stream has {} bytes",
                self.length
            )));
        }
        if (head.len() as u64..tail_at).contains(&offset) {
            return Err(Error(format!(
                "only a stream's first and last {} MiB are kept: here, up to offset {} and from offset \
                 {tail_at}. Send longer output to a file",
                KEPT_AT_EACH_END >> 20,
                head.len()
            )));
        }
        let (part_at, part) = if offset < tail_at { (0, head) } else { (tail_at, tail) };
        let start = ((offset - part_at) as usize).min(part.len());
        let start = character_around(part, start).map_or(start, |character| character.start);
        let end = start.saturating_add(length).min(part.len());
        let end = character_around(part, end).map_or(end, |character| character.end);
        let (page, at) = (spell(&part[start..end], PAGE), part_at + start as u64);
        Ok(Excerpt { bytes: at..at + page.bytes.end, ..page })
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

fn without_cut_end(bytes: &[u8]) -> &[u8] {
    let is_cut = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    &bytes[..(bytes.len().saturating_sub(WIDEST - 1)..bytes.len()).find(is_cut).unwrap_or(bytes.len())]
}

/// The character that a cut at `at` would split.
fn character_around(bytes: &[u8], at: usize) -> Option<std::ops::Range<usize>> {
    (at.saturating_sub(WIDEST - 1)..at).find_map(|start| {
        let window = &bytes[start..bytes.len().min(start + WIDEST)];
        let end = start + window.utf8_chunks().next()?.valid().chars().next()?.len_utf8();
        (end > at).then_some(start..end)
    })
}

/// As much of the start of `bytes` as fits in `room`, with `\xNN` for each byte that is not text.
fn spell(bytes: &[u8], room: usize) -> Excerpt {
    let is_text = |c: char| !c.is_ascii_control() || matches!(c, '\n' | '\r' | '\t');
    let units = bytes[..bytes.len().min(room + WIDEST)].utf8_chunks().flat_map(|chunk| {
        let characters = chunk.valid().chars().map(move |c| if is_text(c) { Ok(c) } else { Err(c as u8) });
        characters.chain(chunk.invalid().iter().copied().map(Err))
    });
    let mut excerpt = Excerpt::default();
    for unit in units {
        if excerpt.text.len() + unit.map_or(WIDEST, char::len_utf8) > room {
            break;
        }
        match unit {
            Ok(character) => excerpt.text.push(character),
            Err(byte) => write!(excerpt.text, "\\x{byte:02x}").expect("a string takes any text"),
        }
        excerpt.has_escapes |= unit.is_err();
        excerpt.bytes.end += unit.map_or(1, char::len_utf8) as u64;
    }
    excerpt
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn output_of(bytes: &[u8]) -> Output {
        let mut output = Output::default();
        output.push(bytes);
        output
    }

    fn spelled(bytes: &[u8]) -> String {
        spell(bytes, bytes.len() * WIDEST).text
    }

    fn streams() -> impl Strategy<Value = Vec<u8>> {
        let character = any::<char>().prop_map(|c| c.to_string().into_bytes());
        let piece = prop_oneof![4 => character, 1 => any::<u8>().prop_map(|byte| vec![byte])];
        prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_summary_and_its_gap_make_up_the_stream(bytes in streams(), room in 8..120_usize) {
            let summary = output_of(&bytes).summary(room, true);
            let (start, end) = (summary.bytes.start as usize, summary.bytes.end as usize);
            let mark = format!("\n[{} bytes dropped, from offset {start}]\n", end - start);
            prop_assert!(summary.text.replace(&mark, "").len() <= room);
            prop_assert_eq!(summary.text.replace(&mark, &spelled(&bytes[start..end])), spelled(&bytes));
        }

        #[test]
        fn ranges_in_a_row_make_up_the_stream(bytes in streams(), length in 1..9_usize) {
            let (output, mut text, mut offset) = (output_of(&bytes), String::new(), 0);
            while offset < output.length {
                let page = output.range(offset, length, true).unwrap();
                prop_assert!(page.bytes.start == offset && page.bytes.end > offset);
                (text, offset) = (text + &page.text, page.bytes.end);
            }
            prop_assert_eq!(text, spelled(&bytes));
        }
    }

    #[test]
    fn no_character_is_split_by_the_cap_or_by_output_still_to_come() {
        let output = output_of("€".repeat(KEPT_AT_EACH_END).as_bytes());
        let end = output.range(KEPT_AT_EACH_END as u64 - 4, 100, true).unwrap();
        assert_eq!(end.text, "€");
        assert!(output.range(end.bytes.end, 100, true).is_err());
        assert_eq!(output.range(output.length - KEPT_AT_EACH_END as u64 + 2, 3, true).unwrap().text, "€");
        assert_eq!(output_of(b"a\xe2\x82").summary(SHOWN, false).text, "a");
        assert_eq!(output_of(b"a\xe2\x82").summary(SHOWN, true).text, r"a\xe2\x82");
    }
}
