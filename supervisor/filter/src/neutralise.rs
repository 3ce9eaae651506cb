//! Drops colours, and spells out whatever else would act on a terminal or pass unseen.

use execgate_protocol::escape;

use crate::hidden::{Unit, first_unit, is_invisible, plain_length};
use crate::{Next, Notes, Stage};

const BLACK_FLAG: char = '\u{1f3f4}';
/// After a black flag, these make the flags of England, Scotland and Wales: the one ordinary use of tags.
const FLAG_TAGS: [&str; 3] = [
    "\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

#[derive(Default)]
pub struct Neutraliser {
    held: Vec<u8>,
    /// `None` at the start of the stream.
    previous: Option<char>,
}

impl Stage for Neutraliser {
    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes) {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(input);
        let mut done = 0;
        while done < text.len() {
            let Some(length) = self.step(&text[done..], next == Next::End, output, notes) else { break };
            done += length;
        }
        text.drain(..done);
        self.held = text;
    }

    fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }
}

impl Neutraliser {
    /// Writes the start of `rest` and returns its length, or `None` to wait for more.
    fn step(&mut self, rest: &[u8], at_end: bool, output: &mut Vec<u8>, notes: &mut Notes) -> Option<usize> {
        let plain = plain_length(rest);
        let (c, kept) = match plain {
            1.. => (rest[plain - 1].into(), plain),
            0 => match first_unit(rest, at_end)? {
                Unit::Escape(length) if is_colour(&rest[..length]) => return Some(length),
                Unit::Escape(_) => ('\x1b', 0),
                Unit::Invalid => (char::REPLACEMENT_CHARACTER, 1),
                Unit::Char(c) if !is_invisible(c) => (c, c.len_utf8()),
                Unit::Char(c) => (c, self.ordinary_length(c, rest, at_end)?),
            },
        };
        self.previous = Some(c);
        if kept > 0 {
            output.extend_from_slice(&rest[..kept]);
            return Some(kept);
        }
        notes.neutralised += 1;
        output.extend_from_slice(escape::line(c.encode_utf8(&mut [0; 4])).as_bytes());
        Some(c.len_utf8())
    }

    /// How many bytes from the invisible `c` on are ordinary text, which may be none.
    fn ordinary_length(&self, c: char, rest: &[u8], at_end: bool) -> Option<usize> {
        let previous = self.previous.unwrap_or('\n');
        // One invisible character may shape a visible one. A run of them can carry a message.
        let is_base = !previous.is_ascii() && !is_invisible(previous);
        let is_ordinary = match c {
            '\r' => return length_of_any(rest, &["\r\n", "\r\r\n"], at_end),
            '\u{e0067}' if previous == BLACK_FLAG => return length_of_any(rest, &FLAG_TAGS, at_end),
            '\u{feff}' => self.previous.is_none(),
            '\u{fe0e}' | '\u{fe0f}' if matches!(previous, '0'..='9' | '#' | '*') => true,
            '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}' => is_base,
            '\u{180b}'..='\u{180f}' => is_base && matches!(previous, '\u{1800}'..='\u{18af}'),
            // Latin, Greek, Cyrillic and Armenian come before Hebrew, and need no joiners.
            '\u{200c}' | '\u{200d}' => (is_base && previous >= '\u{590}') || previous == '\u{fe0f}',
            // Thai, Lao, Myanmar and Khmer mark the end of a word with it.
            '\u{200b}' => {
                is_base
                    && matches!(previous, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}')
            }
            _ => false,
        };
        Some(if is_ordinary { c.len_utf8() } else { 0 })
    }
}

/// The length of the choice that `rest` starts with, 0 for none, or `None` if it is too early to say.
fn length_of_any(rest: &[u8], choices: &[&str], at_end: bool) -> Option<usize> {
    match choices.iter().find(|choice| rest.starts_with(choice.as_bytes())) {
        Some(choice) => Some(choice.len()),
        None if !at_end && choices.iter().any(|choice| choice.as_bytes().starts_with(rest)) => None,
        None => Some(0),
    }
}

fn is_colour(sequence: &[u8]) -> bool {
    match &sequence[1..] {
        [b'[', numbers @ .., b'm'] => numbers.iter().all(|byte| matches!(byte, b'0'..=b';')),
        // grep and gcc follow each colour with the first, and `tput sgr0` writes the last.
        b"[K" | b"[0K" | b"(B" => true,
        _ => false,
    }
}
