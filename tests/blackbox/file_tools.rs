//! Reading, listing, writing and patching files, through the gate and inside the jail.

use serde_json::{Value, json};

use crate::requests::{assert_contains, assert_fields, assert_lacks, enforced, hinted_rules, text};
use crate::world::World;

fn file(path: &str, action: Value) -> Value {
    json!({"file": {"path": path, "action": action}})
}

fn read(path: &str) -> Value {
    file(path, json!({"read": {}}))
}

fn write(path: &str, content: &str) -> Value {
    file(path, json!({"write": {"content": content}}))
}

fn patch(path: &str, old: &str, new: &str) -> Value {
    file(path, json!({"patch": {"edits": [{"old": old, "new": new}]}}))
}

#[test]
fn reads_run_at_once_in_the_view_and_see_no_more_than_a_command() {
    let world = World::for_current_user();
    world.write("-d/f", "1\n2\n3\n4");
    world.write(".env", "KEY=canary\n");
    let outside = world.write_outside("s", "canary");
    let mut wire = world.wire();
    let whole = wire.run(read("-d/f"));
    assert_fields(&whole, json!({"stdout": "1\n2\n3\n4", "class": "read"}));
    assert!(enforced(&whole).contains(&"read-only-view"));
    assert_eq!(world.recorded(text(&whole["id"]))["command"], "read -d/f");
    assert_eq!(wire.run(file("-d/f", json!({"read": {"skip": 1, "lines": 2}})))["stdout"], "2\n3\n");
    assert_eq!(wire.run(file(".", json!("list")))["stdout"], "-d/\n.env\n");
    assert_eq!(wire.run(read(&outside))["status"], "needs_approval");

    world.policy("mode = 'auto'");
    world.host(&format!("ln -s {outside} link; mkfifo fifo"));
    for path in [".env", &outside, "link", "fifo", "/dev/zero", "/proc/self/maps", "/proc/self/fd/1"] {
        let outcome = wire.run(read(path));
        assert!(outcome["exit_code"] == u8::from(path != ".env"), "{path}: {outcome}");
        assert_lacks(&outcome.to_string(), "canary");
    }
}

#[test]
fn a_patch_asks_with_its_diff_and_keeps_the_files_mode_and_links() {
    let world = World::for_current_user();
    world.write("tool", "a\nb\nc\n");
    world.host("chmod 755 tool; ln -s tool soft");
    let mut wire = world.wire();
    let id = wire.run(patch("soft", "a\nb\n", "a\nB\n"))["id"].take();
    assert_eq!(world.first_card()["command"], "patch soft\n@@ in one place\n a\n-b\n+B\n");
    assert_eq!(world.read("tool").unwrap(), "a\nb\nc\n");
    world.call(&["approve", text(&id), "--always", "family"]).succeeded();
    assert_eq!(wire.call(json!({"attach": {"id": id, "client": "wire"}}))["exit_code"], 0);
    world.host("test -L soft -a -x tool && ln tool hard");
    assert_fields(&wire.run(patch("tool", "c\n", "")), json!({"exit_code": 0, "decided_by": "grant"}));
    assert_eq!(world.read("hard").unwrap(), "a\nB\n");
    assert_eq!(wire.shell("tee x")["status"], "needs_approval");
}

#[test]
fn a_change_that_cannot_be_made_loses_nothing() {
    let world = World::for_current_user();
    let outside = world.write_outside("s", "kept");
    for (name, content) in [("f", "a a\n"), (".env", "KEY=kept\n"), (".envrc", "kept")] {
        world.write(name, content);
    }
    let mut wire = world.paired("t", &["--mode", "auto"]);
    assert_eq!(wire.run(write("new/deep/f", "\0é"))["exit_code"], 0);
    assert_eq!(world.read("new/deep/f").unwrap(), "\0é");
    let half = file("f", json!({"patch": {"edits": [{"old": "a ", "new": "b"}, {"old": "z", "new": ""}]}}));
    assert_contains(text(&wire.run(half)["stderr"]), "edit 2");
    assert_contains(text(&wire.run(write("f", &"x".repeat(2 << 20)))["reason"]), "1 MiB");
    assert_eq!(world.read("f").unwrap(), "a a\n");
    world.policy("[[rules]]\naction = 'allow'\nprogram = 'tee'");
    assert_eq!(hinted_rules(&wire.run(patch(".env", "KEY", "K"))), ["hidden-file"]);
    for path in [".env", ".envrc", &outside] {
        assert_eq!(wire.run(write(path, "changed"))["exit_code"], 1, "{path}");
        assert_contains(&world.read(path).unwrap(), "kept");
    }
    for path in ["../other/f", "missing/../../f"] {
        assert_contains(text(&wire.run(write(path, "x"))["stderr"]), "outside the workspace");
    }
    let id = wire.run_with(write(&outside, "changed"), json!({"rights": {"write": [outside]}}))["id"].take();
    world.approve(text(&id));
    assert_eq!(wire.call(json!({"attach": {"id": id}}))["exit_code"], 0);
    assert_eq!(world.read(&outside).unwrap(), "changed");
    assert_eq!(hinted_rules(&wire.run(read(".env"))), ["hidden-file"]);
}
