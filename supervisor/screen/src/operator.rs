//! The operator's own allow, ask and deny rules.
//!
//! Deny and ask match loosely, so that a respelling does not dodge them. Allow matches strictly.

use std::borrow::Cow;

use execgate_protocol::{Class, Severity};
use regex::Regex;
use serde::Deserialize;

use crate::command::git::GLOBAL_OPTIONS_WITH_VALUE;
use crate::paths::{base_name, system_program};
use crate::{Part, Source, Verdict};

/// One `[[rules]]` entry of the policy file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Entry")]
pub struct Rule {
    action: Action,
    matcher: Matcher,
    reason: Option<String>,
}

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug)]
enum Matcher {
    Program { program: String, args: Vec<String> },
    Regex(Regex),
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Program { program: a, args: x }, Self::Program { program: b, args: y }) => {
                a == b && x == y
            }
            (Self::Regex(a), Self::Regex(b)) => a.as_str() == b.as_str(),
            _ => false,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    action: Action,
    program: Option<String>,
    args: Option<Vec<String>>,
    regex: Option<String>,
    reason: Option<String>,
}

impl TryFrom<Entry> for Rule {
    type Error = String;

    fn try_from(entry: Entry) -> Result<Self, String> {
        let matcher = match (entry.program, entry.args, entry.regex) {
            (Some(_), _, Some(_)) => return Err("a rule takes `program` or `regex`, not both".into()),
            (None, Some(_), _) => return Err("a rule with `args` needs a `program`".into()),
            (None, None, None) => return Err("a rule needs a `program` or a `regex`".into()),
            (Some(program), _, None) if program.is_empty() || program.contains(char::is_whitespace) => {
                return Err(format!("`program` must be one word, not {program:?}; put the rest in `args`"));
            }
            (Some(program), args, None) => Matcher::Program { program, args: args.unwrap_or_default() },
            (None, None, Some(regex)) if regex.is_empty() => return Err("a rule's `regex` is empty".into()),
            (None, None, Some(regex)) => Matcher::Regex(
                Regex::new(&regex).map_err(|error| format!("a rule's `regex` is not valid: {error}"))?,
            ),
        };
        Ok(Self { action: entry.action, matcher, reason: entry.reason })
    }
}

/// Applies the operator's rules to each part. Deny beats ask, ask beats allow, and all beat the labels.
pub fn apply_rules(verdict: &mut Verdict, rules: &[Rule], source: &Source) {
    if rules.is_empty() {
        return;
    }
    let source = match source {
        Source::Shell(text) | Source::Python(text) => Cow::from(text),
        Source::Argv(words) => Cow::from(words.join(" ")),
    };
    let unparsed = verdict.parts.iter().any(|part| part.has_label("unparsed"));
    let mut strongest: Vec<Option<(Action, &Rule)>> = vec![None; verdict.parts.len()];
    let mut on_source = Vec::new();
    for rule in rules.iter().filter(|rule| !(unparsed && rule.action == Action::Allow)) {
        let mut matched = false;
        for (part, best) in verdict.parts.iter().zip(&mut strongest) {
            let Some(action) = rule.action_on(part) else { continue };
            matched |= action == rule.action;
            if best.is_none_or(|(other, _)| action > other) {
                *best = Some((action, rule));
            }
        }
        if !matched && let Some(text) = rule.find_in_source(&source, unparsed) {
            let mut part = Part::new(text, Class::Act);
            rule.apply(rule.action, &mut part);
            on_source.push(part);
        }
    }
    for (part, best) in verdict.parts.iter_mut().zip(strongest) {
        if let Some((action, rule)) = best {
            rule.apply(action, part);
        }
    }
    verdict.parts.append(&mut on_source);
}

impl Rule {
    /// What the rule does to a part. A deny that only may match, because a word is unknown, asks.
    fn action_on(&self, part: &Part) -> Option<Action> {
        if self.action == Action::Allow {
            return (part.allowable && self.covers(part)).then_some(Action::Allow);
        }
        match &self.matcher {
            Matcher::Regex(regex) => {
                let line = command_line(part);
                (regex.is_match(&part.text) || !line.is_empty() && regex.is_match(&line))
                    .then_some(self.action)
            }
            Matcher::Program { program, args } => {
                let hidden = part.has_label("not-understood").then_some(Action::Ask);
                let Some((Some(name), words)) = part.words.split_first() else { return hidden };
                let name = base_name(name);
                if name != base_name(program) {
                    hidden
                } else if has_args(name, words, args) {
                    Some(self.action)
                } else {
                    may_have_args(name, words, args).then_some(Action::Ask)
                }
            }
        }
    }

    fn covers(&self, part: &Part) -> bool {
        let Some((Some(name), words)) = part.words.split_first() else { return false };
        match &self.matcher {
            Matcher::Program { program, args } => {
                (name == program || system_program(name) == Some(program))
                    && words.len() >= args.len()
                    && args.iter().zip(words).all(|(arg, word)| word.as_ref() == Some(arg))
            }
            Matcher::Regex(regex) => {
                let line = match part.words.iter().map(Option::as_deref).collect::<Option<Vec<_>>>() {
                    Some(words) => words.join(" "),
                    None if part.text.ends_with('…') => return false,
                    None => part.text.clone(),
                };
                // A match further in would let an argument speak for the command.
                regex.find(&line).is_some_and(|found| found.start() == 0 && !found.is_empty())
            }
        }
    }

    /// Text that a deny or ask rule matches outside any one part.
    fn find_in_source<'a>(&self, source: &'a str, unparsed: bool) -> Option<&'a str> {
        match &self.matcher {
            _ if self.action == Action::Allow => None,
            Matcher::Regex(regex) => regex.find(source).map(|found| found.as_str()),
            Matcher::Program { program, args } => {
                let names = |word: &str| {
                    source
                        .split(|c: char| c.is_whitespace() || ";&|()`'\"".contains(c))
                        .any(|w| base_name(w) == word)
                };
                (unparsed && names(base_name(program)) && args.iter().all(|arg| names(base_name(arg))))
                    .then_some(source)
            }
        }
    }

    fn apply(&self, action: Action, part: &mut Part) {
        let (label, severity, stock) = match action {
            Action::Allow => {
                part.allowed = true;
                part.class = part.class.min(Class::Act);
                return;
            }
            Action::Ask if self.action == Action::Deny => {
                let reason = "Part of this is known only at run time, and may match an operator's deny rule.";
                part.class = Class::Danger.max(part.class);
                return part.add_finding("operator-ask", Severity::Danger, reason);
            }
            Action::Ask => ("operator-ask", Severity::Danger, "An operator's rule asks about this."),
            Action::Deny => ("operator-deny", Severity::Block, "An operator's rule forbids this."),
        };
        part.add_finding(label, severity, self.reason.as_deref().unwrap_or(stock));
        // A rule that only may match has no say over a built-in block.
        if !part.has_label("not-understood") && part.words.iter().all(Option::is_some) {
            part.class = severity.class();
        }
    }
}

/// The words without their quotes, and the program without its folder.
fn command_line(part: &Part) -> String {
    let mut words: Vec<_> = part.words.iter().map(|word| word.as_deref().unwrap_or("…")).collect();
    if let Some(name) = words.first_mut() {
        *name = base_name(name);
    }
    words.join(" ")
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

/// Where git's subcommand stands, past the global options.
fn git_subcommand(words: &[Option<String>]) -> usize {
    let mut at = 0;
    while let Some(Some(word)) = words.get(at)
        && is_option(word)
    {
        at += 1 + usize::from(GLOBAL_OPTIONS_WITH_VALUE.contains(&word.as_str()));
    }
    at
}

/// Whether the rule's options appear anywhere, and its other arguments appear in order.
fn has_args(program: &str, words: &[Option<String>], args: &[String]) -> bool {
    let (options, operands): (Vec<_>, Vec<_>) = args.iter().partition(|arg| is_option(arg));
    if program == "git"
        && let Some(first) = operands.first()
        && words.get(git_subcommand(words)).and_then(Option::as_ref) != Some(first)
    {
        return false;
    }
    let mut rest = words.iter().flatten();
    operands.iter().all(|operand| rest.any(|word| word == *operand))
        && options.iter().all(|option| has_option(words, option))
}

fn may_have_args(program: &str, words: &[Option<String>], args: &[String]) -> bool {
    if program == "git"
        && let Some(first) = args.iter().find(|arg| !is_option(arg))
        && let Some(Some(subcommand)) = words.get(git_subcommand(words))
        && subcommand != first
    {
        return false;
    }
    words.iter().any(Option::is_none)
}

/// Finds a long option also when abbreviated or given a value, and short ones however they are bundled.
fn has_option(words: &[Option<String>], option: &str) -> bool {
    let given = || words.iter().flatten().filter(|word| is_option(word));
    if option.starts_with("--") {
        return given().any(|word| {
            let name = word.split('=').next().unwrap_or(word);
            word == option || name.len() > 2 && option.starts_with(name) && !option.contains('=')
        });
    }
    option.chars().skip(1).all(|letter| given().any(|word| !word.starts_with("--") && word.contains(letter)))
}
