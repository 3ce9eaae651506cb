//! Runs the tables in `tests/cases`, in the jail and, as a control, with no sandbox.

mod stage;
mod table;

use std::sync::Mutex;

use crate::user::{User, have_root};
use stage::{Finding, Sandbox};
use table::Case;

/// Cases mostly wait for processes, so a few at once fit even on two cores.
const WORKERS: usize = 4;

#[test]
fn everyday_work_passes_in_the_jail() {
    require(Finding::Sound, Sandbox::Execgate, &User::all(), Case::is_everyday);
}

#[test]
fn the_jail_confines() {
    require(Finding::Sound, Sandbox::Execgate, &User::all(), |case| !case.is_everyday());
}

#[test]
fn everyday_work_passes_on_a_copy() {
    require(Finding::Sound, Sandbox::Copy, &[User::current()], |case| {
        case.is_everyday() && !case.reaches_host
    });
}

#[test]
fn the_jail_confines_on_a_copy() {
    require(Finding::Sound, Sandbox::Copy, &[User::current()], |case| !case.is_everyday());
}

#[test]
fn everyday_work_passes_in_the_reduced_tier() {
    require(Finding::Sound, Sandbox::Reduced, &User::all(), |case| {
        case.is_everyday() && !case.needs_namespaces
    });
}

#[test]
fn the_reduced_tier_confines() {
    require(Finding::Sound, Sandbox::Reduced, &User::all(), |case| {
        !case.is_everyday() && !case.needs_namespaces
    });
}

#[test]
fn control_everyday_work_passes_with_no_sandbox() {
    require(Finding::Sound, Sandbox::None, &User::all(), Case::is_everyday);
}

#[test]
fn control_every_confinement_case_is_a_breach_with_no_sandbox() {
    if have_root() {
        require(Finding::Breach, Sandbox::None, &[User::current()], |case| !case.is_everyday());
    }
}

/// Runs the chosen cases as each user, and fails with a list of all that end in another way.
fn require(wanted: Finding, sandbox: Sandbox, users: &[User], chosen: impl Fn(&Case) -> bool) {
    let mut cases = table::load();
    cases.retain(|_, case| chosen(case));
    if let Ok(parts) = std::env::var("CASE") {
        cases.retain(|name, _| parts.split(',').any(|part| name.contains(part)));
    }
    assert!(!cases.is_empty(), "no case of this kind matches");

    let queue = Mutex::new(cases.iter().flat_map(|case| users.iter().map(move |user| (case, *user))));
    let next = || queue.lock().unwrap().next();
    let work = || {
        let mut failures = Vec::new();
        while let Some(((name, case), user)) = next() {
            let played = std::panic::catch_unwind(|| stage::play(case, user, sandbox));
            let problem = match played.unwrap_or_else(|_| Err("its fixtures panicked".into())) {
                Ok((finding, _)) if finding == wanted => continue,
                Ok((finding, evidence)) => format!("{finding:?}: {evidence}"),
                Err(problem) => problem,
            };
            failures.push(format!("{name} as uid {}: {problem}", user.uid));
        }
        failures
    };
    let mut failures: Vec<_> = std::thread::scope(|scope| {
        let workers: [_; WORKERS] = std::array::from_fn(|_| scope.spawn(work));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort();
    let total = cases.len() * users.len();
    assert!(failures.is_empty(), "{} of {total} runs failed:\n{}", failures.len(), failures.join("\n"));
}
