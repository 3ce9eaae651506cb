//! Programs that run another command: `env`, `timeout`, `sudo`, `xargs` and the like.

use std::rc::Rc;

use super::dangers::has_subcommand;
use super::{Call, Judgement, Reach};
use crate::arg::{Arg, Feed, HOLE};
use crate::judge::Judge;
use crate::options::Parsed;
use crate::shell::{Assignment, is_harmless_setting};
use crate::tables::{Entry, Style, Wrapper};

/// How many words of known input are followed into the command of `xargs`.
const MOST_INPUT_WORDS: usize = 16;

impl Judge {
    /// Judges the call if it is one of a wrapper, and the command that it wraps as a further part.
    pub(super) fn wrapper(
        &mut self,
        part: usize,
        entry: &Entry,
        call: Call,
        args: &[Arg],
    ) -> Option<Judgement> {
        let operands = || args.iter().enumerate().filter(|(_, arg)| !arg.text.starts_with('-'));
        let wrapper =
            entry.wrappers.iter().find(|it| has_subcommand(&it.subcommand, operands().map(|it| it.1)))?;
        let last_word = operands().take(wrapper.subcommand.iter().count()).last();
        let args = &args[last_word.map_or(0, |(at, _)| at + 1)..];

        let (options, command) = split(wrapper, args);
        if options.has_any(&wrapper.inert) {
            self.emit_output("which", command);
            return Some(if wrapper.harmless.is_some() {
                Judgement::Read(Vec::new())
            } else {
                Judgement::Opaque
            });
        }
        let own = &args[..args.len() - command.len()];
        // An unknown word before the command may be an option, or split into the command itself.
        if own.iter().any(|arg| arg.splits || arg.text.starts_with(HOLE) && !arg.numeric) {
            self.parts[part].add_label("not-understood");
        }
        let mut is_harmless = !command.is_empty()
            && own.iter().all(|arg| arg.literal().is_some() || arg.numeric)
            && wrapper
                .harmless
                .as_ref()
                .is_some_and(|it| options.options.iter().all(|option| it.has(&option.name)));
        if wrapper.style == Style::Builtin && call.reach != Reach::Programs {
            self.run_inner(command, Reach::Builtins);
        } else {
            self.subshell(|judge| {
                if wrapper.style == Style::Environment {
                    judge.altered |= !options.options.is_empty();
                    is_harmless &= judge.inherit_all(own, call.text);
                }
                options.values(&wrapper.chdir).for_each(|folder| judge.enter(folder));
                judge.wrapped(part, wrapper, &options, command);
            });
        }
        Some(if is_harmless { Judgement::Read(Vec::new()) } else { Judgement::Opaque })
    }

    /// Takes on the `NAME=value` words among `args`. Returns whether they are all harmless.
    fn inherit_all(&mut self, args: &[Arg], text: &str) -> bool {
        let mut is_harmless = !args.iter().any(|arg| arg.is("-"));
        for Assignment { name, value } in args.iter().filter_map(Assignment::split) {
            is_harmless &= is_harmless_setting(name, &value);
            self.inherit(name, &value, text);
        }
        self.altered |= !is_harmless;
        is_harmless
    }

    fn wrapped(&mut self, part: usize, wrapper: &Wrapper, options: &Parsed, command: &[Arg]) {
        let mut scripts: Vec<_> = options.values(&wrapper.script).cloned().collect();
        match wrapper.style {
            Style::Environment if !scripts.is_empty() => {
                // `env -S` splits by rules of its own, which a shell's only approach.
                scripts.extend_from_slice(command);
                let joined = Arg::join(&scripts);
                let text = format!("env {}", joined.text.replace("\\_", " "));
                scripts = vec![Arg::guess(text, joined.origin)];
            }
            Style::Joined if !command.is_empty() => scripts.push(Arg::join(command)),
            Style::Input => self.xargs(options, command),
            _ if !command.is_empty() => self.run_inner(command, Reach::Programs),
            // `su` and `sudo -s` start a shell that reads its input.
            _ if scripts.is_empty()
                && (wrapper.style == Style::None
                    || !wrapper.inert.is_empty() && (options.has("-s") || options.has("-i"))) =>
            {
                self.run_inner(&[Arg::new("sh")], Reach::Programs);
            }
            _ => {}
        }
        for script in &scripts {
            self.label_code(part, script);
            self.child_shell(script, &[]);
        }
    }

    fn xargs(&mut self, options: &Parsed, command: &[Arg]) {
        let input = self.stdin.clone();
        let guess = |text: &str| Arg { splits: true, ..Arg::guess(text, input.origin) };
        let placeholder = options.options.iter().find_map(|option| match option.name.as_str() {
            "-I" | "-i" | "--replace" => Some(option.value.as_ref().map_or("{}", |value| &value.text)),
            _ => None,
        });
        let mut words = if command.is_empty() { vec![Arg::new("echo")] } else { command.to_vec() };
        self.charge(input.text.len());
        if let Some(placeholder) = placeholder.filter(|placeholder| !placeholder.is_empty()) {
            let hole = HOLE.to_string();
            let line = input.text.lines().next().filter(|line| !line.is_empty()).unwrap_or(&hole);
            for word in words.iter_mut().filter(|word| word.text.contains(placeholder)) {
                if self.charge(word.text.matches(placeholder).count() * line.len()) {
                    *word = Arg { splits: false, ..guess(&word.text.replace(placeholder, line)) };
                }
            }
        } else {
            words.extend(input.text.split_whitespace().take(MOST_INPUT_WORDS).map(guess));
            words.push(Arg { splits: true, ..Arg::unknown(input.origin) });
        }
        self.with_stdin(Rc::new(Feed::default()), |judge| judge.run_inner(&words, Reach::Programs));
    }
}

/// Separates a wrapper's own options from the command.
fn split<'a>(wrapper: &Wrapper, args: &'a [Arg]) -> (Parsed<'a>, &'a [Arg]) {
    let takes_value = |name: &str| wrapper.values.has_option(name);
    if wrapper.style == Style::None {
        return (Parsed::new(args, takes_value), &[]);
    }
    let (mut options, rest) = Parsed::leading(args, takes_value);
    let mut command = rest.get(wrapper.skip..).unwrap_or_default();
    if wrapper.skip > 0 {
        let (more, rest) = Parsed::leading(command, takes_value);
        options.options.extend(more.options);
        command = rest;
    }
    if wrapper.style == Style::Environment {
        command =
            &command[command.iter().take_while(|arg| arg.text == "-" || arg.text.contains('=')).count()..];
    }
    (options, command)
}
