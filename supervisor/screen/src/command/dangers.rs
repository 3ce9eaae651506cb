//! Matches a command against the rules of `dangers.toml`, and the runners of `programs.toml`.

use crate::arg::{Arg, Origin};
use crate::judge::Judge;
use crate::options::{Names, Parsed};
use crate::tables::{At, CommandRule, Condition, DANGERS, Entry, Language};

/// Whether the operands start with the words of `subcommand`.
pub(super) fn has_subcommand<'a>(subcommand: &Names, operands: impl IntoIterator<Item = &'a Arg>) -> bool {
    let mut operands = operands.into_iter();
    subcommand
        .iter()
        .all(|words| operands.next().is_some_and(|arg| words.split('|').any(|word| word == arg.text)))
}

fn parse<'a>(key: &str, args: &'a [Arg]) -> Parsed<'a> {
    let values = DANGERS.values.get(key);
    Parsed::new(args, |option| values.is_some_and(|values| values.has_option(option)))
}

impl Judge {
    /// `key` names the entry of `[values]` that describes the command's options.
    pub(super) fn label_dangers(&mut self, part: usize, entry: &Entry, key: &str, args: &[Arg]) {
        if entry.dangers.is_empty()
            || matches!(args, [only] if ["--help", "--version", "-V"].iter().any(|it| only.is(it)))
        {
            return;
        }
        let parsed = parse(key, args);
        for rule in &entry.dangers {
            if self.rule_matches(rule, &parsed) {
                self.parts[part].add_label(&rule.label);
            }
        }
    }

    /// Whether the command runs something that its arguments name. What can be seen of that is judged.
    pub(super) fn runs_arguments(&mut self, part: usize, entry: &Entry, key: &str, args: &[Arg]) -> bool {
        if entry.runners.is_empty() {
            return false;
        }
        let parsed = parse(key, args);
        let mut runs = false;
        for rule in &entry.runners {
            if !self.rule_matches(rule, &parsed) {
                continue;
            }
            runs = true;
            for script in parsed.values(&rule.script) {
                self.label_code(part, script);
                self.child_shell(script, &[]);
            }
            self.subshell(|judge| {
                if !rule.script_file.is_empty() {
                    let folders =
                        parsed.options.iter().filter(|it| matches!(it.name.as_str(), "-C" | "--directory"));
                    folders.filter_map(|it| it.value.as_ref()).for_each(|folder| judge.enter(folder));
                }
                parsed
                    .values(&rule.script_file)
                    .for_each(|file| judge.run_file(part, file, Some(Language::Other), &[]));
            });
        }
        runs
    }

    fn rule_matches(&mut self, rule: &CommandRule, parsed: &Parsed) -> bool {
        if !has_subcommand(&rule.subcommand, parsed.operands.iter().copied()) {
            return false;
        }
        let skipped = rule.subcommand.iter().count();
        let operands = &parsed.operands[skipped..];
        let has_operand = |names: &Names| operands.iter().any(|arg| names.matches(&arg.text));
        let is_excused = parsed.has_any(&rule.unless)
            || operands.iter().any(|arg| !arg.text.starts_with('-') && rule.unless.has(&arg.text));
        let holds = |condition| match condition {
            Condition::AfterSeparator => {
                parsed.separator.is_some_and(|before| before < parsed.operands.len())
            }
            Condition::SeveralOperands => operands.len() > 1,
            Condition::SearchResult => operands.iter().any(|arg| arg.origin == Origin::Search),
            Condition::Pattern => operands.iter().any(|arg| arg.pattern.is_some()),
            Condition::Shrinks => !parsed
                .options
                .iter()
                .filter_map(|it| it.value.as_ref())
                .any(|size| size.text.starts_with(['+', '>'])),
        };
        let targets =
            if rule.at == At::Last { &operands[operands.len().saturating_sub(1)..] } else { operands };
        [&rule.flags, &rule.also].into_iter().all(|flags| flags.is_empty() || parsed.has_any(flags))
            && !is_excused
            && (rule.operand.is_empty() || has_operand(&rule.operand))
            && rule.when.is_none_or(holds)
            && rule.target.is_none_or(|place| {
                let mut targets = targets.iter().filter(|arg| arg.text.starts_with(&rule.prefix));
                targets.any(|arg| self.is_place(&arg.after(rule.prefix.len()), place))
            })
    }
}
