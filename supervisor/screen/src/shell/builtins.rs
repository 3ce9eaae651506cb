//! Builtins that change the shell or run code in it.

use super::functions::variable_of;
use super::is_harmless_setting;
use super::simple::Assignment;
use crate::arg::{Arg, Feed, HOLE, Origin};
use crate::command::{Call, Judgement};
use crate::judge::Judge;
use crate::options::Parsed;
use crate::paths::Folders;
use crate::syntax::{is_name, is_number};
use crate::tables::Language;

impl Judge {
    /// Judges the call if `name` is one of these builtins.
    pub fn builtin(&mut self, part: usize, name: &str, call: Call) -> Option<Judgement> {
        let args = &call.args[1..];
        Some(match name {
            "cd" | "pushd" | "popd" => self.change_folder(name, args),
            "test" | "[" => self.test(part, args),
            "set" => self.set(args),
            "export" | "local" | "declare" | "typeset" | "readonly" => self.declare(part, name, call),
            "read" | "mapfile" | "readarray" | "getopts" | "unset" => self.assign_names(part, name, call),
            "printf" => return self.printf_to_variable(part, call),
            "let" => {
                args.iter().for_each(|arg| self.evaluate_arg(arg, call.text));
                Judgement::Opaque
            }
            "exit" | "return" | "break" | "continue" => Judgement::Read(Vec::new()),
            "wait"
                if args
                    .iter()
                    .all(|arg| arg.numeric || arg.literal().is_some_and(|it| !it.contains('p'))) =>
            {
                Judgement::Read(Vec::new())
            }
            "shift" => {
                let rest = self.variables.positional.get(1..).unwrap_or_default().to_vec();
                self.charge(rest.iter().map(|arg| arg.text.len() + 8).sum());
                self.variables.set_positional(&rest);
                Judgement::Read(Vec::new())
            }
            "eval" => self.eval(part, without_separator(args)),
            "source" | "." => {
                if let Some((file, args)) = without_separator(args).split_first() {
                    self.run_file(part, file, Some(Language::Shell), args);
                }
                self.lose_track();
                Judgement::Opaque
            }
            "trap" => self.trap(part, without_separator(args)),
            "alias" => {
                self.altered = true;
                for alias in args.iter().filter(|arg| arg.text.contains(['=', HOLE])) {
                    self.parts[part].add_label("not-understood");
                    let value = alias.after(alias.text.find('=').map_or(0, |at| at + 1));
                    self.deeper(|judge| {
                        judge.later(|judge| judge.shell_source(&Arg { certain: false, ..value }))
                    });
                }
                Judgement::Opaque
            }
            "shopt" | "umask" | "ulimit" => {
                self.altered |= name == "shopt";
                Judgement::Opaque
            }
            "hash" | "enable" | "bind" | "complete" | "compgen" | "fc" | "jobs" | "wait" => {
                let is_plain = matches!(name, "hash" | "jobs")
                    && args.iter().all(|arg| {
                        matches!(arg.literal(), Some("-r" | "-l")) || name == "jobs" && arg.is("-p")
                    });
                if !is_plain {
                    self.parts[part].add_label("not-understood");
                    self.altered = true;
                }
                Judgement::Opaque
            }
            _ => return None,
        })
    }

    fn change_folder(&mut self, name: &str, args: &[Arg]) -> Judgement {
        let (options, operands) = Parsed::leading(args, |_| false);
        let target = match operands {
            [] if name == "cd" => self.variable("HOME"),
            [target] if name != "popd" && target.text != "-" && !target.text.starts_with('+') => {
                target.clone()
            }
            _ => Arg::unknown(Origin::Local),
        };
        let mut needs = Vec::new();
        // With `-P`, `..` leaves a link's target, which cannot be told from the text.
        let is_plain = name == "cd" && options.options.is_empty() && target.feed.is_none();
        let is_inside = is_plain && self.need_inside(&target, &mut needs).is_some();
        let before = self.folders.clone();
        self.enter(&target);
        if !options.options.is_empty() {
            self.folders = self.folders.union(&Folders::unknown());
        }
        self.folders_on_failure = Some(before);
        self.moves += 1;
        if is_inside && !target.text.starts_with("/dev/") {
            Judgement::Read(needs)
        } else {
            Judgement::Opaque
        }
    }

    /// Makes `target` the working directory.
    pub fn enter(&mut self, target: &Arg) {
        let guess =
            if target.text.starts_with(HOLE) || target.pattern.is_some() || !self.charge(self.folders.size())
            {
                Folders::unknown()
            } else {
                Folders::new(self.folders.resolve(&target.text))
            };
        self.folders = if target.certain { guess } else { guess.union(&Folders::unknown()) };
    }

    fn set(&mut self, args: &[Arg]) -> Judgement {
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            let Some(letters) = arg.text.strip_prefix(['-', '+']).filter(|letters| *letters != "-") else {
                self.altered |= arg.literal().is_none();
                let operands = &args[args.len() - rest.len() - 1..];
                self.variables.set_positional(without_separator(operands));
                return Judgement::Opaque;
            };
            let is_harmless = |letter| match letter {
                'o' => rest.next().is_some_and(|name| {
                    matches!(name.literal(), Some("pipefail" | "errexit" | "nounset" | "xtrace" | "errtrace"))
                }),
                _ => "euxvE".contains(letter),
            };
            if !arg.certain || !letters.chars().all(is_harmless) {
                self.altered = true;
                return Judgement::Opaque;
            }
        }
        if args.is_empty() { Judgement::Opaque } else { Judgement::Read(Vec::new()) }
    }

    fn declare(&mut self, part: usize, builtin: &str, call: Call) -> Judgement {
        let (options, operands) = Parsed::leading(&call.args[1..], |_| false);
        let has_options = !options.options.is_empty();
        // These attributes make later assignments evaluate their values, or reach other names.
        let mut is_understood = builtin == "export" || !["-i", "-n"].iter().any(|flag| options.has(flag));
        let is_array = options.has("-a") || options.has("-A");
        let mut alters = has_options || builtin == "readonly";
        for operand in operands {
            let name = operand.text.split('=').next().unwrap_or_default().trim_end_matches('+');
            is_understood &= is_name(name) && !operand.splits;
            let mut value = Assignment::split(operand).map_or(Arg::unknown(Origin::Local), |it| it.value);
            is_understood &= !value.text.starts_with('(') && (!is_array || !operand.text.contains(HOLE));
            alters |= builtin == "export" && !is_harmless_setting(name, &value);
            // `local` fails outside a function.
            if builtin == "local" && !self.functions.is_in_call() {
                value = Arg::guess(value.text, value.origin);
            }
            self.assign(name, value, call.text);
        }
        if !is_understood {
            self.parts[part].add_label("not-understood");
        }
        self.altered |= alters || !is_understood;
        if operands.is_empty() { Judgement::Opaque } else { Judgement::Read(Vec::new()) }
    }

    /// Builtins whose operands name the variables that they set.
    fn assign_names(&mut self, part: usize, builtin: &str, call: Call) -> Judgement {
        let values = match builtin {
            "read" => "dinNptu",
            "mapfile" | "readarray" => "dnOsuCc",
            _ => "",
        };
        let (options, operands) =
            Parsed::leading(&call.args[1..], |name| name.ends_with(|c| values.contains(c)));
        let names = if builtin == "getopts" { operands.get(1..2).unwrap_or_default() } else { operands };
        let is_plain = |name: &Arg| name.literal().is_some_and(is_name);
        let has_odd_options = call.args[..call.args.len() - operands.len()].iter().any(|arg| arg.splits)
            || options.has("-C")
            || options.options.iter().any(|option| !"-dinNptuOscaersfv".contains(&option.name[1..]));
        if has_odd_options || !names.iter().all(is_plain) {
            self.parts[part].add_label("not-understood");
            self.altered = true;
        }
        // `read -aNAME` spells a name with the option letters.
        self.altered |= options.has("-a") && options.options.last().is_some_and(|last| last.name != "-a");
        for name in names {
            self.assign(&name.text, Arg::unknown(self.stdin.origin), call.text);
            if builtin == "unset" && self.functions.has(&name.text) {
                self.variables.set(&variable_of(&name.text), Arg::unknown(Origin::Local));
            }
        }
        // With a zero count or time, `read` succeeds without consuming anything.
        let consumes =
            options.options.iter().all(|option| matches!(option.name.as_str(), "-r" | "-d" | "-a"));
        if builtin == "read" && consumes { Judgement::Read(Vec::new()) } else { Judgement::Opaque }
    }

    /// `printf` assigns with `-v` and with `%n`. Returns `None` if it only prints.
    fn printf_to_variable(&mut self, part: usize, call: Call) -> Option<Judgement> {
        let args = &call.args[1..];
        let format = without_separator(args).first()?;
        let counts =
            |spec: &str| spec.trim_start_matches(|c| "#'-+ .*0123456789hjlLtz".contains(c)).starts_with('n');
        let may_count = |format: &Arg| format.text.replace("%%", "").split('%').skip(1).any(counts);
        match (format.literal(), args.get(1).and_then(Arg::literal)) {
            (Some("-v"), Some(name))
                if is_name(name) && args.get(2).is_none_or(|it| it.certain && !may_count(it)) =>
            {
                self.assign(name, Arg::unknown(Arg::join(args).origin), call.text);
            }
            (Some(text), _) if !text.starts_with("-v") && !may_count(format) => return None,
            // Without a second word there is nothing for it to assign.
            (None, _) if args.len() == 1 && !format.splits => return None,
            _ => {
                self.parts[part].add_label("not-understood");
                self.emit(&Feed::unknown(Arg::join(args).origin));
                self.altered = true;
            }
        }
        Some(Judgement::Opaque)
    }

    fn eval(&mut self, part: usize, args: &[Arg]) -> Judgement {
        let source = Arg::join(args);
        self.label_code(part, &source);
        let before = self.folders.clone();
        self.deeper(|judge| judge.shell_source(&source));
        self.folders = self.folders.union(&before);
        if !source.certain {
            self.lose_track();
        }
        Judgement::Read(Vec::new())
    }

    fn trap(&mut self, part: usize, args: &[Arg]) -> Judgement {
        if let Some((action, signals)) = args.split_first()
            && !action.literal().is_some_and(|text| text.starts_with('-') || is_number(text))
        {
            self.label_code(part, action);
            self.deeper(|judge| judge.later(|judge| judge.shell_source(action)));
            // Any other trap can run between two commands.
            if !signals.iter().all(|signal| signal.is("EXIT") || signal.is("0")) {
                self.lose_track();
            }
        }
        Judgement::Opaque
    }
}

fn without_separator(args: &[Arg]) -> &[Arg] {
    match args {
        [first, rest @ ..] if first.is("--") => rest,
        _ => args,
    }
}
