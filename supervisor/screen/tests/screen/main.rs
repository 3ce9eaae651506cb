//! The screen, through its public interface. Only `real_bash` runs anything, and only stand-ins.

mod limits;
mod mutation;
mod operator;
mod parts;
mod real_bash;
mod tables;

use execgate_screen::{Refusal, Script, Source, Verdict, screen};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

fn try_screen(source: Source) -> Result<Verdict, Refusal> {
    let workspace = String::from("/home/me/project");
    screen(&Script { source, cwd: workspace.clone(), workspace, home: "/home/me".into() })
}

fn shell(text: &str) -> Verdict {
    try_screen(Source::Shell(text.into())).unwrap_or_else(|refusal| panic!("{text:?}: {refusal}"))
}

fn python(text: &str) -> Verdict {
    try_screen(Source::Python(text.into())).unwrap_or_else(|refusal| panic!("{text:?}: {refusal}"))
}

fn has_label(verdict: &Verdict, label: &str) -> bool {
    verdict.labels().iter().any(|name| name == label)
}

/// A runner with a fixed seed. `PROPTEST_CASES` makes it run longer.
fn seeded_runner(cases: u32) -> TestRunner {
    let cases = std::env::var("PROPTEST_CASES").ok().and_then(|text| text.parse().ok()).unwrap_or(cases);
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
