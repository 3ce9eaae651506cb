//! `test`, `[` and `[[ ]]`.

use execgate_protocol::Class;

use crate::arg::Arg;
use crate::command::Judgement;
use crate::judge::Judge;
use crate::syntax::{Word, bare, is_name};
use crate::{Part, PathNeed};

fn takes_file(operator: &str) -> bool {
    matches!(operator.as_bytes(), [b'-', letter] if b"abcdefghkprsuwxGLNOS".contains(letter))
}

fn compares_files(operator: &str) -> bool {
    matches!(operator, "-ef" | "-nt" | "-ot")
}

impl Judge {
    pub(super) fn test(&mut self, part: usize, args: &[Arg]) -> Judgement {
        // `-v 'a[$(x)]'` runs `x`, and an unknown word may be that `-v`, or split into both.
        let may_evaluate = |pair: &[Arg]| {
            pair[0].literal().is_none_or(|operator| operator == "-v")
                && pair[1].literal().is_none_or(|operand| operand.contains('['))
        };
        if args.iter().any(|arg| arg.splits) || args.windows(2).any(may_evaluate) {
            self.parts[part].add_label("not-understood");
        }
        // Between two operands, `-a` means "and".
        let is_unary = |at: usize| !args[at].is("-a") || at == 0 || args[at - 1].is("!");
        let operators: Vec<_> =
            (0..args.len()).map(|at| args[at].literal().filter(|_| is_unary(at))).collect();
        self.tested_files(&operators, args).map_or(Judgement::Opaque, Judgement::Read)
    }

    pub(super) fn extended_test(&mut self, words: &[Word], text: &str) {
        let part = self.push(Part::new(text, Class::Act));
        let operators: Vec<_> = words.iter().map(|word| bare(word)).collect();
        let mut args = Vec::new();
        self.branch(|judge| args.extend(words.iter().map(|word| judge.expand_value(word, text))));
        for (at, operator) in operators.iter().enumerate() {
            match (*operator, args.get(at + 1)) {
                (Some("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge"), Some(right)) if at > 0 => {
                    self.branch(|judge| {
                        [&args[at - 1], right].into_iter().for_each(|arg| judge.evaluate_arg(arg, text))
                    });
                }
                (Some("-v"), Some(name)) if !name.literal().is_some_and(is_name) => {
                    self.parts[part].add_label("not-understood");
                }
                _ => {}
            }
        }
        if let Some(needs) = self.tested_files(&operators, &args) {
            self.grant_read(part, None, needs);
        }
    }

    fn tested_files(&mut self, operators: &[Option<&str>], args: &[Arg]) -> Option<Vec<PathNeed>> {
        let mut needs = Vec::new();
        for (at, arg) in args.iter().enumerate() {
            let before = at.checked_sub(1).and_then(|at| operators[at]);
            let after = operators.get(at + 1).copied().flatten();
            if before.is_some_and(|it| takes_file(it) || compares_files(it))
                || after.is_some_and(compares_files)
            {
                self.need_inside(arg, &mut needs)?;
            }
        }
        Some(needs)
    }
}
