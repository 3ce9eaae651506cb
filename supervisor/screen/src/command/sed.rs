//! What a sed script can do besides print.

use std::iter::Peekable;
use std::str::Chars;

use crate::arg::Arg;
use crate::options::Parsed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Prints,
    /// Opens files of its own, or may loop for ever.
    Acts,
    /// May run a command.
    Runs,
}

pub(super) fn runs_nothing(args: &[Arg]) -> bool {
    // The suffix of `-i.bak` is not a bundle of options.
    let args: Vec<_> = args.iter().filter(|arg| !arg.text.starts_with("-i")).cloned().collect();
    let parsed =
        Parsed::new(&args, |name| name == "-e" || name.len() > 2 && "--expression".starts_with(name));
    let mut scripts: Vec<_> = parsed.options.iter().filter_map(|option| option.value.as_ref()).collect();
    if scripts.is_empty() {
        scripts.extend(parsed.operands.first());
    }
    scripts.iter().all(|script| script.literal().is_some_and(|text| effect(text) < Effect::Runs))
}

pub(super) fn effect(script: &str) -> Effect {
    Script(script.chars().peekable()).commands().unwrap_or(Effect::Runs)
}

struct Script<'a>(Peekable<Chars<'a>>);

impl Script<'_> {
    fn commands(&mut self) -> Option<Effect> {
        let mut effect = Effect::Prints;
        while let Some(next) = self.0.next() {
            match next {
                // Addresses, their modifiers and separators.
                '0'..='9' | '$' | ',' | '~' | '+' | '!' | 'I' | 'M' | ';' | '{' | '}' | ' ' | '\t' | '\n' => {
                }
                '/' => self.delimited('/', true)?,
                '\\' => {
                    let delimiter = self.0.next()?;
                    self.delimited(delimiter, true)?;
                }
                'p' | 'P' | 'd' | 'n' | 'N' | 'g' | 'G' | 'h' | 'H' | 'x' | 'l' | 'q' | 'Q' | 'z' | 'F'
                | '=' => {}
                's' | 'y' => {
                    let delimiter = self.0.next()?;
                    self.delimited(delimiter, next == 's')?;
                    self.delimited(delimiter, false)?;
                    // A `w` or an `e` among the flags is met next, as the command of that name.
                    while self.0.next_if(|flag| "gpiImM0123456789 \t".contains(*flag)).is_some() {}
                }
                '#' | 'a' | 'i' | 'c' => self.skip_until(&['\n']),
                'r' | 'R' | 'w' | 'W' => {
                    effect = Effect::Acts;
                    self.skip_until(&['\n']);
                }
                'D' => effect = Effect::Acts,
                ':' | 'b' | 't' | 'T' => {
                    effect = Effect::Acts;
                    self.skip_until(&['\n', ';']);
                }
                _ => return None,
            }
        }
        Some(effect)
    }

    fn skip_until(&mut self, ends: &[char]) {
        while self.0.next_if(|next| !ends.contains(next)).is_some() {}
    }

    fn delimited(&mut self, delimiter: char, is_regex: bool) -> Option<()> {
        if matches!(delimiter, '\\' | '[' | ']' | '\n') {
            return None;
        }
        loop {
            match self.0.next()? {
                next if next == delimiter => return Some(()),
                '\\' => drop(self.0.next()?),
                '[' if is_regex => self.bracket()?,
                _ => {}
            }
        }
    }

    /// Inside brackets the delimiter and the backslash are ordinary.
    fn bracket(&mut self) -> Option<()> {
        self.0.next_if_eq(&'^');
        self.0.next_if_eq(&']');
        loop {
            match self.0.next()? {
                ']' => return Some(()),
                '[' => {
                    if let Some(kind) = self.0.next_if(|kind| ":.=".contains(*kind)) {
                        while self.0.next()? != kind || self.0.next_if_eq(&']').is_none() {}
                    }
                }
                _ => {}
            }
        }
    }
}
