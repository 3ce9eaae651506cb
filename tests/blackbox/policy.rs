//! Modes, the operator's rules, and the policy file.

use serde_json::json;

use crate::requests::{assert_contains, assert_fields, text};
use crate::world::World;

/// The class and decision that `check` gives. Nothing runs, so the script may be anything.
fn verdict(world: &World, options: &[&str], script: &str) -> String {
    let checked = world.call(&[&["check", "--json"], options, &["-c", script]].concat()).succeeded().json();
    format!("{} {}", text(&checked["class"]), text(&checked["decision"]))
}

#[test]
fn each_class_meets_each_mode() {
    let world = World::for_current_user();
    let [runs, asks, blocked] = ["exited", "needs_approval", "blocked"];
    for (mode, statuses) in
        [("ask", [runs, asks, asks]), ("auto", [runs, runs, asks]), ("none", [blocked; 3])]
    {
        for (script, status) in ["ls", "touch f", "rm -rf build"].into_iter().zip(statuses) {
            world.policy("");
            assert_eq!(world.unanswered(&["--mode", mode], script)["status"], status, "{script} in {mode}");
            world.policy(&format!("mode = '{mode}'"));
            assert_eq!(world.unanswered(&[], script)["status"], status, "{script} in {mode}");
        }
        assert_eq!(verdict(&world, &[], "mkfs.ext4 /dev/no-such-disk"), "block blocked");
    }
    world.jail("touch approved").exited(126);
    assert!(!world.has("approved"));
}

#[test]
fn check_says_why_and_runs_nothing() {
    let world = World::for_current_user();
    world.write("build/f", "");
    let checked = world.call(&["check", "--json", "-c", "touch f; rm -rf build"]).succeeded().json();
    assert_fields(&checked, json!({"class": "danger", "labels": ["recursive-delete"]}));
    assert_contains(&world.call(&["check", "-c", "rm -rf build"]).succeeded().stdout, "recursive-delete");
    assert_eq!(verdict(&world, &["--python"], "print(1)"), "act asks");
    assert_eq!(verdict(&world, &["--mode", "auto"], "echo 'unclosed"), "danger asks");
    assert!(world.has("build/f") && !world.has("f"));
    assert_eq!(world.list(&["pending"]).len(), 0);
}

#[test]
fn a_deny_rule_beats_yes_a_grant_and_an_allow_rule() {
    let world = World::for_current_user();
    let script = "ls; env touch f";
    world.call(&["approve", &world.hold(&[], script), "--always", "exact"]).succeeded();
    world.policy(
        "rules = [{ action = 'allow', program = 'touch' },\n\
         { action = 'deny', program = 'touch', args = ['f'], reason = 'Leave f alone.' }]",
    );
    for options in [&[][..], &["--yes"], &["--mode", "auto"]] {
        let report = world.unanswered(options, script);
        assert_fields(&report, json!({"status": "blocked", "class": "block", "decided_by": "rule"}));
        assert_contains(text(&report["reason"]), "Leave f alone.");
    }
    world.call(&["run", "--yes", "--", "/usr/bin/touch", "f"]).exited(126);
    assert!(!world.has("f"));
    assert_eq!(world.unanswered(&[], "touch g")["decided_by"], "rule");
}

#[test]
fn the_operators_rules_beat_the_built_in_ones() {
    let world = World::for_current_user();
    world.write("build/f", "");
    assert_eq!(verdict(&world, &[], "cat notes"), "read runs");
    world.hold(&[], "rm -rf build");
    world.policy(
        "rules = [{ action = 'allow', regex = 'rm -rf build$' }, { action = 'ask', program = 'cat' }]",
    );
    world.hold(&["--mode", "auto"], "cat notes");
    world.hold(&[], "rm -rf build other");
    world.hold(&[], "rm -rf build; touch f");
    assert_fields(&world.unanswered(&[], "rm -rf build"), json!({"exit_code": 0, "decided_by": "rule"}));
    assert!(!world.has("build"));
}

#[test]
fn an_allow_rule_does_not_widen_the_jail() {
    let world = World::for_current_user();
    let secret = world.write_outside("secret", "canary");
    world.policy("rules = [{ action = 'allow', program = 'cat' }]");
    let script = format!("cat {secret}");
    assert_fields(&world.unanswered(&[], &script), json!({"exit_code": 1, "stdout": ""}));
    world.hold(&["--allow-read", &secret], &script);
}

#[test]
fn a_broken_policy_runs_nothing_and_names_its_line() {
    let world = World::for_current_user();
    for mistake in [
        "moed = 'auto'",
        "mode = 'sometimes'",
        "mode = ",
        "rules = [{ action = 'deny', regex = '(' }]",
        "rules = [{ action = 'deny', porgram = 'rm' }]",
        "rules = [{ action = 'allow' }]",
        "profiles.default.limits.memory = 'lots'",
        "profiles.default.reed = []",
    ] {
        world.policy(&format!("# One\n# Two\n{mistake}\n"));
        for script in ["echo ran", "touch f"] {
            let output = world.jail(script).exited(125);
            assert_contains(&output.stderr, "config.toml");
            assert_contains(&output.stderr, "line 3");
            assert_eq!(output.stdout, "");
        }
        assert_contains(text(&world.status()["policy_error"]), "line 3");
    }
    assert!(!world.has("f"));
    world.policy("");
    world.jail("touch f").succeeded();
}

#[test]
fn a_policy_that_cannot_be_read_is_not_taken_for_none() {
    let world = World::new(*crate::user::User::all().last().unwrap());
    world.jail("true").succeeded();
    for damage in ["ln -s missing", "mkdir", "mkfifo", "install -m 0 /dev/null"] {
        world.host(&format!("cd $EXECGATE_HOME; rm -rf config.toml; {damage} config.toml"));
        assert_contains(&world.jail("true").exited(125).stderr, "config.toml");
    }
}
