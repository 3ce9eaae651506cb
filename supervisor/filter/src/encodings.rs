//! The forms in which a stored secret turns up in output.

use crate::hidden::is_invisible;
use crate::trie::SHORTEST;

/// A shorter line of a multi-line secret is too likely to be ordinary text.
const LONG_LINE: usize = 16;

/// The secret as text: itself, with other line ends, escaped for a shell, a URL or JSON, and line by line.
pub fn text_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let mut forms = vec![value.to_vec(), replace(value, b'\n', b"\r\n")];
    // Inside single quotes, as `set -x` and the ledger's listings show an argument.
    forms.push(replace(value, b'\'', br"'\''"));
    // Listings spell out the bytes that are not UTF-8.
    let spell = |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    forms.push(value.utf8_chunks().map(spell).collect::<String>().into_bytes());
    // Encoders differ in the punctuation that they leave alone.
    for safe in ["-_.~", "-_.~/", "-_.~!*'()", "-_.*"] {
        forms.push(percent(value, safe, false, false));
        forms.push(percent(value, safe, false, true));
    }
    forms.push(percent(value, "-_.~", true, false));
    if let Ok(text) = str::from_utf8(value) {
        let minimal = json(text, |_| false);
        forms.push(replace(&minimal, b'/', b"\\/"));
        forms.push(minimal);
        forms.push(json(text, |c| c > '~'));
        forms.push(json(text, |c| "<>&".contains(c)));
        // The search that looks through invisible characters does not see the secret's own.
        forms.push(text.replace(is_invisible, "").into_bytes());
    }
    // PEM's first and last lines are the same for every key.
    let lines = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    forms.extend(lines.filter(|line| line.len() >= LONG_LINE && !line.starts_with(b"-----")).map(Vec::from));
    forms
}

/// The secret in base64 and hex, which tools wrap into lines.
pub fn wrappable_forms(value: &[u8]) -> Vec<Vec<u8>> {
    let hex: Vec<u8> = value.iter().flat_map(|&byte| hex_digits(byte)).collect();
    let mut forms = vec![hex.to_ascii_lowercase(), hex];
    for offset in 0..3 {
        let mut whole = base64(&[&[0; 2][..offset], value].concat());
        // The digits at either end also depend on the bytes around the secret.
        let core = whole[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_vec();
        // A line break is looked through only once a form's first digits have matched.
        let late_start = core.get(SHORTEST - 1..).filter(|rest| rest.len() >= 12).map(Vec::from);
        whole.resize(whole.len().next_multiple_of(4), b'=');
        for form in [Some(core), late_start, (offset == 0).then_some(whole)].into_iter().flatten() {
            forms.push(replace(&replace(&form, b'+', b"-"), b'/', b"_"));
            forms.push(form);
        }
    }
    forms
}

fn replace(bytes: &[u8], from: u8, to: &[u8]) -> Vec<u8> {
    bytes.split(|&byte| byte == from).collect::<Vec<_>>().join(to)
}

fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}

/// Without padding.
fn base64(bytes: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digit = |bit: usize| {
        let pair = u16::from_be_bytes([bytes[bit / 8], bytes.get(bit / 8 + 1).copied().unwrap_or(0)]);
        DIGITS[usize::from(pair >> (10 - bit % 8)) & 63]
    };
    (0..bytes.len() * 8).step_by(6).map(digit).collect()
}

fn percent(value: &[u8], safe: &str, lower_case: bool, plus_for_space: bool) -> Vec<u8> {
    let mut form = Vec::new();
    for &byte in value {
        if byte.is_ascii_alphanumeric() || safe.as_bytes().contains(&byte) {
            form.push(byte);
        } else if byte == b' ' && plus_for_space {
            form.push(b'+');
        } else {
            form.push(b'%');
            form.extend(
                hex_digits(byte).map(|digit| if lower_case { digit.to_ascii_lowercase() } else { digit }),
            );
        }
    }
    form
}

fn json(text: &str, also_escapes: fn(char) -> bool) -> Vec<u8> {
    let mut form = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => form.extend(c.escape_default()),
            '\x08' => form.push_str("\\b"),
            '\x0c' => form.push_str("\\f"),
            _ if c < ' ' || also_escapes(c) => {
                form.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
            _ => form.push(c),
        }
    }
    form.into_bytes()
}
