//! Run, ask or block. A pure function of the verdict and of what the operator has said.

use execgate_protocol::{Class, Mode};
use execgate_screen::{Part, Verdict};

const MAX_FAMILIES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// With what decided it.
    Run(&'static str),
    Ask,
    /// With what decided it, and why.
    Block(&'static str, String),
}

#[derive(Clone, Copy)]
pub struct Grounds<'a> {
    pub mode: Mode,
    pub verdict: &'a Verdict,
    pub asks_for_rights: bool,
    /// The families that have a grant in this workspace.
    pub families: &'a [String],
}

impl Grounds<'_> {
    pub fn decide(&self) -> Decision {
        if self.mode == Mode::None {
            return Decision::Block("mode", "the mode is `none`, which runs nothing".into());
        }
        if self.verdict.class() == Class::Block {
            let finding = self.verdict.findings().swap_remove(0);
            let by = if finding.label == "operator-deny" { "rule" } else { "screen" };
            return Decision::Block(by, format!("{}: {}", finding.label, finding.reason));
        }
        let deciders: Option<Vec<_>> =
            self.verdict.parts.iter().map(|part| self.lets_through(part)).collect();
        match deciders.filter(|_| !self.asks_for_rights) {
            Some(deciders) => Decision::Run(
                ["grant", "rule", "mode"].into_iter().find(|by| deciders.contains(by)).unwrap_or("screen"),
            ),
            None => Decision::Ask,
        }
    }

    fn lets_through(&self, part: &Part) -> Option<&'static str> {
        match part.class {
            Class::Read => Some("screen"),
            _ if part.allowed => Some("rule"),
            Class::Act if self.mode >= Mode::Review => Some("mode"),
            Class::Act => {
                part.family.as_ref().filter(|family| self.families.contains(family)).map(|_| "grant")
            }
            Class::Danger | Class::Block => None,
        }
    }

    /// The parts that cause the question.
    pub fn causes(&self) -> impl Iterator<Item = &Part> {
        self.verdict.parts.iter().filter(|part| self.lets_through(part).is_none())
    }

    fn has_label(&self, labels: &[&str]) -> bool {
        self.verdict
            .parts
            .iter()
            .flat_map(|part| &part.findings)
            .any(|finding| labels.contains(&&*finding.label))
    }

    /// Whether all that it runs stands in its text, or in the script files that it names.
    pub fn is_understood(&self) -> bool {
        !self.has_label(&["not-understood", "unparsed"])
    }

    /// An operator's `ask` rule means every time.
    pub fn admits_exact_grant(&self) -> bool {
        self.is_understood() && !self.has_label(&["operator-ask"])
    }

    /// The families whose grant would have spared this question, if any would.
    pub fn families_on_offer(&self) -> Option<Vec<String>> {
        let mut families = Vec::new();
        for part in self.causes() {
            let family =
                part.family.as_ref().filter(|_| part.class == Class::Act && families.len() < MAX_FAMILIES)?;
            if !families.contains(family) {
                families.push(family.clone());
            }
        }
        (!families.is_empty() && !self.asks_for_rights).then_some(families)
    }
}

#[cfg(test)]
mod tests {
    use execgate_screen::{Script, Source};

    use super::*;

    fn verdict(text: &str) -> Verdict {
        let (workspace, cwd, home) = ("/h/w".into(), "/h/w".into(), "/h".into());
        execgate_screen::screen(&Script { source: Source::Shell(text.into()), workspace, cwd, home }).unwrap()
    }

    #[test]
    fn each_class_meets_each_mode_as_the_manual_says() {
        for (text, fates) in
            [("ls", "rrrb"), ("touch f", "arrb"), ("rm -rf d", "aaab"), ("mkfs.ext4 /dev/sdz", "bbbb")]
        {
            for (mode, fate) in
                [Mode::Ask, Mode::Review, Mode::Auto, Mode::None].into_iter().zip(fates.chars())
            {
                for asks_for_rights in [false, true] {
                    let got =
                        match (Grounds { mode, verdict: &verdict(text), asks_for_rights, families: &[] })
                            .decide()
                        {
                            Decision::Run(_) => 'r',
                            Decision::Ask => 'a',
                            Decision::Block(..) => 'b',
                        };
                    assert_eq!(
                        got,
                        if asks_for_rights && fate == 'r' { 'a' } else { fate },
                        "{text} {mode:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_family_covers_only_its_own_parts() {
        let families = ["cargo test".to_owned()];
        for (text, runs) in [
            ("cd src && cargo test -q 2>&1 | tail -n 3", true),
            ("cargo build", false),
            ("cargo test; touch f", false),
            ("cargo test > out", false),
            ("RUSTC_WRAPPER=x cargo test", false),
            ("cargo test \"$(rm -rf d)\"", false),
        ] {
            let decision = Grounds {
                mode: Mode::Ask,
                verdict: &verdict(text),
                asks_for_rights: false,
                families: &families,
            }
            .decide();
            assert_eq!(decision, if runs { Decision::Run("grant") } else { Decision::Ask }, "{text}");
        }
    }
}
