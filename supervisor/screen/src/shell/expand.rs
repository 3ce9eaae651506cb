//! Expands words, judging the substitutions in them on the way.

use std::rc::Rc;

use super::braces::expand_braces;
use super::fields::{Draft, decode, split};
use crate::arg::{Arg, HOLE, Origin};
use crate::judge::Judge;
use crate::syntax::{Modifier, Parameter, Piece, bare, is_name};

/// An argument takes far more memory than its text.
const WORK_PER_FIELD: usize = 32;

impl Judge {
    /// Expands a word into any number of arguments. `text` is quoted if something in it earns a label.
    pub(super) fn expand(&mut self, word: &[Piece], text: &str, args: &mut Vec<Arg>) {
        if let [Piece::Text { text, quoted }] = word
            && !text.contains(HOLE)
            && (*quoted || !text.contains(['*', '?', '[', '{', '~']))
        {
            self.charge(text.len());
            return args.push(Arg::new(text));
        }
        let mut draft = self.draft(word, text, true);
        let Some(alternatives) = expand_braces(&draft.encoded, |bytes| self.charge(bytes)) else {
            self.not_understood(text);
            return args.push(Arg { splits: true, ..Arg::unknown(draft.origin) });
        };
        // Bash expands braces first, so `$a{b,c}` names other variables than it seems to.
        if alternatives.first() != Some(&draft.encoded) && draft.has_bare_dollar {
            self.not_understood(text);
            draft.certain = false;
        }
        for encoded in alternatives {
            let encoded = self.expand_tilde(encoded, &mut draft);
            args.extend(
                split(&encoded)
                    .take_while(|_| self.charge(WORK_PER_FIELD))
                    .map(|field| decode(field, &draft)),
            );
        }
    }

    /// Expands a word with no splitting or pattern matching, as the value of an assignment is.
    pub(super) fn expand_value(&mut self, word: &[Piece], text: &str) -> Arg {
        self.expand_with_draft(word, text).0
    }

    pub(super) fn expand_with_draft(&mut self, word: &[Piece], text: &str) -> (Arg, Draft) {
        let mut draft = self.draft(word, text, false);
        let encoded = std::mem::take(&mut draft.encoded);
        let encoded = self.expand_tilde(encoded, &mut draft);
        (decode(&encoded, &draft), draft)
    }

    fn draft(&mut self, word: &[Piece], text: &str, splits: bool) -> Draft {
        let mut draft = Draft::new(splits);
        for piece in word {
            match piece {
                Piece::Text { text, quoted } => {
                    if text.contains(HOLE) {
                        draft.absorb(&Arg::unknown(self.hole_origin), *quoted);
                    }
                    draft.push_source(text, *quoted);
                }
                Piece::Parameter(parameter) => self.parameter(parameter, text, &mut draft),
                Piece::Command { program, quoted } => {
                    let output = self.substitution(program);
                    let guess = Some(output.text.trim_end_matches('\n')).filter(|guess| !guess.is_empty());
                    let value =
                        guess.map_or(Arg::unknown(output.origin), |guess| Arg::guess(guess, output.origin));
                    draft.push_value(&value, *quoted);
                }
                Piece::Process { program, is_output } => {
                    let feed = if *is_output {
                        self.consumers.push(program.clone());
                        Rc::default()
                    } else {
                        Rc::new(self.substitution(program))
                    };
                    draft.push_value(&Arg::guess("/dev/fd/63", Origin::Local), true);
                    let is_alone = word.len() == 1 || bare(&word[1..]) == Some("\r");
                    draft.feed = is_alone.then_some(feed);
                }
                Piece::Arithmetic(expression) => {
                    self.deeper(|judge| judge.arithmetic(expression, text));
                    draft.push_value(&Arg::number(), true);
                }
                Piece::Subscript(expression) => {
                    self.deeper(|judge| judge.arithmetic(expression, text));
                    draft.push_value(&Arg::guess(format!("[{HOLE}]"), Origin::Local), true);
                }
                Piece::Array(elements) => {
                    let mut values = Vec::new();
                    self.deeper(|judge| {
                        elements.iter().for_each(|element| judge.expand(element, text, &mut values))
                    });
                    draft.push_value(&Arg { certain: false, ..Arg::join(&values) }, true);
                }
                Piece::Group(inner) => {
                    let origin = self.operand(inner, text).origin;
                    draft.push_value(&Arg::unknown(origin), false);
                }
            }
        }
        self.charge(draft.encoded.len());
        draft
    }

    /// Expands the inside of a `${...}`, which bash does only when it needs the value.
    fn operand(&mut self, word: &[Piece], text: &str) -> Arg {
        let mut value = Arg::new("");
        if !word.is_empty() {
            self.deeper(|judge| judge.branch(|judge| value = judge.expand_value(word, text)));
        }
        value
    }

    fn parameter(&mut self, parameter: &Parameter, text: &str, draft: &mut Draft) {
        let Parameter { name, quoted, subscript, modifier, operand } = parameter;
        draft.has_bare_dollar |= !quoted;
        if matches!(name.as_str(), "@" | "*") && *modifier == Modifier::None {
            let positional = self.variables.positional.clone();
            if self.charge(positional.iter().map(|arg| arg.text.len() + 1).sum()) {
                draft.push_list(&positional, *quoted);
            }
            return;
        }
        let mut value = self.variable(name);
        let is_list =
            name == "@" || subscript.as_deref().is_some_and(|it| matches!(bare(it), Some("@" | "*")));
        if let Some(subscript) = subscript {
            (value.certain, value.numeric) = (false, false);
            if !is_list {
                self.deeper(|judge| judge.arithmetic(subscript, text));
            }
        }
        let value = match modifier {
            Modifier::None => value,
            Modifier::Length => Arg::number(),
            Modifier::Slice => {
                self.deeper(|judge| judge.arithmetic(operand, text));
                Arg::unknown(value.origin)
            }
            _ => self.modified(parameter, value, text),
        };
        draft.push_value(&value, *quoted && !is_list);
    }

    fn modified(&mut self, parameter: &Parameter, value: Arg, text: &str) -> Arg {
        let operand = self.operand(&parameter.operand, text);
        let origin = value.origin.max(operand.origin);
        let is_set = !value.text.is_empty() && !value.text.starts_with(HOLE);
        match parameter.modifier {
            Modifier::Required => value,
            Modifier::Default | Modifier::Assign if is_set && value.certain => value,
            Modifier::Default | Modifier::Assign => {
                let guess = if is_set || operand.text.is_empty() { value.text } else { operand.text };
                let guess = Arg::guess(guess, origin);
                if parameter.modifier == Modifier::Assign {
                    self.assign(&parameter.name, guess.clone(), text);
                }
                guess
            }
            // Trimming a slash leaves a path the same.
            Modifier::Edit if operand.is("/") => Arg::guess(value.text, origin),
            Modifier::Evaluate => {
                self.not_understood(text);
                self.altered = true;
                Arg::unknown(origin)
            }
            _ => Arg::unknown(origin),
        }
    }

    /// Expands a tilde at the start of a word, or after `name=`.
    fn expand_tilde(&mut self, encoded: String, draft: &mut Draft) -> String {
        let start =
            encoded.split_once('=').filter(|(name, _)| is_name(name)).map_or(0, |(name, _)| name.len() + 1);
        let (before, value) = encoded.split_at(start);
        if start > 0 && value.contains(":~") {
            draft.certain = false;
        }
        let Some(after_tilde) = value.strip_prefix('~') else { return encoded };
        let (user, rest) =
            after_tilde.split_at(after_tilde.find(['/', ':', '\r']).unwrap_or(after_tilde.len()));
        let folder = match user {
            "" => self.variable("HOME"),
            "+" => self.variable("PWD"),
            "root" => Arg::guess("/root", Origin::Local),
            _ if user.contains('\\') => return encoded,
            _ if is_name(user) => Arg::guess(format!("/home/{user}"), Origin::Local),
            _ => Arg::unknown(Origin::Local),
        };
        // Bash leaves `~` alone before a carriage return, so the folder is only what the author meant.
        draft.certain &= !rest.starts_with('\r');
        draft.encoded = before.into();
        draft.push_value(&folder, true);
        std::mem::take(&mut draft.encoded) + rest
    }
}
