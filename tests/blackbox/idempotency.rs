//! A request with `--key` runs at most once.

use serde_json::json;

use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, text};
use crate::world::World;

const KEY: [&str; 2] = ["--key", "k"];
const APPROVED: [&str; 3] = ["--yes", "--key", "k"];
const COUNT: &str = "echo ran >> runs";

fn runs(world: &World) -> usize {
    world.read("runs").unwrap_or_default().lines().count()
}

#[test]
fn the_same_key_returns_the_first_outcome() {
    let world = World::for_current_user();
    let script = format!("{COUNT}; echo out; echo err >&2; exit 3");
    let first = world.report(&APPROVED, &script);
    let expected = json!({"id": first["id"], "exit_code": 3, "stdout": "out\n", "stderr": "err\n"});
    assert_fields(&world.report(&APPROVED, &script), expected.clone());
    world.stop();
    assert_fields(&world.unanswered(&KEY, &script), expected);
    assert_eq!(world.jail_with(&KEY, &script).exited(3).stdout, "out\n");
    assert_eq!(runs(&world), 1);
    world.jail_with(&["--key", "other"], &script).exited(3);
    world.jail_with(&["--key", "k", "--client", "other"], &script).exited(3);
    assert_eq!(runs(&world), 3);
}

#[test]
fn a_key_with_another_command_or_right_is_an_error() {
    let world = World::with_token();
    let id = world.report(&APPROVED, COUNT)["id"].take();
    assert_contains(&world.jail_with(&KEY, "touch other").exited(125).stderr, text(&id));
    assert_contains(&world.jail_with(&["--key", "k", "--secret", "TOKEN"], COUNT).exited(125).stderr, "key");
    assert!(!world.has("other") && runs(&world) == 1);
}

#[test]
fn requests_that_share_a_key_at_once_run_once() {
    let world = World::for_current_user();
    let script = format!("{COUNT}; {AWAIT_RELEASE}; echo done");
    let clients = [(); 5].map(|()| world.start(&["run", "--json", "--yes", "--key", "k", "-c", &script]));
    world.await_file("runs");
    world.release();
    let reports = clients.map(|client| client.finish().succeeded().json());
    reports
        .iter()
        .for_each(|report| assert_fields(report, json!({"id": reports[0]["id"], "stdout": "done\n"})));
    assert_eq!(runs(&world), 1);
}

#[test]
fn the_key_of_a_running_job_names_that_job() {
    let world = World::for_current_user();
    let script = format!("{COUNT}; {AWAIT_RELEASE}");
    let id = world.start_job(&KEY, &script);
    world.await_file("runs");
    assert_eq!(world.start_job(&KEY, &script), id);
    assert_eq!(world.list(&["jobs", "list"]).len(), 1);
}

#[test]
fn after_a_crash_or_a_pruning_the_key_gives_unknown() {
    let world = World::for_current_user();
    let script = format!("{COUNT}; touch begun; {AWAIT_RELEASE}");
    let client = world.start(&["run", "--yes", "--key", "k", "-c", &script]);
    world.await_file("begun");
    world.supervisor().kill();
    client.finish().exited(125);
    world.release();
    assert_eq!(world.report(&APPROVED, &script)["status"], "unknown");
    world.call(&["ledger", "prune", "--before", "2999-01-01"]).succeeded();
    assert_eq!(world.jail_with(&["--json", "--key", "k"], &script).exited(125).json()["status"], "unknown");
    assert_eq!(runs(&world), 1);
}

#[test]
fn a_key_comes_back_to_its_card() {
    let world = World::for_current_user();
    let id = world.hold(&KEY, COUNT);
    assert_eq!(world.hold(&KEY, COUNT), id);
    assert_eq!((world.list(&["pending"]).len(), runs(&world)), (1, 0));
    world.approve(&id);
    for _ in 0..2 {
        assert_fields(&world.unanswered(&KEY, COUNT), json!({"id": id, "exit_code": 0}));
    }
    let denied = world.hold(&["--key", "denied"], COUNT);
    world.call(&["deny", &denied]).succeeded();
    assert_fields(
        &world.report(&["--yes", "--key", "denied"], COUNT),
        json!({"id": denied, "status": "denied"}),
    );
    assert_eq!(runs(&world), 1);
}

#[test]
fn a_card_outlasts_a_pruning_with_its_record() {
    let world = World::for_current_user();
    world.call(&["run", "-c", "ls"]).succeeded();
    let id = world.hold(&KEY, COUNT);
    let pruned = world.call(&["ledger", "prune", "--json", "--before", "2999-01-01"]).succeeded().json();
    assert_eq!(pruned["entries"], 2);
    world.approve(&id);
    assert_eq!(world.attach(&id)["exit_code"], 0);
    assert_eq!(world.recorded(&id)["command"], COUNT);
}
