//! Judges one command, given its expanded words.

mod dangers;
mod family;
mod find;
pub(crate) mod git;
mod interpreters;
mod output;
mod reads;
mod sed;
mod wrappers;

use std::borrow::Cow;

use execgate_protocol::Class;

use crate::arg::{Arg, HOLE, Origin};
use crate::judge::Judge;
use crate::paths::{base_name, system_program};
use crate::tables::lookup;
use crate::{Part, PathNeed};

/// Builtins that can be reads. The shell runs these itself, so they need no program.
const BUILTINS: [&str; 10] =
    ["echo", "printf", "true", "false", ":", "pwd", "type", "command", "builtin", "exec"];

/// What a command's name can refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// A function, a builtin or a program.
    Shell,
    /// A builtin or a program.
    Builtins,
    Programs,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub text: &'a str,
    /// The name, then the arguments.
    pub args: &'a [Arg],
    pub reach: Reach,
}

impl<'a> Call<'a> {
    pub fn external(text: &'a str, args: &'a [Arg]) -> Self {
        Self { text, args, reach: Reach::Programs }
    }
}

/// What a command is, apart from its labels.
pub(crate) enum Judgement {
    /// A plain read of these paths, or a wrapper that changes nothing. It has no family.
    Read(Vec<PathNeed>),
    /// A program that does its own work: a plain read if it has `needs`.
    Program { needs: Option<Vec<PathNeed>>, family: Option<String> },
    /// Neither a read nor part of a family.
    Opaque,
}

impl Judge {
    pub fn run(&mut self, call: Call) {
        let Some(first) = call.args.first() else { return };
        if !self.charge(call.args.iter().map(|arg| arg.text.len() + 4).sum()) {
            return;
        }
        let words = call.args.iter().map(|arg| arg.literal().map(Into::into)).collect();
        let part = self.push(Part { words, ..Part::new(call.text, Class::Act) });
        if first.literal().is_none() {
            self.parts[part].add_label("not-understood");
            if first.origin == Origin::Unseen && first.text.starts_with(HOLE) {
                self.parts[part].add_label("pipe-to-shell");
            }
        }
        let args = without_line_end_marks(call.args);
        let call = Call { args: &args, ..call };
        let word = &args[0].text;
        let is_function = call.reach == Reach::Shell && self.functions.has(word);
        if is_function && self.call_function(part, word, &args[1..]) {
            return;
        }
        let is_plain = args[0].literal().is_some() && !is_function;
        self.parts[part].allowable = is_plain && !self.altered;
        let is_trusted = self.parts[part].allowable && system_program(word).is_some();

        let name = base_name(word);
        let in_shell = call.reach != Reach::Programs && name == word;
        let builtin = if in_shell { self.builtin(part, name, call) } else { None };
        let is_builtin = builtin.is_some() || in_shell && BUILTINS.contains(&name);
        let judgement = self.judge_program(part, name, call, builtin);
        if word.contains('/') && system_program(word).is_none() {
            self.run_file(part, &args[0], None, &args[1..]);
        }
        // An unknown name may be `cd`, `eval` or any other builtin.
        if !is_plain && call.reach != Reach::Programs {
            self.lose_track();
        }
        let (needs, family) = match judgement {
            Judgement::Read(needs) => (Some(needs), None),
            Judgement::Program { needs, family } => (needs, family),
            Judgement::Opaque => (None, None),
        };
        if is_trusted && self.parts[part].findings.is_empty() {
            self.parts[part].family = family;
            if let Some(needs) = needs {
                self.grant_read(part, (!is_builtin).then_some(word), needs);
            }
        }
    }

    /// Runs `args` as a command of its own, one level further in.
    fn run_inner(&mut self, args: &[Arg], reach: Reach) {
        let text = Arg::join(args).text;
        self.deeper(|judge| judge.run(Call { text: &text, args, reach }));
    }

    fn judge_program(
        &mut self,
        part: usize,
        name: &str,
        call: Call,
        builtin: Option<Judgement>,
    ) -> Judgement {
        let args = &call.args[1..];
        if name == "git" {
            return self.git(part, call);
        }
        let entry = lookup(name);
        self.label_dangers(part, entry, name, args);
        if let Some(judgement) = builtin.or_else(|| self.wrapper(part, entry, call, args)) {
            return judgement;
        }
        if let Some(interpreter) = entry.interpreter {
            return self.interpreter(part, interpreter, name, args);
        }
        self.emit_output(name, args);
        let runs_arguments = self.runs_arguments(part, entry, name, args);
        match name {
            _ if runs_arguments => Judgement::Opaque,
            "find" => self.find(part, args),
            "fd" | "fdfind" if self.fd_runs_command(args) => Judgement::Opaque,
            "sed" if !sed::runs_nothing(args) => Judgement::Opaque,
            "test" | "[" => self.builtin(part, name, call).unwrap_or(Judgement::Opaque),
            _ => Judgement::Program {
                needs: self.plain_read(entry, name, args),
                family: family::of(name, args),
            },
        }
    }
}

/// To bash, a carriage return or a byte-order mark is part of the word. The command is labelled as
/// its author meant it all the same, and the changed words count as guesses.
fn without_line_end_marks(args: &[Arg]) -> Cow<'_, [Arg]> {
    fn trimmed(arg: &Arg) -> Option<&str> {
        let text = arg.text.trim_start_matches('\u{feff}').trim_end_matches('\r');
        (!text.is_empty() && text.len() < arg.text.len()).then_some(text)
    }
    if args.iter().all(|arg| trimmed(arg).is_none()) {
        return args.into();
    }
    let clean = |arg: &Arg| trimmed(arg).map(|text| Arg { text: text.into(), certain: false, ..arg.clone() });
    args.iter().map(|arg| clean(arg).unwrap_or_else(|| arg.clone())).collect()
}
