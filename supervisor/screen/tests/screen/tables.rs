//! Holds the screen against the tables of scripts, and against the examples of each label.

use std::collections::BTreeMap;

use execgate_protocol::{Class, Severity};
use execgate_screen::Verdict;
use serde::Deserialize;

use crate::{has_label, python, shell};

pub const ACCEPTANCE: &str = include_str!("../tables/acceptance.toml");
pub const SPELLINGS: &str = include_str!("../tables/spellings.toml");
const LABELS: &str = include_str!("../../rules/labels.toml");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    pub read: Vec<String>,
    pub act: Vec<String>,
    pub unflagged: Vec<String>,
    pub not_read: Vec<String>,
    pub flagged: BTreeMap<String, Vec<String>>,
    pub python: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Label {
    severity: Severity,
    #[serde(flatten)]
    fields: BTreeMap<String, toml::Value>,
}

impl Label {
    fn scripts(&self, key: &str) -> Vec<String> {
        self.fields.get(key).map(|list| list.clone().try_into().unwrap()).unwrap_or_default()
    }
}

#[derive(Default)]
struct Failures(Vec<String>);

impl Failures {
    fn check(
        &mut self,
        scripts: &[String],
        screen: fn(&str) -> Verdict,
        wanted: &str,
        holds: impl Fn(&Verdict) -> bool,
    ) {
        for script in scripts {
            let verdict = screen(script);
            if !holds(&verdict) {
                self.0.push(format!(
                    "{script:?}: wanted {wanted}, got {:?} {:?}",
                    verdict.class(),
                    verdict.labels()
                ));
            }
        }
    }

    fn assert_none(self) {
        assert!(self.0.is_empty(), "\n{}", self.0.join("\n"));
    }
}

/// Stands in for the keeper, in a workspace where `link-out` is a link to a file outside.
fn class(verdict: &Verdict) -> Class {
    let leaves = verdict.needs.paths.iter().any(|need| need.path.ends_with("/link-out"));
    verdict.class().max(if leaves { Class::Act } else { Class::Read })
}

fn check_table(text: &str) {
    let table: Table = toml::from_str(text).unwrap();
    let mut failures = Failures::default();
    failures.check(&table.read, shell, "read", |verdict| class(verdict) == Class::Read);
    failures.check(&table.act, shell, "act", |verdict| class(verdict) == Class::Act);
    failures.check(&table.unflagged, shell, "read or act", |verdict| class(verdict) <= Class::Act);
    failures.check(&table.not_read, shell, "no read", |verdict| class(verdict) > Class::Read);
    for (label, scripts) in &table.flagged {
        failures.check(scripts, shell, label, |verdict| {
            class(verdict) >= Class::Danger && has_label(verdict, label)
        });
    }
    for (label, scripts) in &table.python {
        failures.check(scripts, python, label, |verdict| match label.as_str() {
            "harmless" => class(verdict) == Class::Act && verdict.labels().is_empty(),
            _ => has_label(verdict, label),
        });
    }
    failures.assert_none();
}

#[test]
fn the_acceptance_table_holds() {
    check_table(ACCEPTANCE);
}

#[test]
fn other_spellings_hold() {
    check_table(SPELLINGS);
}

#[test]
fn each_label_fits_its_examples_and_no_counter_example() {
    let mut failures = Failures::default();
    for (name, label) in toml::from_str::<BTreeMap<String, Label>>(LABELS).unwrap() {
        let mut examples = 0;
        for (prefix, screen) in [("", shell as fn(&str) -> Verdict), ("python_", python)] {
            let scripts = label.scripts(&format!("{prefix}examples"));
            examples += scripts.len();
            failures.check(&scripts, screen, &name, |it| {
                has_label(it, &name) && it.class() >= label.severity.class()
            });
            let scripts = label.scripts(&format!("{prefix}counter_examples"));
            failures.check(&scripts, screen, &format!("no {name}"), |it| {
                !has_label(it, &name) && !has_label(it, "unparsed")
            });
        }
        assert!(examples > 0, "{name} has no example");
    }
    failures.assert_none();
}

#[test]
fn the_manual_lists_each_label_with_its_severity() {
    let manual = include_str!("../../../../docs/screen.md");
    for (name, label) in toml::from_str::<BTreeMap<String, Label>>(LABELS).unwrap() {
        let row = format!("| `{name}` | {} |", format!("{:?}", label.severity).to_lowercase());
        assert!(manual.contains(&row), "docs/screen.md lacks {row}");
    }
}

#[test]
fn line_ends_and_byte_order_marks_hide_no_label() {
    let table: Table = toml::from_str(ACCEPTANCE).unwrap();
    for (label, scripts) in &table.flagged {
        for script in scripts {
            for marked in [format!("{script}\n").replace('\n', "\r\n"), format!("\u{feff}{script}")] {
                let verdict = shell(&marked);
                // Where the mark spoils a keyword, bash does not run the command either.
                assert!(has_label(&verdict, label) || has_label(&verdict, "unparsed"), "{marked:?}");
            }
        }
    }
    for script in table.python.values().flatten() {
        let (marked, clean) = (python(&format!("\u{feff}{script}\r\n")), python(script));
        assert_eq!((marked.class(), marked.findings()), (clean.class(), clean.findings()), "{script}");
    }
}
