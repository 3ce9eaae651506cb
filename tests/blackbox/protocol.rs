//! Kept connections, cancellation, and the published schemas.

use std::io::Write;

use execgate_protocol::{Call, Checked, Event, Input, Job, Opening, Welcome};
use schemars::schema_for;
use serde_json::json;

use crate::requests::{assert_contains, assert_fields, text};
use crate::wire::frame;
use crate::world::World;

#[test]
fn the_published_schemas_are_the_types() {
    for (name, schema) in [
        ("opening", schema_for!(Opening<Call>)),
        ("input", schema_for!(Input)),
        ("event", schema_for!(Event)),
        ("reply-hello", schema_for!(Welcome)),
        ("reply-check", schema_for!(Checked)),
        ("reply-job", schema_for!(Job)),
    ] {
        let path = format!("{}/../../docs/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, format!("{:#}\n", schema.as_value())).unwrap();
        }
        let published: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        assert!(published == *schema.as_value(), "run this test with UPDATE_SCHEMAS=1 to renew {path}");
    }
}

#[test]
fn a_connection_carries_one_call_after_another_and_skips_late_input() {
    let world = World::for_current_user();
    let mut wire = world.wire();
    assert_fields(&wire.shell("echo one"), json!({"stdout": "one\n"}));
    wire.stream.write_all(&frame(b'i', b"late")).unwrap();
    wire.send(json!("cancel"));
    assert_contains(text(&wire.call(json!("nonsense"))["error"]), "unknown variant");
    assert_fields(&wire.shell("echo two"), json!({"stdout": "two\n", "status": "exited"}));
    // It does not hold the supervisor up, and a call on it afterwards fails before anything is sent.
    world.stop();
    assert!(wire.stream.write_all(&frame(b'm', b"{}")).is_err());
}

#[test]
fn cancel_ends_a_request_that_waits_or_runs_and_keeps_the_connection() {
    let world = World::for_current_user();
    let mut wire = world.wire();
    wire.begin(json!({"shell": "touch f"}), json!({"wait_ms": 60_000}));
    world.first_card();
    wire.send(json!("cancel"));
    assert_fields(&wire.finish(), json!({"status": "cancelled"}));
    assert!(world.list(&["pending"]).is_empty());

    world.policy("mode = 'auto'");
    wire.begin(json!({"shell": format!("echo begun; {}", world.sleeper("a"))}), json!({}));
    let sleeper = world.await_sleeper("a");
    wire.send(json!("cancel"));
    assert_fields(&wire.finish(), json!({"status": "cancelled", "stdout": "begun\n"}));
    assert!(!sleeper.is_alive() && !world.has("f"));
}

#[test]
fn a_stalled_message_gets_an_error_and_an_idle_connection_does_not() {
    let world = World::for_current_user();
    let (mut idle, mut stalled) = (world.wire(), world.wire());
    for wire in [&mut idle, &mut stalled] {
        wire.call(json!("hello"));
    }
    stalled.stream.write_all(&frame(b'm', b"{\"protocol\":1}")[..9]).unwrap();
    assert_eq!(world.wire().shell("echo other")["stdout"], "other\n");
    assert_contains(text(&stalled.finish()["error"]), "no whole message");
    assert_eq!(idle.shell("echo idle")["stdout"], "idle\n");
}

#[test]
fn a_script_reports_where_it_ended() {
    let world = World::for_current_user();
    world.write("a b/f", "");
    let mut wire = world.paired("t", &["--mode", "auto"]);
    let inside = json!(world.workspace.join("a b"));
    for (script, code, folder) in [
        ("cd 'a b' && ls", 0, &inside),
        ("set -euxo pipefail; cd 'a b'; touch g; exit 3", 3, &inside),
        ("(cd 'a b'); test -z \"$BASH_ENV\" -a ! -e /dev/fd/4", 0, &json!(world.workspace)),
        ("true", 0, &json!(null)),
    ] {
        let outcome = wire.run_with(json!({"shell": script}), json!({"report_cwd": true}));
        assert_eq!((&outcome["exit_code"], &outcome["final_cwd"]), (&json!(code), folder), "{outcome}");
    }
}
