//! Makes text that a model wrote safe to show. Every surface goes through here.

use std::fmt::Write;

use serde::Serialize;
use unicode_general_category::{GeneralCategory, get_general_category};

/// Whether `c` could move the cursor, reorder its neighbours or pass unseen.
fn is_deceptive(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    // Letters and marks that draw nothing.
    let blank = matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    use GeneralCategory::{
        Control, Format, LineSeparator, ParagraphSeparator, PrivateUse, SpaceSeparator, Unassigned,
    };
    blank
        || matches!(
            get_general_category(c),
            Control | Format | LineSeparator | ParagraphSeparator | SpaceSeparator | PrivateUse | Unassigned
        )
}

/// `text` on one line, with every deceptive character spelled out.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !is_deceptive(c) => shown.push(c),
            _ if c.is_ascii() => shown.extend((c as u8).escape_ascii().map(char::from)),
            _ => shown.extend(c.escape_unicode()),
        }
    }
    shown
}

/// The first `length` characters of `text`, with `…` for any more. It still needs escaping.
pub fn start_of(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

/// JSON that parses to exactly `value` and is safe on a terminal.
pub fn json(value: &impl Serialize) -> String {
    let plain = serde_json::to_string(value).expect("protocol values are plain data");
    let mut safe = String::with_capacity(plain.len());
    for c in plain.chars() {
        if !is_deceptive(c) {
            safe.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(safe, "\\u{unit:04x}");
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deceptive_characters_are_spelled_out_and_others_are_not() {
        assert_eq!(line("a\x1b[2K\r\n\x7f"), r"a\x1b[2K\r\n\x7f");
        for c in "\u{9b}\u{a0}\u{ad}\u{61c}\u{200b}\u{200d}\u{2028}\u{202e}\u{2066}\u{2060}\u{3164}\u{feff}\u{e0041}".chars() {
            assert_eq!(line(&c.to_string()), c.escape_unicode().to_string());
        }
        let ordinary = "café e\u{301} नमस्ते 日本語 🙂 'a' \"b\" \\n";
        assert_eq!(line(ordinary), ordinary);
    }

    #[test]
    fn json_round_trips_every_character() {
        let text: String = ('\0'..=char::MAX).step_by(7).collect();
        let written = json(&text);
        assert!(!written.chars().any(is_deceptive));
        assert!(serde_json::from_str::<String>(&written).unwrap() == text);
    }
}
