//! Words: quoting, and the substitutions that start inside them.

use std::rc::Rc;

use super::{Error, Lexer, Piece, Result, Word, bare, decode_escapes, is_assignment, is_name};
use crate::MAX_DEPTH;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// Where an assignment may stand, so that `name[` opens a subscript.
    Command,
    Argument,
    /// Inside `name=(...)`.
    Element,
    /// To the right of `=~`.
    Regex,
}

pub(super) fn push_text(word: &mut Word, more: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(Piece::Text { text, quoted }) if *quoted == is_quoted => text.push_str(more),
        _ => word.push(Piece::Text { text: more.into(), quoted: is_quoted }),
    }
}

fn ends_bare_with(word: &Word, ends: &[char]) -> bool {
    matches!(word.last(), Some(Piece::Text { text, quoted: false }) if text.ends_with(ends))
}

impl Lexer {
    /// Reads one word, which is empty if an operator or a blank comes first.
    pub(super) fn word(&mut self, position: Position) -> Result<Word> {
        let mut word = Word::new();
        let mut may_subscript = true;
        while let Some(byte) = self.peek() {
            match byte {
                b'(' => {
                    if !self.parenthesis_in_word(&mut word, position)? {
                        break;
                    }
                }
                b'|' if position == Position::Regex => self.plain_text(&mut word, false),
                b'<' | b'>' if self.sees_process() => self.process(&mut word)?,
                b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b')' | b'<' | b'>' => break,
                b'[' if std::mem::take(&mut may_subscript)
                    && (position == Position::Command && bare(&word).is_some_and(is_name)
                        || position == Position::Element && word.is_empty()) =>
                {
                    self.at += 1;
                    word.push(Piece::Subscript(self.enclosed(Some(b'['), b']', false)?));
                }
                _ => self.unquoted_piece(byte, &mut word)?,
            }
        }
        Ok(word)
    }

    /// Reads an array or a pattern group. Returns false if the parenthesis is an operator.
    fn parenthesis_in_word(&mut self, word: &mut Word, position: Position) -> Result<bool> {
        if position != Position::Regex
            && word.len() <= 3
            && ends_bare_with(word, &['='])
            && is_assignment(word)
        {
            self.at += 1;
            word.push(Piece::Array(self.nested(Self::elements)?));
            return Ok(true);
        }
        let negates_subshell = position == Position::Command && bare(word) == Some("!");
        let extends =
            ends_bare_with(word, &['?', '*', '+', '@', '!']) && !negates_subshell && !self.sees("()");
        if extends || position == Position::Regex {
            self.at += 1;
            word.push(Piece::Group(self.enclosed(Some(b'('), b')', false)?));
            return Ok(true);
        }
        Ok(false)
    }

    fn elements(&mut self) -> Result<Vec<Word>> {
        let mut elements = Vec::new();
        loop {
            self.skip_blanks_and_comment();
            if self.eat(")") {
                return Ok(elements);
            }
            if !self.eat("\n") {
                let element = self.word(Position::Element)?;
                if element.is_empty() {
                    return Err(Error::Syntax("an array is not closed"));
                }
                elements.push(element);
            }
        }
    }

    fn unquoted_piece(&mut self, byte: u8, word: &mut Word) -> Result<()> {
        match byte {
            b'\\' => {
                self.at += 1;
                let escaped = self.take().unwrap_or('\\');
                push_text(word, escaped.encode_utf8(&mut [0; 4]), true);
            }
            b'\'' => push_text(word, self.single_quoted()?, true),
            b'"' => self.double_quoted(word)?,
            b'`' => self.backquoted(word, false, false)?,
            b'$' if self.eat("$'") => push_text(word, &self.ansi_quoted()?, true),
            b'$' if self.sees("$\"") => self.at += 1,
            b'$' => self.dollar(word, false)?,
            _ => self.plain_text(word, false),
        }
        Ok(())
    }

    /// Takes one character, and those after it that mean nothing in any context.
    fn plain_text(&mut self, word: &mut Word, quoted: bool) {
        let start = self.at;
        self.take();
        let is_plain =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./=,:*".contains(byte) || !byte.is_ascii();
        self.at += self.rest().bytes().take_while(is_plain).count();
        push_text(word, &self.source[start..self.at], quoted);
    }

    fn single_quoted(&mut self) -> Result<&str> {
        let start = self.at + 1;
        let length = self.source[start..].find('\'').ok_or(Error::Syntax("a single quote is not closed"))?;
        self.at = start + length + 1;
        Ok(&self.source[start..start + length])
    }

    /// The decoded text of `$'...'`, whose opening is already taken.
    fn ansi_quoted(&mut self) -> Result<String> {
        let start = self.at;
        loop {
            match self.take().ok_or(Error::Syntax("a `$'` is not closed"))? {
                '\'' => return Ok(decode_escapes(&self.source[start..self.at - 1])),
                '\\' => drop(self.take()),
                _ => {}
            }
        }
    }

    fn double_quoted(&mut self, word: &mut Word) -> Result<()> {
        self.at += 1;
        push_text(word, "", true);
        loop {
            match self.peek().ok_or(Error::Syntax("a double quote is not closed"))? {
                b'"' => {
                    self.at += 1;
                    return Ok(());
                }
                byte => self.quoted_piece(byte, word, true)?,
            }
        }
    }

    /// The rest of the source as the body of a here-document: it expands, but quotes are ordinary.
    pub(super) fn expanding_text(&mut self) -> Result<Word> {
        let mut word = Word::new();
        while let Some(byte) = self.peek() {
            self.quoted_piece(byte, &mut word, false)?;
        }
        Ok(word)
    }

    fn quoted_piece(&mut self, byte: u8, word: &mut Word, in_double_quotes: bool) -> Result<()> {
        match byte {
            b'\\' => {
                self.at += 1;
                match self.rest().bytes().next() {
                    Some(b'$' | b'`' | b'\\') => self.plain_text(word, true),
                    Some(b'"') if in_double_quotes => self.plain_text(word, true),
                    _ => push_text(word, "\\", true),
                }
            }
            b'`' => self.backquoted(word, true, in_double_quotes)?,
            b'$' => self.dollar(word, true)?,
            _ => self.plain_text(word, true),
        }
        Ok(())
    }

    /// Reads up to the `close` that matches an opening already taken. Blanks and operators are text.
    pub(super) fn enclosed(&mut self, open: Option<u8>, close: u8, quoted: bool) -> Result<Word> {
        self.nested(|lexer| {
            let mut word = Word::new();
            let mut unclosed = 0_usize;
            loop {
                match lexer.peek().ok_or(Error::Syntax("a bracket is not closed"))? {
                    byte if byte == close && unclosed == 0 => {
                        lexer.at += 1;
                        return Ok(word);
                    }
                    b'<' | b'>' if lexer.sees_process() => lexer.process(&mut word)?,
                    // In "${x:-'$(y)'}" the single quotes hide the closing brace, but `y` runs.
                    b'\'' if quoted => {
                        let text = format!("'{}'", lexer.single_quoted()?);
                        word.extend(lexer.within(&text, Self::expanding_text)?);
                    }
                    b'$' if quoted && lexer.eat("$'") => {
                        let text = lexer.ansi_quoted()?;
                        word.extend(lexer.within(&text, Self::expanding_text)?);
                    }
                    b'$' if quoted => lexer.dollar(&mut word, true)?,
                    byte => {
                        unclosed = unclosed + usize::from(Some(byte) == open) - usize::from(byte == close);
                        lexer.unquoted_piece(byte, &mut word)?;
                    }
                }
            }
        })
    }

    pub(super) fn sees_process(&mut self) -> bool {
        self.sees("<(") || self.sees(">(")
    }

    fn process(&mut self, word: &mut Word) -> Result<()> {
        let is_output = !self.eat("<(") && self.eat(">(");
        word.push(Piece::Process { program: Rc::new(self.substitution()?), is_output });
        Ok(())
    }

    fn backquoted(&mut self, word: &mut Word, quoted: bool, in_double_quotes: bool) -> Result<()> {
        const UNCLOSED: Error = Error::Syntax("a backquote is not closed");
        self.at += 1;
        let mut text = String::new();
        loop {
            match self.take().ok_or(UNCLOSED)? {
                '`' => break,
                '\\' => match self.take().ok_or(UNCLOSED)? {
                    '\n' => {}
                    escaped @ ('$' | '`' | '\\') => text.push(escaped),
                    '"' if in_double_quotes => text.push('"'),
                    other => text.extend(['\\', other]),
                },
                other => text.push(other),
            }
        }
        word.push(Piece::Command { program: Rc::new(self.within(&text, Self::whole_program)?), quoted });
        Ok(())
    }

    /// With one `(` taken, reads `(...))` if that is what follows. As in bash, it is arithmetic when
    /// the two parentheses close together, and otherwise a subshell.
    pub(super) fn arithmetic(&mut self) -> Result<Option<Word>> {
        if self.peek() != Some(b'(') {
            return Ok(None);
        }
        let (resume, start) = (self.at, self.at + 1);
        let mut unclosed = 0;
        let mut quote = None;
        while let Some(next) = self.take() {
            match (quote, next) {
                (None | Some('"'), '\\') => drop(self.take()),
                (Some(open), _) if open == next => quote = None,
                (None, '\'' | '"' | '`') => quote = Some(next),
                (None, '(') if unclosed > MAX_DEPTH => return Err(Error::TooDeep),
                (None, '(') => unclosed += 1,
                (None, ')') if unclosed > 1 => unclosed -= 1,
                (None, ')') => {
                    let end = self.at - 1;
                    if self.eat(")") {
                        return self.within(&self.source[start..end], Self::expanding_text).map(Some);
                    }
                    self.at = resume;
                    return Ok(None);
                }
                _ => {}
            }
        }
        Err(Error::Syntax("a `((` is not closed"))
    }
}
