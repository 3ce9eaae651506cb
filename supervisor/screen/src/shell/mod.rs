//! Follows a bash script: its control flow, expansions, variables and builtins.

mod arithmetic;
mod braces;
mod builtins;
mod conditions;
mod expand;
mod fields;
mod flow;
mod functions;
mod loops;
mod redirects;
mod simple;
mod variables;

use std::rc::Rc;

pub(crate) use functions::Functions;
pub(crate) use simple::Assignment;
pub(crate) use variables::{Variables, is_harmless_setting};

use crate::Part;
use crate::arg::{Arg, HOLE};
use crate::judge::Judge;
use crate::syntax::{Error, Lexer};

impl Judge {
    /// Judges source that runs in the current shell. A guess that does not parse is passed over: the
    /// command that runs it is already marked as not understood.
    pub fn shell_source(&mut self, source: &Arg) {
        if is_blank(&source.text) || !self.charge(source.text.len()) {
            return;
        }
        let outer = std::mem::replace(&mut self.hole_origin, source.origin);
        let mut lexer = Lexer::new(&source.text, self.depth);
        let problem = loop {
            let start = lexer.offset();
            match lexer.next_line() {
                Ok(Some(program)) => self.program(&Rc::new(program)),
                Ok(None) => break None,
                Err(Error::Syntax(why)) => break Some((start, why)),
                Err(Error::TooDeep) => {
                    self.refuse_as_too_deep();
                    break None;
                }
            }
            if lexer.unterminated_heredoc {
                break Some((start, "a here-document is not closed"));
            }
        };
        if let Some((start, why)) = problem
            && source.certain
        {
            self.push(Part::unparsed(&source.text[start..], why));
        }
        self.hole_origin = outer;
    }

    /// Judges source that a new shell runs, with `args` as `$1` and on.
    pub fn child_shell(&mut self, source: &Arg, args: &[Arg]) {
        self.deeper(|judge| {
            judge.subshell(|judge| {
                judge.variables.start_shell();
                judge.variables.set_positional(args);
                judge.shell_source(source);
            });
        });
    }
}

/// Whether a text holds nothing but holes and white space.
pub(crate) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| matches!(c, HOLE | ' ' | '\t' | '\n'))
}
