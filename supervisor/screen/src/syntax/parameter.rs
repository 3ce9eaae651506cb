//! Everything that starts with `$`.

use std::rc::Rc;

use super::words::push_text;
use super::{Lexer, Modifier, Parameter, Piece, Result, Word};

const MODIFIERS: [(&str, Modifier); 15] = [
    (":-", Modifier::Default),
    (":=", Modifier::Assign),
    (":?", Modifier::Required),
    (":+", Modifier::Edit),
    (":", Modifier::Slice),
    ("-", Modifier::Default),
    ("=", Modifier::Assign),
    ("?", Modifier::Required),
    ("+", Modifier::Edit),
    ("#", Modifier::Edit),
    ("%", Modifier::Edit),
    ("/", Modifier::Edit),
    ("^", Modifier::Edit),
    (",", Modifier::Edit),
    ("@Q", Modifier::Edit),
];

impl Lexer {
    pub(super) fn dollar(&mut self, word: &mut Word, quoted: bool) -> Result<()> {
        self.at += 1;
        if self.eat("(") {
            word.push(match self.arithmetic()? {
                Some(expression) => Piece::Arithmetic(expression),
                None => Piece::Command { program: Rc::new(self.substitution()?), quoted },
            });
        } else if self.eat("[") {
            word.push(Piece::Arithmetic(self.enclosed(Some(b'['), b']', true)?));
        } else if self.eat("{") {
            word.push(Piece::Parameter(Box::new(self.braced_parameter(quoted)?)));
        } else {
            let name = self.parameter_name(false);
            if name.is_empty() {
                push_text(word, "$", quoted);
            } else {
                let parameter =
                    Parameter { name, quoted, subscript: None, modifier: Modifier::None, operand: vec![] };
                word.push(Piece::Parameter(Box::new(parameter)));
            }
        }
        Ok(())
    }

    fn parameter_name(&mut self, braced: bool) -> String {
        let mut name = String::new();
        while let Some(byte) = self.peek() {
            // In `${$(x)}` the dollar opens a substitution.
            let is_special = b"@*#?-$!".contains(&byte) && !(braced && byte == b'$' && !self.sees("$}"));
            let stands_alone = name.is_empty() && (is_special || byte.is_ascii_digit() && !braced);
            if !stands_alone && !byte.is_ascii_alphanumeric() && byte != b'_' {
                break;
            }
            name.push(byte.into());
            self.at += 1;
            if stands_alone {
                break;
            }
        }
        name
    }

    fn braced_parameter(&mut self, quoted: bool) -> Result<Parameter> {
        let is_length = !self.sees("#}") && self.eat("#");
        let is_indirect = !self.sees("!}") && self.eat("!");
        let name = self.parameter_name(true);
        let subscript = if self.eat("[") { Some(self.enclosed(Some(b'['), b']', true)?) } else { None };
        let modifier = match MODIFIERS.into_iter().find(|(text, _)| self.eat(text)) {
            _ if is_indirect || name.is_empty() => Modifier::Evaluate,
            Some(_) if is_length => Modifier::Evaluate,
            Some((_, modifier)) => modifier,
            None if !self.sees("}") => Modifier::Evaluate,
            None if is_length => Modifier::Length,
            None => Modifier::None,
        };
        let operand = self.enclosed(None, b'}', quoted || modifier == Modifier::Slice)?;
        Ok(Parameter { name, quoted, subscript, modifier, operand })
    }
}
