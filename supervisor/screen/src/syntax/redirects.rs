//! Redirections, which brush sees as `>` and a placeholder whatever their kind.

use super::heredoc::Pending;
use super::tokens::{Expect, Tokens};
use super::words::Position;
use super::{Descriptor, Error, Kind, Lexer, Operation, Piece, Redirect, Result, is_name, is_number};

impl Lexer {
    pub(super) fn redirect(
        &mut self,
        start: usize,
        descriptor: Descriptor,
        tokens: &mut Tokens,
    ) -> Result<()> {
        const SPELLINGS: [(&str, Operation); 12] = [
            ("<<<", Operation::Here),
            ("<<-", Operation::Here),
            ("<<", Operation::Here),
            ("<&", Operation::DuplicateInput),
            ("<>", Operation::Write),
            ("<", Operation::Read),
            (">>", Operation::Append),
            (">&", Operation::DuplicateOutput),
            (">|", Operation::Write),
            (">", Operation::Write),
            ("&>>", Operation::Append),
            ("&>", Operation::Write),
        ];
        const NO_TARGET: Error = Error::Syntax("a redirection has no target");
        let (spelling, operation) =
            SPELLINGS.into_iter().find(|(text, _)| self.eat(text)).ok_or(NO_TARGET)?;
        let descriptor = match (spelling, descriptor) {
            ("<>", Descriptor::Default) => Descriptor::Number(0),
            _ => descriptor,
        };
        self.skip_blanks_and_comment();
        // The dash that closes a descriptor is a token by itself: `<&-ls` runs `ls`.
        let mut target = if spelling.ends_with('&') && self.eat("-") {
            vec![Piece::Text { text: "-".into(), quoted: false }]
        } else {
            self.word(Position::Argument)?
        };
        match spelling {
            _ if target.is_empty() => return Err(NO_TARGET),
            "<<" | "<<-" => {
                let delimiter = std::mem::take(&mut target);
                tokens.heredocs.push(Pending::new(tokens.items.len(), &delimiter, spelling == "<<-")?);
            }
            _ => {}
        }
        tokens.operator(">");
        tokens.item(start, self.at, Kind::Redirect(Redirect { descriptor, operation, target }));
        if tokens.expect == Expect::Command {
            tokens.expect = Expect::Name;
        }
        Ok(())
    }
}

/// The descriptor that a word names when it touches a redirection operator.
pub(super) fn descriptor(text: &str) -> Option<Descriptor> {
    if is_number(text) {
        return text.parse::<i32>().ok().map(|number| Descriptor::Number(number.unsigned_abs()));
    }
    let name = text.strip_prefix('{')?.strip_suffix('}')?;
    is_name(name.split('[').next()?).then_some(Descriptor::Variable)
}
