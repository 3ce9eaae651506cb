//! A word halfway through expansion, and its splitting into arguments.
//!
//! The word is held as one string in which a backslash marks each character that quoting has made
//! ordinary. Braces, tildes, blanks and pattern characters that are left unmarked keep their meaning.

use std::rc::Rc;

use crate::arg::{Arg, Feed, HOLE, Origin};
use crate::syntax::is_name;

/// After a backslash, stands for an empty pair of quotes.
const EMPTY: char = '\u{1}';

pub(super) struct Draft {
    pub encoded: String,
    pub certain: bool,
    /// Whether every unknown stretch is a number.
    pub only_numbers: bool,
    pub has_bare_dollar: bool,
    pub origin: Origin,
    pub feed: Option<Rc<Feed>>,
    /// Whether blanks and patterns have any effect here.
    splitting: bool,
    may_split: bool,
}

impl Draft {
    pub fn new(splitting: bool) -> Self {
        Self {
            encoded: String::new(),
            certain: true,
            only_numbers: true,
            has_bare_dollar: false,
            origin: Origin::Local,
            feed: None,
            splitting,
            may_split: false,
        }
    }

    /// Appends `text`, leaving only the special characters in `active` their meaning.
    fn push(&mut self, text: &str, active: &str) {
        for next in text.chars() {
            let is_special =
                matches!(next, '\\' | '*' | '?' | '[' | ']' | '{' | '}' | ',' | '~' | ' ' | '\t' | '\n');
            if is_special && !active.contains(next) {
                self.encoded.push('\\');
            }
            self.encoded.push(next);
        }
    }

    fn push_quoted(&mut self, text: &str) {
        self.encoded.extend(['\\', EMPTY]);
        self.push(text, "");
    }

    pub fn push_source(&mut self, text: &str, quoted: bool) {
        if quoted {
            return self.push_quoted(text);
        }
        self.has_bare_dollar |= text.contains('$');
        self.may_split |= self.splitting && text.contains(['*', '?', '[']);
        self.push(text, if self.splitting { "*?[]{},~" } else { "~" });
    }

    /// Takes on a value's doubts, without its text.
    pub fn absorb(&mut self, value: &Arg, quoted: bool) {
        self.certain &= value.certain;
        self.only_numbers &= value.literal().is_some() || value.numeric;
        self.may_split |= self.splitting && !quoted && !value.numeric && value.literal().is_none();
        self.origin = self.origin.max(value.origin);
    }

    pub fn push_value(&mut self, value: &Arg, quoted: bool) {
        self.absorb(value, quoted);
        let splits = self.splitting && !quoted;
        match &value.pattern {
            Some(pattern) => {
                // A matched name may hold blanks, and then splits into words that match nothing.
                self.certain &= !splits;
                self.encoded.extend(['\\', EMPTY]);
                self.push(pattern, "\\*?[]");
            }
            None if value.numeric && !value.certain => self.encoded.push(HOLE),
            None if splits => {
                // As part of a pattern, a backslash from a variable escapes what follows it.
                self.certain &= !value.text.contains('\\');
                self.may_split |= value.text.contains(['*', '?', '[']);
                self.push(&value.text, "*?[] \t\n");
            }
            None => self.push_quoted(&value.text),
        }
    }

    /// Appends guesses at `"$@"`.
    pub fn push_list(&mut self, values: &[Arg], quoted: bool) {
        self.absorb(&Arg::unknown(Origin::Local), false);
        if values.is_empty() {
            self.encoded.push(HOLE);
        }
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                self.push(" ", if self.splitting { " " } else { "" });
            }
            self.push_value(value, quoted);
        }
    }
}

/// Splits at unmarked blanks.
pub(super) fn split(encoded: &str) -> impl Iterator<Item = &str> {
    let mut is_marked = false;
    let is_blank = move |next: char| {
        let was_marked = is_marked;
        is_marked = !was_marked && next == '\\';
        !was_marked && matches!(next, ' ' | '\t' | '\n')
    };
    encoded.split(is_blank).filter(|field| !field.is_empty())
}

pub(super) fn decode(field: &str, draft: &Draft) -> Arg {
    let (mut text, mut pattern) = (String::with_capacity(field.len()), String::new());
    let (mut is_pattern, mut in_bracket) = (false, false);
    let mut chars = field.chars();
    while let Some(mut next) = chars.next() {
        if next == '\\' {
            next = chars.next().unwrap_or(EMPTY);
            if next == EMPTY {
                continue;
            }
            if matches!(next, '\\' | '*' | '?' | '[' | ']') {
                pattern.push('\\');
            }
        } else {
            in_bracket |= next == '[';
            is_pattern |= matches!(next, '*' | '?') || in_bracket && next == ']';
        }
        text.push(next);
        pattern.push(next);
    }
    // An assignment counts as numeric when its value is, which is what is left once it is split.
    let value =
        text.split_once('=').filter(|(name, _)| !draft.splitting && is_name(name)).map_or(&*text, |it| it.1);
    let numeric =
        draft.only_numbers && !value.is_empty() && value.chars().all(|c| c.is_ascii_digit() || c == HOLE);
    Arg {
        certain: draft.certain && !text.contains(HOLE),
        pattern: is_pattern.then_some(pattern),
        splits: draft.may_split && (is_pattern || !draft.certain),
        numeric,
        origin: draft.origin,
        feed: draft.feed.clone(),
        text,
    }
}
