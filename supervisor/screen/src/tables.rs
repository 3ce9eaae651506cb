//! The rule tables, which are TOML files compiled into the program. Each file explains its keys.

use std::collections::HashMap;
use std::sync::LazyLock;

use execgate_protocol::Severity;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Part;
use crate::options::Names;

pub(crate) static LABELS: LazyLock<HashMap<String, Label>> =
    LazyLock::new(|| load(include_str!("../rules/labels.toml")));
pub(crate) static DANGERS: LazyLock<Dangers> = LazyLock::new(|| load(include_str!("../rules/dangers.toml")));
pub(crate) static PROGRAMS: LazyLock<Programs> =
    LazyLock::new(|| load(include_str!("../rules/programs.toml")));
pub(crate) static READS: LazyLock<Reads> = LazyLock::new(|| load(include_str!("../rules/reads.toml")));
pub(crate) static PYTHON: LazyLock<Python> = LazyLock::new(|| load(include_str!("../rules/python.toml")));

static INDEX: LazyLock<HashMap<&str, Entry>> = LazyLock::new(|| {
    let mut index = HashMap::<_, Entry>::new();
    for rule in &DANGERS.rule {
        rule.programs.iter().for_each(|name| index.entry(name).or_default().dangers.push(rule));
    }
    for rule in &PROGRAMS.runner {
        rule.programs.iter().for_each(|name| index.entry(name).or_default().runners.push(rule));
    }
    for wrapper in &PROGRAMS.wrapper {
        wrapper.programs.iter().for_each(|name| index.entry(name).or_default().wrappers.push(wrapper));
    }
    for interpreter in &PROGRAMS.interpreter {
        interpreter
            .programs
            .iter()
            .for_each(|name| index.entry(name).or_default().interpreter = Some(interpreter));
    }
    for read in &READS.read {
        read.programs.iter().for_each(|name| index.entry(name).or_default().read = Some(read));
    }
    index
});

fn load<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the built-in tables are valid, as the tests show")
}

pub(crate) fn load_all() {
    LazyLock::force(&LABELS);
    LazyLock::force(&PYTHON);
    LazyLock::force(&INDEX);
}

/// All that the tables say of one program.
#[derive(Default)]
pub(crate) struct Entry {
    pub dangers: Vec<&'static CommandRule>,
    pub runners: Vec<&'static CommandRule>,
    pub wrappers: Vec<&'static Wrapper>,
    pub interpreter: Option<&'static Interpreter>,
    pub read: Option<&'static Read>,
}

/// Finds a program by its name, then as an interpreter with a version (`python3.13`), then as `name.*`.
pub(crate) fn lookup(name: &str) -> &'static Entry {
    static UNLISTED: LazyLock<Entry> = LazyLock::new(Entry::default);
    let unversioned = || INDEX.get(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    INDEX
        .get(name)
        .or_else(|| unversioned().filter(|entry| entry.interpreter.is_some()))
        .or_else(|| INDEX.get(format!("{}.*", name.split_once('.')?.0).as_str()))
        .unwrap_or(&UNLISTED)
}

impl Part {
    pub(crate) fn add_label(&mut self, name: &str) {
        let label = &LABELS[name];
        self.add_finding(name, label.severity, &label.reason);
    }
}

#[derive(Deserialize)]
pub(crate) struct Label {
    pub severity: Severity,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dangers {
    pub rule: Vec<CommandRule>,
    pub values: HashMap<String, Names>,
    pub places: HashMap<Place, Names>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CommandRule {
    pub label: String,
    pub programs: Names,
    pub subcommand: Names,
    pub flags: Names,
    pub also: Names,
    pub unless: Names,
    pub operand: Names,
    pub target: Option<Place>,
    pub at: At,
    pub prefix: String,
    pub when: Option<Condition>,
    pub script: Names,
    pub script_file: Names,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Place {
    RootOrHome,
    Disk,
    Power,
    HistoryOrKey,
    Network,
    Secret,
    NotSecret,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum At {
    #[default]
    Any,
    Last,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Condition {
    AfterSeparator,
    SeveralOperands,
    SearchResult,
    Pattern,
    Shrinks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Programs {
    pub subcommands: Names,
    pub groups: Names,
    pub runner: Vec<CommandRule>,
    pub output: Output,
    pub environment: Environment,
    pub wrapper: Vec<Wrapper>,
    pub interpreter: Vec<Interpreter>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Output {
    pub downloads: Names,
    pub searches: Names,
    pub decoders: Names,
    pub decode_flags: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Environment {
    pub harmless: Names,
    pub pagers: Names,
    pub sensitive: Names,
    pub evaluated: Names,
    pub dynamic: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wrapper {
    pub programs: Names,
    pub subcommand: Names,
    pub values: Names,
    pub skip: usize,
    pub harmless: Option<Names>,
    pub script: Names,
    pub chdir: Names,
    pub inert: Names,
    pub style: Style,
}

/// How a wrapper takes its command.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Style {
    #[default]
    Words,
    /// As words, which may name a builtin of the same shell.
    Builtin,
    /// As words, after `NAME=value` settings.
    Environment,
    /// As words that it joins and gives to a shell.
    Joined,
    /// As words, to which it adds more from its input.
    Input,
    /// Only through an option.
    None,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Interpreter {
    pub programs: Names,
    pub language: Language,
    pub values: Names,
    pub code: Names,
    pub file: Names,
    pub inert: Names,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Language {
    Shell,
    Python,
    Awk,
    #[default]
    Other,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reads {
    pub read: Vec<Read>,
    pub find: Find,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Read {
    pub programs: Names,
    pub short: String,
    pub long: Names,
    pub values: Names,
    pub paths: Names,
    pub pairs: Names,
    pub operands: Operands,
    pub script: Names,
    pub most: Option<usize>,
    pub listing: Names,
    pub forbid: Names,
    pub include: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Operands {
    #[default]
    Paths,
    ScriptThenPaths,
    /// Known words that name no file.
    Text,
    /// Any words, options and unknown ones included.
    Anything,
    /// Small enough that counting to them ends soon.
    Numbers,
    /// Words that start with `+`.
    Formats,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Find {
    pub flags: Names,
    pub values: Names,
    pub paths: Names,
    pub narrowing: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Python {
    pub call: Vec<CallRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CallRule {
    pub label: Option<String>,
    pub names: Names,
    pub methods: Names,
    pub when: Option<CallCondition>,
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CallCondition {
    Writes,
    Sends,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Read,
    Open,
    Write,
    Delete,
    /// Shell source, or a list of words.
    Command,
    /// A program, with its words in the arguments that follow.
    Program,
    Code,
    Download,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_names_a_label_that_exists() {
        let shell = DANGERS.rule.iter().map(|rule| &rule.label);
        for label in shell.chain(PYTHON.call.iter().filter_map(|rule| rule.label.as_ref())) {
            assert!(LABELS.contains_key(label), "{label}");
        }
    }

    #[test]
    fn every_include_names_a_read() {
        for name in READS.read.iter().filter_map(|read| read.include.as_ref()) {
            assert!(lookup(name).read.is_some(), "{name}");
        }
    }
}
