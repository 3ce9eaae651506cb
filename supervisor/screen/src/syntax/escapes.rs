//! The backslash escapes of `$'...'`, `printf` and `echo -e`.

use std::iter::Peekable;
use std::str::Chars;

use crate::arg::HOLE;

/// Decodes `text` up to the first escaped NUL. A byte that is not text on its own becomes a hole.
pub(crate) fn decode_escapes(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        if next != '\\' {
            decoded.push(next);
            continue;
        }
        match escape(&mut chars) {
            Some(0) => break,
            Some(code) => decoded.push(char::from_u32(code).filter(char::is_ascii).unwrap_or(HOLE)),
            None => decoded.push('\\'),
        }
    }
    decoded
}

fn escape(chars: &mut Peekable<Chars>) -> Option<u32> {
    let letter = *chars.peek()?;
    if letter.is_digit(8) {
        return number(chars, 8, 3).map(|code| code & 0xff);
    }
    let mut ahead = chars.clone();
    ahead.next();
    let code = match letter {
        'a' => 7,
        'b' => 8,
        't' => 9,
        'n' => 10,
        'v' => 11,
        'f' => 12,
        'r' => 13,
        'e' | 'E' => 27,
        '\\' | '\'' | '"' | '?' => letter.into(),
        'c' => u32::from(ahead.next()?) & 0x1f,
        'x' if ahead.next_if_eq(&'{').is_some() => {
            let code = number(&mut ahead, 16, usize::MAX).unwrap_or(0);
            ahead.next_if_eq(&'}');
            code & 0xff
        }
        'x' => number(&mut ahead, 16, 2)?,
        'u' => number(&mut ahead, 16, 4)?,
        'U' => number(&mut ahead, 16, 8)?,
        _ => return None,
    };
    *chars = ahead;
    Some(code)
}

fn number(chars: &mut Peekable<Chars>, radix: u32, most: usize) -> Option<u32> {
    std::iter::from_fn(|| chars.next_if(|digit| digit.is_digit(radix))?.to_digit(radix))
        .take(most)
        .reduce(|value, digit| value.wrapping_mul(radix).wrapping_add(digit))
}
