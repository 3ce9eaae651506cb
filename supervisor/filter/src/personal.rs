//! Redacts email addresses, phone numbers and card numbers.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{Next, Notes, Stage};

/// A longer word is judged in pieces.
const MAX_WORD: usize = 1024;

static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
          [\w.%+-]+ @ (?: [A-Za-z0-9-]+ \. )+ [A-Za-z]{2,}
        | \+ [1-9] \d{0,2} [\ .-]? (?: \( \d{1,4} \) [\ .-]? )? \d+ (?: [\ .-] \d{2,} ){0,5}
        | (?: \b 1 [\ -] )? (?: \( [2-9]\d\d \) \ ? | \b [2-9]\d\d - ) \d{3} - \d{4} \b
        | \b [2-9]\d\d \. \d{3} \. \d{4} \b
        | \b [2-6]\d{3} (?: \d{10,15} | (?: [\ -] \d{4} ){3} | [\ -] \d{6} [\ -] \d{4,5} ) \b";
    Regex::new(pattern).expect("the pattern is valid")
});

pub fn warm_up() {
    LazyLock::force(&CANDIDATE);
}

/// Works word by word, where a space after a number does not end the word.
#[derive(Default)]
pub struct Redactor {
    word: Vec<u8>,
}

impl Stage for Redactor {
    fn feed(&mut self, input: &[u8], next: Next, output: &mut Vec<u8>, notes: &mut Notes) {
        for &byte in input {
            let goes_on = match byte {
                b' ' => matches!(self.word.last(), Some(b'0'..=b'9' | b')')),
                b'.' | b'_' | b'%' | b'+' | b'-' | b'@' | b'(' | b')' => true,
                _ => byte.is_ascii_alphanumeric(),
            };
            self.word.push(byte);
            if !goes_on || self.word.len() == MAX_WORD {
                self.write_word(output, notes);
            }
        }
        if next == Next::End {
            self.write_word(output, notes);
        }
    }

    fn is_holding(&self) -> bool {
        !self.word.is_empty()
    }
}

impl Redactor {
    fn write_word(&mut self, output: &mut Vec<u8>, notes: &mut Notes) {
        let word = &self.word;
        let mut written = 0;
        if word.len() >= 6
            && (word.contains(&b'@') || word.iter().filter(|c| c.is_ascii_digit()).count() >= 9)
        {
            for found in CANDIDATE.find_iter(word) {
                if let Some(kind) = kind_of(&word[..found.start()], found.as_bytes(), &word[found.end()..]) {
                    output.extend_from_slice(&word[written..found.start()]);
                    notes.redact(kind, output);
                    written = found.end();
                }
            }
        }
        output.extend_from_slice(&word[written..]);
        self.word.clear();
    }
}

fn kind_of(before: &[u8], text: &[u8], after: &[u8]) -> Option<&'static str> {
    if text.contains(&b'@') {
        let files = [".png", ".jpg", ".svg", ".webp", ".service", ".socket", ".timer"];
        let is_file = files.iter().any(|ending| text.ends_with(ending.as_bytes()));
        return (!is_file && !text.starts_with(b"git@")).then_some("email");
    }
    // A number that is joined to more is part of a version, a hash, a time or a fraction.
    let is_joined = matches!(before, [.., c, b'.' | b'-'] | [.., c] if c.is_ascii_alphanumeric())
        || matches!(after, [b'.' | b'-', c, ..] | [c, ..] if c.is_ascii_alphanumeric());
    if is_joined {
        return None;
    }
    let digits: Vec<u8> = text.iter().copied().filter(u8::is_ascii_digit).collect();
    if text[0] != b'+' {
        return if digits.len() <= 11 { Some("phone") } else { is_card(&digits).then_some("card") };
    }
    // A diff puts a plus before dates, addresses, fractions and Unix times.
    let is_date = matches!(text, [_, _, _, _, _, b'-', _, _, b'-', ..]);
    let least = if text.len() == digits.len() + 1 { 11 } else { 9 };
    let is_dotted =
        text.contains(&b'.') && !matches!(text, [_, b'1', b'.', _, _, _, b'.', _, _, _, b'.', _, _, _, _]);
    (!is_date && !is_dotted && (least..=15).contains(&digits.len())).then_some("phone")
}

fn is_card(digits: &[u8]) -> bool {
    let is_issued = matches!(
        (digits, digits.len()),
        ([b'4', ..] | [b'6', b'0' | b'2' | b'4' | b'5', ..], 16 | 19)
            | ([b'5', b'1'..=b'5', ..] | [b'2', b'2'..=b'7', ..] | [b'3', b'5', ..], 16)
            | ([b'3', b'4' | b'7', ..], 15)
            | ([b'3', b'0' | b'6' | b'8', ..], 14)
    );
    let luhn = |(place, digit): (usize, &u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    is_issued && digits.iter().rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
}
