//! Loops. A body is judged once for each known value, or else once for all its rounds.

use std::rc::Rc;

use brush_parser::ast::{self, CompoundList, SeparatorOperator};
use execgate_protocol::Class;

use super::flow::bare_words;
use crate::Part;
use crate::arg::{Arg, Origin};
use crate::judge::Judge;
use crate::syntax::{Item, Kind, Program, bare, is_number};

const MOST_ROUNDS: usize = 16;

impl Judge {
    pub(super) fn for_loop(&mut self, program: &Rc<Program>, clause: &ast::ForClauseCommand) {
        let Some(head) = program.item(&clause.variable_name) else { return self.not_understood("for") };
        let text = format!("for {}", program.text(&head.span));
        let body = &clause.body.list;
        self.functions.choices += 1;
        let name = match &head.kind {
            Kind::Word(word) | Kind::Menu(word) => bare(word).unwrap_or_default(),
            Kind::Arithmetic(expression) => {
                self.push(Part::new(&text, Class::Act));
                self.arithmetic(expression, &text);
                return self.repeat(&text, |judge| {
                    judge.arithmetic(expression, &text);
                    judge.list(program, body);
                });
            }
            Kind::Redirect(_) | Kind::Test(_) | Kind::Case(_) => return self.not_understood(&text),
        };
        let mut values = self.loop_values(program, clause, &text);
        if matches!(head.kind, Kind::Menu(_)) {
            self.push(Part::new("select", Class::Act));
            values = vec![any_of(&values)];
        }
        self.repeat(&text, |judge| {
            for (round, value) in values.iter().enumerate() {
                let is_last = round == MOST_ROUNDS || !judge.has_spare_work();
                let is_merged = is_last && round + 1 < values.len();
                judge.branch(|judge| {
                    judge.assign(
                        name,
                        if is_merged { any_of(&values[round..]) } else { value.clone() },
                        &text,
                    );
                    judge.list(program, body);
                });
                if is_last {
                    break;
                }
            }
        });
    }

    /// Never empty, so that the body is judged even if it would not run.
    fn loop_values(&mut self, program: &Program, clause: &ast::ForClauseCommand, text: &str) -> Vec<Arg> {
        let mut values = Vec::new();
        for word in clause.values.iter().flatten() {
            if let Some(Item { span, kind: Kind::Word(word) }) = program.item(&word.value) {
                self.expand(word, program.text(span), &mut values);
            }
        }
        self.feed_consumers(0, None);
        // Matching a pattern lists a folder, which is a read like any other.
        for value in values.iter().filter(|value| value.pattern.is_some()) {
            let part = self.push(Part::new(&format!("{text} in {}", value.text), Class::Act));
            let mut needs = Vec::new();
            if self.need_inside(value, &mut needs).is_some() {
                self.grant_read(part, None, needs);
            }
        }
        if values.is_empty() {
            let guess = self.variables.positional.first();
            values.push(guess.map_or(Arg::unknown(Origin::Local), |arg| Arg::guess(&arg.text, arg.origin)));
        }
        values
    }

    pub(super) fn while_loop(
        &mut self,
        program: &Rc<Program>,
        clause: &ast::WhileOrUntilClauseCommand,
        is_while: bool,
    ) {
        let (condition, body) = (&clause.0, &clause.1.list);
        let words = only_command(program, condition).unwrap_or_default();
        let text = format!("{} {}", if is_while { "while" } else { "until" }, words.join(" "));
        let text = text.trim_end();
        // Only a loop over its input is sure to end.
        if !(is_while && matches!(words.as_slice(), ["read", ..] | ["IFS=", "read", ..])) {
            let part = self.push(Part::new(text, Class::Act));
            let is_endless =
                matches!((is_while, words.as_slice()), (true, [":" | "true"]) | (false, ["false"]));
            if is_endless && body.0.iter().all(|item| matches!(item.1, SeparatorOperator::Async)) {
                self.parts[part].add_label("fork-bomb");
            }
        }
        self.functions.choices += 1;
        self.repeat(text, |judge| {
            judge.list(program, condition);
            judge.list(program, body);
        });
    }

    /// Judges a body that may run any number of times. If a round changes what it relied on, the
    /// next round is not the one that was judged.
    fn repeat(&mut self, text: &str, body: impl FnOnce(&mut Self)) {
        let (mark, moves) = (self.variables.mark(), self.moves);
        self.branch(body);
        if self.moves != moves || self.variables.relied_on_first_round(&mark) {
            self.not_understood(text);
            self.lose_track();
        }
    }
}

fn only_command<'a>(program: &'a Program, list: &CompoundList) -> Option<Vec<&'a str>> {
    match list.0.as_slice() {
        [ast::CompoundListItem(chain, SeparatorOperator::Sequence)] if chain.additional.is_empty() => {
            bare_words(program, &chain.first)
        }
        _ => None,
    }
}

fn any_of(values: &[Arg]) -> Arg {
    let origin = values.iter().map(|value| value.origin).max().unwrap_or_default();
    Arg { numeric: values.iter().all(|value| value.literal().is_some_and(is_number)), ..Arg::unknown(origin) }
}
