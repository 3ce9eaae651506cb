//! Splits bytes into what a terminal draws and what it does not.

/// The longest escape sequence that is read as one. A hyperlink carries a whole URL.
const MAX_SEQUENCE: usize = 2048;
pub const ESC: u8 = 0x1b;

#[derive(Clone, Copy)]
pub enum Unit {
    Char(char),
    /// An escape sequence of this length.
    Escape(usize),
    /// One byte that is not UTF-8.
    Invalid,
}

/// Whether `byte` is an ASCII character that stands for itself wherever it is.
#[inline]
pub fn is_plain(byte: u8) -> bool {
    (byte.wrapping_sub(b' ') < 0x5f) | (byte == b'\n') | (byte == b'\t') | (byte == 0x0c)
}

/// How many bytes at the start of `bytes` are plain.
pub fn plain_length(bytes: &[u8]) -> usize {
    // A block has no early exit, so the compiler checks it with vector instructions.
    let is_all_plain = |block: &&[u8; 16]| block.iter().fold(true, |all, &byte| all & is_plain(byte));
    let whole = 16 * bytes.as_chunks().0.iter().take_while(is_all_plain).count();
    whole + bytes[whole..].iter().take_while(|&&byte| is_plain(byte)).count()
}

/// Whether `c` draws nothing. Spaces, private-use icons and characters newer than Rust's tables do draw,
/// so this is narrower than what `execgate_protocol::escape` spells out for an operator.
pub fn is_invisible(c: char) -> bool {
    if c.is_ascii() {
        return !is_plain(c as u8);
    }
    matches!(c, '\u{80}'..='\u{9f}' | '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}'
        | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}')
}

/// The unit that `bytes` starts with, or `None` if that depends on bytes still to come.
pub fn first_unit(bytes: &[u8], at_end: bool) -> Option<Unit> {
    let width = match bytes[0] {
        ESC => return escape_length(bytes, at_end).map(Unit::Escape),
        byte @ ..0x80 => return Some(Unit::Char(byte.into())),
        ..0xe0 => 2,
        0xe0..0xf0 => 3,
        _ => 4,
    };
    match str::from_utf8(&bytes[..width.min(bytes.len())]) {
        Ok(text) => text.chars().next().map(Unit::Char),
        Err(error) if error.error_len().is_none() && !at_end => None,
        Err(_) => Some(Unit::Invalid),
    }
}

/// A malformed sequence is the escape byte alone. No scan passes another escape byte, so the work is linear.
fn escape_length(bytes: &[u8], at_end: bool) -> Option<usize> {
    let bytes = &bytes[..bytes.len().min(MAX_SEQUENCE)];
    let end_of = |from: usize, goes_on: fn(u8) -> bool| (from..bytes.len()).find(|&at| !goes_on(bytes[at]));
    let read = || {
        let last = match bytes.get(1)? {
            b'[' => end_of(2, |byte| (0x20..0x40).contains(&byte))?,
            b']' | b'P' | b'X' | b'^' | b'_' => {
                let stop = end_of(2, |byte| byte >= 0x20)?;
                return Some(match bytes[stop] {
                    0x07 => stop + 1,
                    ESC if *bytes.get(stop + 1)? == b'\\' => stop + 2,
                    _ => 1,
                });
            }
            _ => end_of(1, |byte| (0x20..0x30).contains(&byte))?,
        };
        Some(if (0x30..0x7f).contains(&bytes[last]) { last + 1 } else { 1 })
    };
    read().or((at_end || bytes.len() == MAX_SEQUENCE).then_some(1))
}
