//! What is known of the shell's variables.
//!
//! Every assignment goes into a journal, so that leaving a subshell or a branch costs only as much as
//! was assigned inside it.

use std::collections::HashMap;
use std::rc::Rc;

use execgate_protocol::Class;

use crate::Part;
use crate::arg::{Arg, Origin};
use crate::judge::Judge;
use crate::paths::join;
use crate::syntax::is_number;
use crate::tables::PROGRAMS;

struct Variable {
    value: Arg,
    assigned: usize,
    /// When its exact value was last relied on.
    used: usize,
    /// When it was last relied on to be a number.
    counted: usize,
}

#[derive(Default)]
pub(crate) struct Variables {
    current: HashMap<String, Variable>,
    /// Each assigned name, with what it replaced.
    journal: Vec<(String, Option<Variable>)>,
    clock: usize,
    /// Values assigned before this are only guesses.
    trusted_from: usize,
    /// Functions defined before this belong to a parent shell.
    shell_from: usize,
    /// `$1` and on. These are only ever guesses.
    pub positional: Rc<[Arg]>,
}

pub(crate) struct Mark {
    entries: usize,
    clock: usize,
    trusted_from: usize,
    shell_from: usize,
    positional: Rc<[Arg]>,
}

impl Variables {
    fn tick(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    pub fn set(&mut self, name: &str, value: Arg) {
        let variable = Variable { value, assigned: self.tick(), used: 0, counted: 0 };
        let replaced = self.current.insert(name.into(), variable);
        self.journal.push((name.into(), replaced));
    }

    pub fn set_positional(&mut self, args: &[Arg]) {
        self.positional = args.into();
    }

    /// The value, with no claim that it is relied on.
    pub fn peek(&self, name: &str) -> Option<&Arg> {
        self.current.get(name).map(|variable| &variable.value)
    }

    fn get(&mut self, name: &str) -> Option<Arg> {
        let now = self.tick();
        let variable = self.current.get_mut(name)?;
        let mut value = variable.value.clone();
        if variable.assigned < self.trusted_from {
            (value.certain, value.numeric) = (false, false);
        }
        if value.certain {
            variable.used = now;
        } else if value.numeric {
            variable.counted = now;
        }
        Some(value)
    }

    pub fn is_numeric(&mut self, name: &str) -> bool {
        let (now, trusted_from) = (self.tick(), self.trusted_from);
        let variable =
            self.current.get_mut(name).filter(|it| it.value.numeric && it.assigned >= trusted_from);
        variable.map(|variable| variable.counted = now).is_some()
    }

    /// Whether `name` was assigned in this very shell, on every path that leads here.
    pub fn is_surely_set(&self, name: &str) -> bool {
        self.current
            .get(name)
            .is_some_and(|variable| variable.value.certain && variable.assigned >= self.shell_from)
    }

    pub fn distrust_all(&mut self) {
        self.trusted_from = self.tick();
    }

    pub fn start_shell(&mut self) {
        self.distrust_all();
        self.shell_from = self.trusted_from;
    }

    pub fn mark(&mut self) -> Mark {
        let (trusted_from, shell_from, positional) =
            (self.trusted_from, self.shell_from, self.positional.clone());
        Mark { entries: self.journal.len(), clock: self.tick(), trusted_from, shell_from, positional }
    }

    pub fn undo(&mut self, mark: Mark) {
        for (name, replaced) in self.journal.drain(mark.entries..).rev() {
            match replaced {
                Some(variable) => self.current.insert(name, variable),
                None => self.current.remove(&name),
            };
        }
        (self.trusted_from, self.shell_from, self.positional) =
            (mark.trusted_from, mark.shell_from, mark.positional);
    }

    /// Turns what was assigned since `mark` into guesses.
    pub fn doubt(&mut self, mark: &Mark) {
        for (name, replaced) in &self.journal[mark.entries..] {
            if let Some(variable) = self.current.get_mut(name) {
                variable.value.certain = false;
                variable.value.numeric &= replaced
                    .as_ref()
                    .is_some_and(|old| old.value.numeric && old.assigned >= self.trusted_from);
            }
        }
    }

    /// Whether a loop that began at `mark` relied on a value from before it, and then replaced it.
    pub fn relied_on_first_round(&self, mark: &Mark) -> bool {
        self.journal[mark.entries..].iter().any(|(name, replaced)| {
            replaced.as_ref().is_some_and(|old| {
                let stays_numeric = self.peek(name).is_some_and(|value| value.numeric);
                old.assigned < mark.clock
                    && (old.used > mark.clock || old.counted > mark.clock && !stays_numeric)
            })
        })
    }
}

/// Whether putting this in a command's environment leaves what runs unchanged.
pub(crate) fn is_harmless_setting(name: &str, value: &Arg) -> bool {
    let environment = &PROGRAMS.environment;
    value.literal().is_some_and(|value| {
        environment.harmless.matches(name) && !value.starts_with(['/', ':', '.'])
            || environment.pagers.has(name) && matches!(value, "" | "cat")
    })
}

impl Judge {
    /// The value of `$name`.
    pub(super) fn variable(&mut self, name: &str) -> Arg {
        let mut value = self.variables.get(name).unwrap_or_else(|| match name {
            "HOME" => Arg::new(&self.home),
            "PWD" => self.folders.only().map_or(Arg::unknown(Origin::Local), Arg::new),
            "IFS" => Arg::new(" \t\n"),
            "HISTFILE" => Arg::guess(join(&self.home, ".bash_history"), Origin::Local),
            "SHELL" | "BASH" | "0" => Arg::guess("bash", Origin::Local),
            "?" | "#" | "$" | "!" | "RANDOM" | "SECONDS" | "LINENO" | "UID" | "EUID" | "PPID" => {
                Arg::number()
            }
            _ => {
                let index = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
                match index.and_then(|index| self.variables.positional.get(index)) {
                    Some(arg) => Arg { certain: false, numeric: false, ..arg.clone() },
                    None => Arg::unknown(Origin::Local),
                }
            }
        });
        value.certain &= !self.altered;
        if self.charge(value.text.len()) { value } else { Arg::unknown(Origin::Local) }
    }

    /// Records an assignment. One that can change what runs becomes a part of its own, quoting `text`.
    pub(super) fn assign(&mut self, name: &str, mut value: Arg, text: &str) {
        let environment = &PROGRAMS.environment;
        if environment.evaluated.matches(name) {
            self.not_understood(text);
            self.altered = true;
        } else if environment.sensitive.matches(name) && !is_harmless_setting(name, &value) {
            self.push(Part::new(text, Class::Act));
            self.altered = true;
        }
        value.numeric |= value.literal().is_some_and(is_number);
        if environment.dynamic.matches(name) {
            (value.certain, value.numeric) = (false, false);
        }
        self.variables.set(name, value);
    }
}
