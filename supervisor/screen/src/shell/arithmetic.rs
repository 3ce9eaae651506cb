//! Arithmetic. Bash evaluates the value of each variable named in it, so with `x='a[$(y)]'` the
//! expression `$((x))` runs `y`. It is understood only if every variable is known to be a number.

use crate::arg::{Arg, HOLE};
use crate::judge::Judge;
use crate::syntax::Piece;

impl Judge {
    pub(super) fn arithmetic(&mut self, expression: &[Piece], text: &str) {
        let (expanded, draft) = self.expand_with_draft(expression, text);
        if draft.only_numbers {
            self.evaluate(&expanded.text, text);
        } else {
            self.unknown_arithmetic(text);
        }
    }

    /// Judges an argument that a builtin evaluates.
    pub(super) fn evaluate_arg(&mut self, arg: &Arg, text: &str) {
        match arg.literal() {
            Some(expression) => self.evaluate(expression, text),
            None if arg.numeric && !arg.text.contains('=') => {}
            None => self.unknown_arithmetic(text),
        }
    }

    fn unknown_arithmetic(&mut self, text: &str) {
        self.not_understood(text);
        self.variables.distrust_all();
    }

    fn evaluate(&mut self, expression: &str, text: &str) {
        if expression.contains(['$', '`', '[']) {
            return self.unknown_arithmetic(text);
        }
        let assigns = ["=", "++", "--"].iter().any(|operator| expression.contains(operator));
        let is_conditional = expression.contains(['?', '&', '|']);
        // Quotes are removed first, so they do not end a name.
        let expression = expression.replace('"', "");
        let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '#' | HOLE);
        let mut assigned: Vec<&str> = Vec::new();
        let mut rest = expression.as_str();
        while let Some(start) = rest.find(|c| in_word(c) || c == ';' || c == ',') {
            rest = &rest[start..];
            if let Some(after) = rest.strip_prefix([';', ',']) {
                assigned.drain(..).for_each(|name| self.assign(name, Arg::number(), text));
                rest = after;
                continue;
            }
            let (word, after) = rest.split_at(rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
            rest = after.trim_start();
            let is_constant =
                word.starts_with(|c: char| c.is_ascii_digit()) || word.chars().all(|c| c == HOLE);
            if is_constant || matches!(word, "RANDOM" | "SECONDS") && !assigns {
                continue;
            }
            let is_overwritten = rest.starts_with('=') && !rest.starts_with("==") && !is_conditional;
            // An error in the expression would leave an old value in place, so there must be none.
            let is_fresh = is_overwritten && self.variables.peek(word).is_none();
            if word.contains(HOLE) || !is_fresh && !self.variables.is_numeric(word) {
                return self.unknown_arithmetic(text);
            }
            if assigns {
                assigned.push(word);
            }
        }
        assigned.into_iter().for_each(|name| self.assign(name, Arg::number(), text));
    }
}
