//! What goes into the screen and what comes out. These cross to the worker in postcard's encoding.

use std::cmp::Reverse;
use std::collections::HashSet;

use execgate_protocol::{Class, Finding, Severity};
use serde::{Deserialize, Serialize};

use crate::{MAX_DEPTH, MAX_SOURCE};

/// The most bytes of source that a part or a finding quotes. Nested constructs quote each other, so
/// without a cap a verdict would grow faster than its script.
const MAX_TEXT: usize = 240;
const MAX_FINDINGS: usize = 32;

/// Why a script is turned away without a verdict.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("the script is {bytes} bytes long and the limit is {MAX_SOURCE}; put it in a file and run that")]
    TooLarge { bytes: usize },
    #[error(
        "the script is nested more than {MAX_DEPTH} levels deep; flatten it, or put it in a file and run that"
    )]
    TooDeep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// For `bash -c`.
    Shell(String),
    /// A program and its arguments, with no shell.
    Argv(Vec<String>),
    Python(String),
}

/// Source text, and the absolute paths that give its words their meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub source: Source,
    pub workspace: String,
    pub cwd: String,
    pub home: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// Every command, redirection and construct that was judged, in source order.
    pub parts: Vec<Part>,
    /// What must hold for the `read` parts to be plain reads.
    pub needs: Needs,
    /// Absolute paths of the script files that the source names and would run.
    pub script_files: Vec<String>,
}

impl Verdict {
    /// The strictest class of any part.
    pub fn class(&self) -> Class {
        self.parts.iter().map(|part| part.class).max().unwrap_or(Class::Read)
    }

    /// The verdict on a script that could not be judged: it asks, and no rule or grant covers it.
    pub fn unparsed(why: &str) -> Self {
        Self { parts: vec![Part::unparsed("", why)], ..Self::default() }
    }

    /// The distinct findings, strictest first. Repeats of a label are cut so that the list fits a
    /// card, but every label appears.
    pub fn findings(&self) -> Vec<Finding> {
        let mut seen = HashSet::new();
        let mut labels = HashSet::new();
        let (mut kept, repeats): (Vec<_>, Vec<_>) = self
            .parts
            .iter()
            .flat_map(|part| &part.findings)
            .filter(|finding| seen.insert((&finding.label, &finding.part)))
            .partition(|finding| labels.insert(&finding.label));
        let room = MAX_FINDINGS.saturating_sub(kept.len());
        kept.extend(strictest_first(repeats).into_iter().take(room));
        strictest_first(kept).into_iter().cloned().collect()
    }

    /// The distinct label names, strictest first.
    pub fn labels(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let all = self.parts.iter().flat_map(|part| &part.findings);
        let distinct = all.filter(|finding| seen.insert(&finding.label)).collect();
        strictest_first(distinct).into_iter().map(|finding| finding.label.clone()).collect()
    }
}

fn strictest_first(mut findings: Vec<&Finding>) -> Vec<&Finding> {
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// One thing that a script does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Its source text, cut short with `…` when long.
    pub text: String,
    pub class: Class,
    pub findings: Vec<Finding>,
    /// Program and arguments after quote removal, with `None` for a word known only at run time.
    /// Empty for a part that is not a command.
    pub words: Vec<Option<String>>,
    /// The program and subcommand (`cargo test`) by which a family grant may cover this part.
    pub family: Option<String>,
    /// Whether `words` say what would run, so that an allow rule may cover this part. They do not
    /// under a changed environment, or for a function that takes a program's name.
    pub allowable: bool,
    /// Whether one of the operator's allow rules covers this part.
    pub allowed: bool,
}

impl Part {
    pub fn new(text: &str, class: Class) -> Self {
        let end = text.floor_char_boundary(MAX_TEXT);
        let mut shown = text[..end].replace(crate::arg::HOLE, "…");
        if end < text.len() {
            shown.push('…');
        }
        let (findings, words) = (Vec::new(), Vec::new());
        Self { text: shown, class, findings, words, family: None, allowable: false, allowed: false }
    }

    pub(crate) fn unparsed(text: &str, why: &str) -> Self {
        let mut part = Self::new(text, Class::Danger);
        let reason = format!("The screen cannot tell what this does: {why}.");
        part.add_finding("unparsed", Severity::Danger, &reason);
        part
    }

    pub(crate) fn has_label(&self, label: &str) -> bool {
        self.findings.iter().any(|finding| finding.label == label)
    }

    /// Adds a label once, and raises the class to match. No family grant covers a labelled part.
    pub(crate) fn add_finding(&mut self, label: &str, severity: Severity, reason: &str) {
        self.class = self.class.max(severity.class());
        self.family = None;
        if !self.has_label(label) {
            let part = self.text.clone();
            self.findings.push(Finding { label: label.into(), severity, reason: reason.into(), part });
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// Names to look up on `PATH`, or absolute paths. Each must lie outside every writable folder.
    pub programs: Vec<String>,
    /// Each must stay inside the workspace once links are followed, and be no FIFO, socket or device.
    pub paths: Vec<PathNeed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathNeed {
    /// Absolute, with `..` left in place.
    pub path: String,
    /// Whether `path` is a shell pattern (`*`, `?`, `[...]`, with `\` escaping), whose every match counts.
    pub is_pattern: bool,
}
