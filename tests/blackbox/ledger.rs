//! What the ledger records, and when.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, assert_lacks, text};
use crate::world::World;

fn open(world: &World) -> Connection {
    Connection::open(world.execgate_home.join("ledger.db")).unwrap()
}

fn kinds(record: &Value) -> Vec<&str> {
    record["entries"].as_array().unwrap().iter().map(|entry| text(&entry["kind"])).collect()
}

#[test]
fn every_request_is_recorded_with_its_end() {
    World::for_each_user(|world| {
        world.call(&["run", "-c", "ls"]).succeeded();
        world.jail("touch f; exit 3").exited(3);
        world.call(&["run", "--mode", "none", "-c", "touch blocked"]).exited(126);
        world.call(&["deny", &world.hold(&[], "touch denied")]).succeeded();
        let approved = world.hold(&[], "touch approved");
        world.approve(&approved);
        world.attach(&approved);
        world.stop();

        let rows = world.list(&["ledger", "list"]);
        let expected = [
            json!({"command": "ls", "class": "read", "status": "exited", "decided_by": "screen"}),
            json!({"command": "touch f; exit 3", "exit_code": 3, "decided_by": "yes"}),
            json!({"status": "blocked", "decided_by": "mode"}),
            json!({"status": "denied", "decided_by": "operator"}),
            json!({"id": approved, "uid": world.user.uid, "client": "cli", "cwd": world.workspace}),
        ];
        assert_eq!(rows.len(), expected.len());
        rows.iter().zip(expected).for_each(|(row, fields)| assert_fields(row, fields));
        assert_eq!(world.list(&["ledger", "list", "--limit", "2"]), rows[3..]);
        assert_eq!(kinds(&world.recorded(&approved)), ["request", "decision", "intent", "outcome"]);
        assert_contains(&world.call(&["ledger", "show", &approved]).succeeded().stdout, "touch approved");
        world.call(&["ledger", "show", "999"]).exited(125);
        assert_fields(
            &world.call(&["ledger", "verify", "--json"]).succeeded().json(),
            json!({"ok": true, "entries": 13}),
        );
    });
}

#[test]
fn the_callers_variables_are_not_recorded() {
    let mut world = World::for_current_user();
    world.policy("profiles.default.env = ['PASSED']");
    world.set_env("PASSED", "canary");
    let report = world.report(&["--yes"], "test ${#PASSED} = 6");
    assert_eq!(report["exit_code"], 0);
    assert_lacks(&world.recorded(text(&report["id"])).to_string(), "canary");
}

#[test]
fn verify_names_the_entry_that_was_tampered_with() {
    for tampering in [
        "UPDATE payloads SET body = (SELECT body FROM payloads WHERE seq = 1) WHERE seq = 3",
        "UPDATE entries SET time_ms = time_ms + 1 WHERE seq = 3",
        "DELETE FROM payloads WHERE seq = 3",
        "DELETE FROM payloads WHERE seq = 3; DELETE FROM entries WHERE seq = 3",
    ] {
        let world = World::for_current_user();
        for script in ["echo first", "echo second", "echo third"] {
            world.jail(script).succeeded();
        }
        world.call(&["ledger", "verify"]).succeeded();
        world.stop();
        open(&world).execute_batch(tampering).unwrap();
        assert_contains(&world.call(&["ledger", "verify"]).exited(1).stdout, "entry 3 ");
    }
}

#[test]
fn the_intent_is_there_while_the_command_runs() {
    let world = World::for_current_user();
    let client = world.start_request(&[], AWAIT_RELEASE);
    let kind: String =
        open(&world).query_row("SELECT group_concat(kind) FROM entries", [], |row| row.get(0)).unwrap();
    assert_eq!(kind, "intent");
    world.release();
    assert_eq!(kinds(&world.recorded(text(&client.finish().json()["id"]))), ["intent", "outcome"]);
}

#[test]
fn a_failed_write_stops_the_command() {
    let world = World::for_current_user();
    let approved = world.hold(&[], "touch approved");
    world.approve(&approved);
    let lock = open(&world);
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    for call in [&["run", "--yes", "-c", "touch f"][..], &["run", "-c", "echo ran"], &["attach", &approved]] {
        let output = world.call(call).exited(125);
        assert_contains(&output.stderr, "ledger");
        assert_eq!(output.stdout, "");
    }
    assert!(!world.has("f") && !world.has("approved"));
    drop(lock);
    world.jail("touch f").succeeded();
    world.call(&["ledger", "verify"]).succeeded();
}

#[test]
fn a_ledger_that_is_removed_or_is_not_one_runs_nothing() {
    World::for_each_user(|world| {
        world.jail("true").succeeded();
        world.host("rm $EXECGATE_HOME/ledger.db*");
        assert_contains(&world.jail("touch f").exited(125).stderr, "ledger");
        world.stop();
        world.write(world.execgate_home.join("ledger.db"), "not a database ".repeat(100));
        assert_contains(&world.jail("touch f").exited(125).stderr, "ledger");
        assert!(!world.has("f"));
        world.host("rm $EXECGATE_HOME/ledger.db*");
        world.jail("touch f").succeeded();
    });
}
