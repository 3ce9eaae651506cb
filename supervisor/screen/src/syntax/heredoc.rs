//! Here-documents.

use super::{Error, Lexer, Piece, Result, Word};

/// A here-document whose body starts after the next newline.
pub(super) struct Pending {
    /// The redirection that receives the body.
    pub item: usize,
    delimiter: String,
    expands: bool,
    strips_tabs: bool,
}

impl Pending {
    pub fn new(item: usize, word: &Word, strips_tabs: bool) -> Result<Self> {
        let mut pending = Self { item, delimiter: String::new(), expands: true, strips_tabs };
        for piece in word {
            let Piece::Text { text, quoted } = piece else {
                return Err(Error::Syntax("a here-document's delimiter holds an expansion"));
            };
            pending.delimiter.push_str(text);
            pending.expands &= !quoted;
        }
        Ok(pending)
    }
}

impl Lexer {
    pub(super) fn heredoc_body(&mut self, pending: &Pending, in_substitution: bool) -> Result<Word> {
        let mut body = String::new();
        let mut line = String::new();
        loop {
            if self.rest().is_empty() {
                self.unterminated_heredoc = true;
                break;
            }
            let start = self.at;
            self.heredoc_line(&mut line, pending.expands);
            let text = if pending.strips_tabs { line.trim_start_matches('\t') } else { &line };
            if text == pending.delimiter || line == pending.delimiter {
                break;
            }
            // Bash lets the closing parenthesis share the delimiter's line.
            if in_substitution
                && let Some(after) = text.strip_prefix(&pending.delimiter)
                && after.contains(')')
            {
                if !self.source[start..].starts_with(&line) {
                    return Err(Error::Syntax("a here-document ends on a continued line"));
                }
                self.at = start + line.len() - after.len();
                break;
            }
            body.push_str(text);
            body.push('\n');
        }
        if pending.expands {
            self.within(&body, Self::expanding_text)
        } else {
            Ok(vec![Piece::Text { text: body, quoted: true }])
        }
    }

    /// Continued lines are joined before the delimiter is looked for.
    fn heredoc_line(&mut self, line: &mut String, joins: bool) {
        line.clear();
        loop {
            let rest = self.rest();
            let text = rest.split('\n').next().unwrap_or(rest);
            let has_newline = text.len() < rest.len();
            let backslashes = text.bytes().rev().take_while(|&byte| byte == b'\\').count();
            let continues = joins && has_newline && backslashes % 2 == 1;
            line.push_str(&text[..text.len() - usize::from(continues)]);
            self.at += text.len() + usize::from(has_newline);
            if !continues {
                return;
            }
        }
    }
}
