//! Simple commands: assignments, words and redirections, taken in the order bash takes them.

use std::rc::Rc;

use brush_parser::ast::{self, CommandPrefixOrSuffixItem, IoFileRedirectTarget, IoRedirect};
use execgate_protocol::Class;

use super::is_harmless_setting;
use crate::Part;
use crate::arg::Arg;
use crate::command::{Call, Reach};
use crate::judge::Judge;
use crate::syntax::{Item, Kind, Program, Word, bare, is_assignment};
use crate::tables::PROGRAMS;

pub(super) fn target<'a>(program: &'a Program, redirect: &IoRedirect) -> Option<&'a Item> {
    match redirect {
        IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word)) => program.item(&word.value),
        // Brush adds a `2>&1` of its own for `|&`.
        _ => None,
    }
}

pub(super) fn items<'a>(program: &'a Program, command: &ast::SimpleCommand) -> Vec<&'a Item> {
    let item = |item: &CommandPrefixOrSuffixItem| match item {
        CommandPrefixOrSuffixItem::IoRedirect(redirect) => target(program, redirect),
        CommandPrefixOrSuffixItem::Word(word) => program.item(&word.value),
        // Placeholders look like neither of these.
        CommandPrefixOrSuffixItem::AssignmentWord(..)
        | CommandPrefixOrSuffixItem::ProcessSubstitution(..) => None,
    };
    let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).filter_map(item);
    let name = command.word_or_name.iter().filter_map(|word| program.item(&word.value));
    let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(item);
    prefix.chain(name).chain(suffix).collect()
}

/// `name=value` or `name+=value`, after expansion.
pub(crate) struct Assignment<'a> {
    pub name: &'a str,
    pub value: Arg,
}

impl<'a> Assignment<'a> {
    pub fn split(word: &'a Arg) -> Option<Self> {
        let (target, _) = word.text.split_once('=')?;
        let name = target.split(['[', '+']).next().unwrap_or(target);
        let mut value = word.after(target.len() + 1);
        if name != target {
            value = Arg::unknown(value.origin);
        }
        Some(Self { name, value })
    }
}

impl Judge {
    pub(super) fn simple_command(&mut self, program: &Rc<Program>, command: &ast::SimpleCommand) {
        let items = items(program, command);
        let (Some(first), Some(last)) = (items.first(), items.last()) else { return };
        let text = program.text(&(first.span.start..last.span.end));
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        for item in items {
            match &item.kind {
                Kind::Word(word) if words.is_empty() && is_assignment(word) => assignments.push(word),
                Kind::Word(word) | Kind::Menu(word) => words.push(word),
                Kind::Redirect(_) => redirects.push(item),
                Kind::Case(lists) => {
                    // The group that stands in for it is no level of the source.
                    self.depth -= 1;
                    lists.iter().for_each(|list| self.list(program, list));
                    self.depth += 1;
                }
                Kind::Test(words) => self.extended_test(words, text),
                Kind::Arithmetic(expression) => {
                    self.push(Part::new(text, Class::Read));
                    self.arithmetic(expression, text);
                }
            }
        }
        let (start, consumers) = (self.parts.len(), self.consumers.len());
        let args = self.expand_command(&words, text);
        let substitutions = self.parts.len() - start;
        if args.is_empty() {
            self.assignments(&assignments, text);
            self.redirected(program, &redirects, |_| {});
        } else if self.consumers.len() > consumers {
            let output = self.capture(|judge| judge.invoke(program, &assignments, &args, &redirects, text));
            self.emit(&output);
            self.feed_consumers(consumers, Some(&output));
        } else {
            self.invoke(program, &assignments, &args, &redirects, text);
        }
        self.feed_consumers(consumers, None);
        // Substitutions are judged first because they run first, but they are written after the name.
        self.parts[start..].rotate_left(substitutions);
    }

    fn expand_command(&mut self, words: &[&Word], text: &str) -> Vec<Arg> {
        let name = words.first().and_then(|word| bare(word));
        let declares = matches!(name, Some("export" | "local" | "declare" | "typeset" | "readonly"));
        let mut args = Vec::with_capacity(words.len());
        for word in words {
            if declares && is_assignment(word) {
                args.push(self.expand_value(word, text));
            } else {
                self.expand(word, text, &mut args);
            }
        }
        args
    }

    fn assignments(&mut self, words: &[&Word], text: &str) {
        if !words.is_empty() {
            self.push(Part::new(text, Class::Read));
        }
        for word in words {
            if let Some(Assignment { name, value }) = Assignment::split(&self.expand_value(word, text)) {
                self.assign(name, value, text);
            }
        }
    }

    fn invoke(
        &mut self,
        program: &Program,
        settings: &[&Word],
        args: &[Arg],
        redirects: &[&Item],
        text: &str,
    ) {
        let mark = self.variables.mark();
        self.redirected(program, redirects, |judge| {
            judge.with_settings(settings, args, text, |judge| {
                judge.run(Call { text, args, reach: Reach::Shell })
            });
        });
        // If a redirection fails, the command does not run.
        if !redirects.is_empty() {
            self.variables.doubt(&mark);
        }
    }

    /// Judges a command under the `NAME=value` words that come before it.
    fn with_settings(&mut self, settings: &[&Word], args: &[Arg], text: &str, run: impl FnOnce(&mut Self)) {
        let was_altered = self.altered;
        let mut replaced = Vec::new();
        let mut alters = false;
        for word in settings {
            let word = self.expand_value(word, text);
            let Some(Assignment { name, value }) = Assignment::split(&word) else { continue };
            if name == "IFS" && args[0].is("read") {
                continue;
            }
            alters |= !is_harmless_setting(name, &value);
            let old = self.variables.peek(name).cloned().unwrap_or_else(|| self.variable(name));
            self.charge(old.text.len());
            replaced.push((name.to_owned(), old));
            self.inherit(name, &value, text);
        }
        self.altered |= alters;
        run(self);
        if alters {
            self.altered = was_altered;
        }
        // The command may have assigned the name as well, so the old value is only a guess.
        for (name, old) in replaced.into_iter().rev() {
            self.variables.set(&name, Arg::guess(old.text, old.origin));
        }
    }

    /// Notes a value in a command's environment, for a shell that the command may start.
    pub fn inherit(&mut self, name: &str, value: &Arg, text: &str) {
        if PROGRAMS.environment.evaluated.matches(name) {
            self.not_understood(text);
        }
        self.variables.set(name, Arg::guess(&value.text, value.origin));
    }
}
