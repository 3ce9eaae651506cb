//! A kill, or an edit by the user, at each step of a settlement.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use execgate_protocol::Settlement;

use super::fixture::{Fixture, Tree, apply, discard, is_protected, open, tree};
use super::operations::Random;
use super::{INTERRUPTION, at_step, die, in_namespace, properties, this_test};

const VICTIM: &str = "EXECGATE_TEST_VICTIM";

/// Runs `test`, or plays the process that it kills.
fn with_victim(test: impl FnOnce()) {
    let Ok(order) = std::env::var(VICTIM) else { return in_namespace(test) };
    let (top, step, what): (String, usize, Option<Settlement>) = serde_json::from_str(&order).unwrap();
    let held = what.map(|what| (open(top.as_ref()), what));
    at_step(step, die);
    match held {
        Some((mut held, what)) => drop(held.perform(&what, &is_protected).unwrap()),
        None => crate::recover(&Path::new(&top).join("store")).unwrap(),
    }
}

/// Whether a process that performs `what`, or else recovers, got as far as `step`.
fn is_killed(fixture: &Fixture, step: usize, what: Option<&Settlement>) -> bool {
    let order = serde_json::to_string(&(&fixture.top, step, what)).unwrap();
    let mut victim = Command::new("/proc/self/exe");
    let status = victim.args(this_test()).env(VICTIM, order).stdout(Stdio::null()).status().unwrap();
    assert!(status.success() || status.signal() == Some(9), "{status}");
    !status.success()
}

fn state(fixture: &mut Fixture) -> (Tree, Tree, Vec<String>, bool) {
    (tree(&fixture.real), fixture.view(), fixture.lines(), fixture.held.can_undo())
}

fn assert_survives(prepare: impl Fn() -> (Fixture, Settlement)) {
    let (mut fixture, what) = prepare();
    let before = state(&mut fixture);
    fixture.perform(&what).unwrap();
    let after = state(&mut fixture);
    assert_ne!(before, after);

    let (mut rolled_back, mut finished) = (0, 0);
    let mut fixture = prepare().0;
    for step in 0.. {
        if !is_killed(&fixture, step, Some(&what)) {
            break;
        }
        if step % 3 == 0 {
            is_killed(&fixture, step * 7 % 11, None);
        }
        fixture.held = open(&fixture.top);
        if state(&mut fixture) == before {
            rolled_back += 1;
            continue;
        }
        assert_eq!(state(&mut fixture), after, "killed at step {step}");
        finished += 1;
        if matches!(what, Settlement::Apply { .. }) {
            fixture.perform(&Settlement::Undo).unwrap();
            assert_eq!(state(&mut fixture), before, "undone after a kill at step {step}");
        }
        fixture = prepare().0;
    }
    assert!(rolled_back > 0 && finished > 0);
}

/// One change of each kind.
fn varied() -> Fixture {
    let mut fixture = Fixture::new("mkdir d e m; echo 1 | tee f g d/a d/b e/a");
    fixture.session("echo 2 > f; rm -r d e g; mkdir d g; echo 3 > e; ln -s f g/l; chmod 700 m");
    fixture
}

#[test]
fn a_killed_apply_is_whole_or_not_at_all() {
    with_victim(|| assert_survives(|| (varied(), apply(&[]))));
}

#[test]
fn a_killed_undo_is_whole_or_not_at_all() {
    with_victim(|| {
        assert_survives(|| {
            let mut fixture = varied();
            fixture.perform(&apply(&[])).unwrap();
            (fixture, Settlement::Undo)
        });
    });
}

#[test]
fn a_killed_discard_is_whole_or_not_at_all() {
    with_victim(|| assert_survives(|| (varied(), discard(&["d/a", "g"]))));
}

#[test]
fn a_killed_apply_or_undo_of_random_paths_is_whole_or_not_at_all() {
    with_victim(|| {
        for seed in 0..std::env::var("PROPTEST_CASES").map_or(2, |count| count.parse().unwrap()) {
            assert_survives(|| {
                let mut random = Random(seed + 4000);
                let (mut fixture, ..) = properties::changed(&mut random);
                let paths = properties::some_paths(&mut fixture, &mut random);
                let what = Settlement::Apply { paths, token: None, protected: false };
                if seed % 2 == 0 {
                    return (fixture, what);
                }
                fixture.perform(&what).unwrap();
                (fixture, Settlement::Undo)
            });
        }
    });
}

#[test]
fn an_edit_at_any_step_of_an_apply_is_kept() {
    in_namespace(|| {
        for name in ["changed", "added", "gone/new"] {
            let mut refusals = 0;
            for step in 0.. {
                let mut fixture = Fixture::new("");
                fs::create_dir(fixture.real.join("gone")).unwrap();
                fs::write(fixture.real.join("changed"), "old").unwrap();
                fixture.command(|view| {
                    fs::remove_dir(view.join("gone")).unwrap();
                    ["changed", "added"].map(|name| fs::write(view.join(name), "held").unwrap())
                });
                let (path, (sender, written)) = (fixture.real.join(name), std::sync::mpsc::channel());
                at_step(step, move || sender.send(fs::write(path, "the user's").is_ok()).unwrap());
                let outcome = fixture.perform(&apply(&[]));
                if INTERRUPTION.take().is_some() || !written.recv().unwrap() {
                    break;
                }
                assert_eq!(fs::read_to_string(fixture.real.join(name)).unwrap(), "the user's", "step {step}");
                assert_eq!(fixture.real.join("gone").exists(), outcome.is_err(), "step {step}");
                assert!(!tree(&fixture.real).keys().any(|path| path.to_string_lossy().starts_with('.')));
                if outcome.is_ok() {
                    break;
                }
                refusals += 1;
            }
            assert!(refusals > 5, "{name}");
        }
    });
}

#[test]
fn an_edit_between_a_kill_and_the_recovery_is_kept_and_so_is_the_original() {
    with_victim(|| {
        let mut fixture = Fixture::new("echo old > f");
        fixture.session("echo held > f");
        for step in 0.. {
            fixture.held = open(&fixture.top);
            assert!(is_killed(&fixture, step, Some(&apply(&[]))));
            if fixture.user("cat f") == "held" {
                break;
            }
        }
        fixture.user("echo mine >> f");
        crate::recover(&fixture.top.join("store")).unwrap();
        assert_eq!(fixture.user("ls -A; cat f ../store/rescued/*-f"), "f\nheld\nmine\nold");
        fixture.held = open(&fixture.top);
        let path = fixture.diff().rescued[0].spelled().into_owned();
        assert!(fixture.lines().iter().any(|line| line.starts_with(&format!("rescued {path}"))));
        assert_eq!(fixture.user(&format!("cat {path}; rm {path}")), "old");
        assert!(fixture.diff().rescued.is_empty());
    });
}
