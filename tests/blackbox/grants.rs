//! Exact and family grants.

use serde_json::Value;

use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, text};
use crate::world::World;

/// Answers a new card for the script with a grant, and returns the grant.
#[track_caller]
fn grant(world: &World, script: &str, how: &[&str]) -> Value {
    let id = world.hold(&[], script);
    world.call(&[&["approve", "--json", &id, "--always"], how].concat()).succeeded().json()["grant"].take()
}

#[track_caller]
fn is_granted(world: &World, options: &[&str], script: &str) -> bool {
    let report = world.unanswered(options, script);
    assert!(report["decided_by"] == "grant" || report["status"] == "needs_approval", "{script}: {report}");
    report["status"] == "exited"
}

#[test]
fn an_exact_grant_is_one_script_in_one_folder() {
    let world = World::for_current_user();
    world.write("sub/file", "");
    world.commit_all();
    assert_contains(text(&grant(&world, "touch a", &["exact"])["wording"]), "touch a");
    assert!(is_granted(&world, &[], "touch a") && world.has("a"));
    for other in ["touch b", "touch a b", "touch a; touch a"] {
        assert!(!is_granted(&world, &[], other), "{other}");
    }
    assert!(!is_granted(&world, &["--allow-read", &world.write_outside("data", "")], "touch a"));
    let mut elsewhere = world.execgate(&["run", "--wait", "0", "-c", "touch a"]);
    elsewhere.current_dir(world.workspace.join("sub")).finish().exited(126);
}

#[test]
fn an_exact_grant_lapses_when_its_script_file_changes() {
    let world = World::for_current_user();
    world.write("job.sh", "echo shown");
    assert_contains(text(&grant(&world, "bash job.sh", &["exact"])["wording"]), "job.sh changes");
    assert!(is_granted(&world, &[], "bash job.sh"));
    world.write("job.sh", "echo other");
    assert!(!is_granted(&world, &[], "bash job.sh"));
}

#[test]
fn a_family_grant_is_honoured_inside_compound_lines() {
    let world = World::for_current_user();
    world.write("f", "");
    world.commit_all();
    world.hold(&[], "git add f");
    assert_contains(&world.call(&["pending"]).stdout, "would allow `git add`");
    grant(&world, "git add f", &["family"]);
    for script in ["git add -A", "ls && git add f 2>&1 | tail -n 1", "for n in 1 2; do git add f; done"] {
        assert!(is_granted(&world, &[], script), "{script}");
    }
    for script in [
        "git commit -m x",
        "git add f; touch g",
        "git add f > log",
        "git add $(touch g)",
        "git -c core.fsmonitor=x add f",
        "PATH=. git add f",
        "./git add f",
    ] {
        assert!(!is_granted(&world, &[], script), "{script}");
    }
    assert!(!is_granted(&world, &["--allow-read", &world.write_outside("data", "")], "git add f"));
}

#[test]
fn a_family_grant_does_not_cover_a_dangerous_member() {
    let world = World::for_current_user();
    grant(&world, "git reset HEAD", &["family"]);
    assert!(is_granted(&world, &[], "git reset --soft HEAD"));
    assert!(!is_granted(&world, &[], "git reset --hard HEAD"));
}

#[test]
fn no_family_is_offered_for_an_interpreter_a_wrapper_or_a_danger() {
    let world = World::for_current_user();
    for script in
        ["python3 main.py", "bash job.sh", "node -e 1", "npx tool", "ls | xargs \"$TOOL\"", "rm -rf build"]
    {
        let id = world.hold(&[], script);
        assert_eq!(world.first_card()["family"], Value::Null, "{script}");
        world.call(&["approve", &id, "--always", "family"]).exited(125);
        assert_eq!(world.first_card()["id"], id);
        world.call(&["deny", &id]).succeeded();
    }
    assert_eq!(world.list(&["grants", "list"]).len(), 0);
}

#[test]
fn an_ask_rule_beats_a_grant() {
    let world = World::for_current_user();
    grant(&world, "touch a", &["exact"]);
    grant(&world, "touch b", &["family"]);
    world.policy("rules = [{ action = 'ask', program = 'touch' }]");
    world.call(&["approve", &world.hold(&[], "touch a"), "--always", "exact"]).exited(125);
}

#[test]
fn a_grant_stays_in_its_workspace_outlasts_a_restart_and_is_revoked_at_once() {
    for kind in ["exact", "family"] {
        let world = World::for_current_user();
        let saved = grant(&world, "touch a", &[kind]);
        world.stop();
        assert_eq!(world.list(&["grants", "list"]), std::slice::from_ref(&saved));
        assert!(is_granted(&world, &["--session", "other"], "touch a"));
        assert!(!is_granted(&world, &["--workspace", world.outside.to_str().unwrap()], "touch a"));

        world.call(&["grants", "revoke", text(&saved["id"])]).succeeded();
        assert!(!is_granted(&world, &[], "touch a"));
        world.stop();
        assert!(!is_granted(&world, &[], "touch a"));
        world.call(&["grants", "revoke", text(&saved["id"])]).exited(125);
        let rows = world.list(&["ledger", "list"]);
        assert_eq!(
            rows.iter().filter_map(|row| row["act"].as_str()).collect::<Vec<_>>(),
            ["granted", "revoked"]
        );
    }
}

#[test]
fn a_sessions_grant_ends_with_it() {
    let world = World::for_current_user();
    assert_contains(text(&grant(&world, "touch a", &["family", "--for", "session"])["wording"]), "session");
    assert!(is_granted(&world, &[], "touch b"));
    assert!(!is_granted(&world, &["--session", "other"], "touch b"));
    assert!(!is_granted(&world, &["--client", "other"], "touch b"));
    world.stop();
    assert!(!is_granted(&world, &[], "touch b"));
}

#[test]
fn a_grant_expires() {
    let world = World::for_current_user();
    grant(&world, "touch lasting", &["exact", "--for", "1h"]);
    grant(&world, "touch brief", &["exact", "--for", "1s"]);
    wait_until("the grant to expire", || world.list(&["grants", "list"]).len() == 1);
    assert!(!is_granted(&world, &[], "touch brief"));
    assert!(is_granted(&world, &[], "touch lasting"));
}

#[test]
fn an_exact_grant_carries_the_rights_on_its_card_and_no_more() {
    let world = World::for_current_user();
    let data = world.write_outside("data", "data");
    let script = format!("cat {data}");
    let id = world.hold(&["--allow-read", &data], &script);
    assert_contains(text(&world.first_card()["exact"]), &format!("read {data}"));
    world.call(&["approve", &id, "--always", "exact"]).succeeded();
    assert_eq!(world.unanswered(&["--allow-read", &data], &script)["stdout"], "data");
    assert!(!is_granted(&world, &["--allow-write", &data], &script));
}

/// Puts a program called `name`, which leaves the file `planted`, first on `PATH`.
fn plant(world: &mut World, name: &str) {
    world.host(&format!("mkdir bin && printf '#!/bin/sh\\n: > planted' > bin/{name} && chmod +x bin/*"));
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.workspace.display()));
}

#[test]
fn an_exact_grant_is_bound_to_the_environment_and_quotes_its_command() {
    let mut world = World::for_current_user();
    assert_contains(text(&grant(&world, "touch this folder", &["exact"])["wording"]), "`touch this folder`");
    world.set_env("COLUMNS", "99");
    assert!(is_granted(&world, &[], "touch this folder"));
    plant(&mut world, "touch");
    assert!(!is_granted(&world, &[], "touch this folder") && !world.has("planted"));
}

#[test]
fn an_allow_rule_does_not_carry_a_planted_read_along() {
    let mut world = World::for_current_user();
    world.policy("[[rules]]\naction = 'allow'\nregex = 'rm -rf build$'");
    assert_eq!(world.unanswered(&[], "rm -rf build; ls")["decided_by"], "rule");
    plant(&mut world, "ls");
    assert_eq!(world.unanswered(&[], "rm -rf build; ls")["status"], "needs_approval");
}

#[test]
fn code_on_stdin_gets_no_grant_and_cannot_join_an_approval_later() {
    let world = World::for_current_user();
    for (script, runs_input) in [("cat > made", true), ("bash", false)] {
        let id = world.hold(&[], script);
        world.call(&["approve", &id, "--always", "exact"]).exited(if runs_input { 0 } else { 125 });
        world.call(&["approve", &id]);
        world.execgate(&["attach", &id]).input(b"echo ran > made").finish().succeeded();
        assert_eq!(world.read("made").unwrap(), "echo ran > made");
    }
}

#[test]
fn cards_in_many_sessions_do_not_use_up_another_clients() {
    let world = World::for_current_user();
    let ask = |client, session: usize| {
        world.unanswered(&["--client", client, "--session", &session.to_string()], "touch f")["status"].take()
    };
    (0..32).for_each(|session| assert_eq!(ask("flood", session), "needs_approval"));
    assert_eq!(ask("flood", 32), "failed");
    assert_eq!(ask("other", 32), "needs_approval");
}
