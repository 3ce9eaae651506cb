//! Git, whose global options come before a subcommand with options of its own.

use super::{Call, Judgement, Reach, family};
use crate::arg::{Arg, Feed};
use crate::judge::Judge;
use crate::options::{Opt, Parsed};
use crate::tables::lookup;

pub(crate) const GLOBAL_OPTIONS_WITH_VALUE: [&str; 8] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
    "--super-prefix",
];
const HARMLESS_GLOBAL_OPTIONS: [&str; 6] =
    ["-C", "-P", "--no-pager", "--no-optional-locks", "--literal-pathspecs", "--version"];

/// Whether `-c SETTING` changes only how the output looks.
fn is_cosmetic(setting: &str) -> bool {
    let setting = setting.to_ascii_lowercase();
    setting == "core.pager=cat" || ["color.", "core.quotepath="].iter().any(|key| setting.starts_with(key))
}

impl Judge {
    pub(super) fn git(&mut self, part: usize, call: Call) -> Judgement {
        let (globals, args) =
            Parsed::leading(&call.args[1..], |name| GLOBAL_OPTIONS_WITH_VALUE.contains(&name));
        let mut judgement = Judgement::Opaque;
        self.subshell(|judge| {
            let mut needs = Vec::new();
            let mut is_plain = call.args[..call.args.len() - args.len()].iter().all(|arg| !arg.splits);
            for Opt { name, value } in &globals.options {
                match (name.as_str(), value) {
                    ("-C", Some(folder)) => {
                        is_plain &= judge.need_inside(folder, &mut needs).is_some();
                        judge.enter(folder);
                    }
                    ("-c", Some(setting)) if setting.literal().is_some_and(is_cosmetic) => continue,
                    ("-c", Some(setting)) => judge.git_setting(setting, args),
                    _ => {}
                }
                if !HARMLESS_GLOBAL_OPTIONS.contains(&name.as_str()) {
                    is_plain = false;
                    judge.parts[part].allowable = false;
                }
            }
            judgement = match judge.git_subcommand(part, call, args) {
                _ if !is_plain => Judgement::Opaque,
                _ if args.is_empty() => Judgement::Read(needs),
                Judgement::Program { needs: Some(more), family } => {
                    needs.extend(more);
                    Judgement::Program { needs: Some(needs), family }
                }
                other => other,
            };
        });
        judgement
    }

    fn git_subcommand(&mut self, part: usize, call: Call, args: &[Arg]) -> Judgement {
        self.emit(&Feed::unknown(self.stdin.origin));
        let Some(subcommand) = args.first() else { return Judgement::Opaque };
        let (entry, key) = (lookup("git"), format!("git:{}", subcommand.text));
        self.label_dangers(part, entry, &key, args);
        if self.wrapper(part, entry, call, args).is_some() || self.runs_arguments(part, entry, &key, args) {
            return Judgement::Opaque;
        }
        let inner = args.get(1).and_then(Arg::literal).map(|word| lookup(&format!("{key}:{word}")));
        let (entry, rest) = match inner.filter(|entry| entry.read.is_some()) {
            Some(entry) => (entry, &args[2..]),
            None => (lookup(&key), &args[1..]),
        };
        let is_named = subcommand.literal().is_some_and(|word| !word.contains([':', '.']));
        let mut needs = self.plain_read(entry, &key, rest).filter(|_| is_named);
        // Git reads the repository around its working directory, whatever its operands.
        if let Some(paths) = &mut needs
            && self.need_inside(&Arg::new("."), paths).is_none()
        {
            needs = None;
        }
        Judgement::Program { needs, family: family::of("git", args) }
    }

    /// Judges the command in `-c alias.x=...` or `-c core.pager=...`.
    fn git_setting(&mut self, setting: &Arg, args: &[Arg]) {
        let Some((key, _)) = setting.text.split_once('=') else { return };
        let value = setting.after(key.len() + 1);
        let key = key.to_ascii_lowercase();
        let is_alias = key.starts_with("alias.");
        if value.text.starts_with('!') {
            self.child_shell(&value.after(1), &[]);
        } else if is_alias && self.charge(args.iter().map(|arg| arg.text.len() + 4).sum()) {
            let words =
                value.text.split_whitespace().map(|word| Arg { certain: value.certain, ..Arg::new(word) });
            let command: Vec<_> =
                [Arg::new("git")].into_iter().chain(words).chain(args.iter().skip(1).cloned()).collect();
            self.run_inner(&command, Reach::Programs);
        } else if ["pager", "editor", "command", "fsmonitor", "external"].iter().any(|end| key.ends_with(end))
        {
            self.child_shell(&Arg { certain: false, ..value }, &[]);
        }
    }
}
