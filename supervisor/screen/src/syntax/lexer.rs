//! The cursor over the source, and the count of nesting.

use std::rc::Rc;

use super::{Error, Result};
use crate::MAX_DEPTH;

pub(crate) struct Lexer {
    pub(super) source: Rc<str>,
    pub(super) at: usize,
    pub(super) depth: usize,
    /// Set when a here-document runs to the end of the source. Bash warns, and runs the command.
    pub unterminated_heredoc: bool,
}

impl Lexer {
    /// Starts on `source`, which is already `depth` levels deep.
    pub fn new(source: &str, depth: usize) -> Self {
        Self { source: source.into(), at: 0, depth, unterminated_heredoc: false }
    }

    pub fn offset(&self) -> usize {
        self.at
    }

    pub(super) fn rest(&self) -> &str {
        &self.source[self.at..]
    }

    /// The next byte. Bash drops a backslash and newline even inside an operator or a name.
    pub(super) fn peek(&mut self) -> Option<u8> {
        let bytes = self.source.as_bytes();
        while bytes[self.at..].starts_with(b"\\\n") {
            self.at += 2;
        }
        bytes.get(self.at).copied()
    }

    pub(super) fn eat(&mut self, expected: &str) -> bool {
        self.peek();
        let start = self.at;
        for byte in expected.bytes() {
            if self.peek() != Some(byte) {
                self.at = start;
                return false;
            }
            self.at += 1;
        }
        true
    }

    pub(super) fn sees(&mut self, expected: &str) -> bool {
        self.peek();
        let start = self.at;
        let seen = self.eat(expected);
        self.at = start;
        seen
    }

    /// Takes the next character as it stands.
    pub(super) fn take(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }

    pub(super) fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t')) {
            self.at += 1;
        }
    }

    pub(super) fn skip_blanks_and_comment(&mut self) {
        self.skip_blanks();
        if self.peek() == Some(b'#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    pub(super) fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Error::TooDeep) } else { Ok(()) }
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        self.descend()?;
        let result = read(self);
        self.depth = depth;
        result
    }

    /// Reads text that was lifted out of the source, one level further in.
    pub(super) fn within<T>(&self, text: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::new(text, self.depth).nested(read)
    }
}
