//! Tokens and their ceilings.

use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::process::wait_until;
use crate::requests::{assert_contains, assert_fields, text};
use crate::wire::Wire;
use crate::world::World;

#[test]
fn a_token_names_its_client_and_is_stored_only_as_a_hash() {
    let world = World::for_current_user();
    let token = world.paired("ada", &["--mode", "auto"]).token;
    world.stop();
    let mut wire = Wire { token: token.clone(), ..world.wire() };
    let outcome = wire.shell("touch f");
    assert_fields(&world.recorded(text(&outcome["id"])), json!({"client": "ada", "decided_by": "mode"}));
    let search = |word: &str| world.host(&format!("grep -rlaF {word} \"$EXECGATE_HOME\" || true")).stdout;
    assert!(search(&token.unwrap()).is_empty() && !search("token_sha256").is_empty());
    assert_contains(text(&world.list(&["clients", "list"])[0]["wording"]), "in mode auto");
    assert_contains(&world.call(&["pair", "ada"]).exited(125).stderr, "paired already");
}

#[test]
fn a_wrong_expired_or_revoked_token_runs_nothing() {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    let (mut brief, mut revoked) = (world.paired("brief", &["--for", "1s"]), world.paired("revoked", &[]));
    assert_eq!(revoked.shell("touch control")["exit_code"], 0);
    world.call(&["clients", "revoke", "revoked"]).succeeded();
    wait_until("the token to expire", || brief.call(json!("hello")).get("error").is_some());
    assert_contains(text(&brief.shell("touch f")["error"]), "expired");
    for token in [revoked.token.clone().unwrap(), String::new(), "xg_wrong".into()] {
        revoked.token = Some(token);
        assert_contains(text(&revoked.shell("touch f")["error"]), "wrong, or was revoked");
    }
    assert!(world.has("control") && !world.has("f"));
}

#[test]
fn a_request_above_the_ceiling_fails_with_no_card() {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    let mut wire = world.paired("t", &["--mode", "ask", "--rights", "read"]);
    let mut elsewhere = wire.request["place"].clone();
    elsewhere["workspace"] = json!(world.outside);
    world.host("ln -s ../../outside link");
    let mut linked = elsewhere.clone();
    linked["workspace"] = json!(world.workspace.join("link"));
    for (more, complaint) in [
        (json!({"mode": "auto"}), "looser mode"),
        (json!({"rights": {"write": [world.outside]}}), "may not ask for a write right"),
        (json!({"place": elsewhere, "cwd": world.outside}), "may not work in"),
        (json!({"place": linked, "cwd": linked["workspace"]}), "no link"),
    ] {
        let outcome = wire.run_with(json!({"shell": "touch f"}), more);
        assert_contains(text(&outcome["reason"]), complaint);
    }
    assert!(world.list(&["pending"]).is_empty());
    for more in [json!({}), json!({"rights": {"read": [world.outside]}})] {
        assert_eq!(wire.run_with(json!({"shell": "touch f"}), more)["status"], "needs_approval");
    }
    let mut loose = world.paired("loose", &["--mode", "auto"]);
    world.policy("mode = 'none'");
    assert_eq!(loose.shell("touch f")["status"], "blocked");
}

#[test]
fn a_budget_outlasts_a_restart_and_renews_with_its_period() {
    let world = World::for_current_user();
    let mut total = world.paired("total", &["--budget", "2"]);
    assert_eq!(total.shell("true")["status"], "exited");
    world.stop();
    let mut total = Wire { token: total.token, ..world.wire() };
    assert_eq!(total.shell("true")["status"], "exited");
    assert_contains(text(&total.shell("true")["reason"]), "budget of 2 requests in all");

    let mut paced = world.paired("paced", &["--budget", "1/2s"]);
    wait_until("the budget to run out", || paced.shell("true")["status"] == "failed");
    wait_until("the budget to renew", || paced.shell("true")["status"] == "exited");
}

#[test]
fn revoking_ends_that_clients_requests_cards_and_jobs_only() {
    let world = World::for_current_user();
    let (mut gone, mut stays) =
        (world.paired("gone", &["--mode", "auto"]), world.paired("stays", &["--mode", "auto"]));
    for (wire, name) in [(&mut gone, "job"), (&mut stays, "other")] {
        wire.run_with(json!({"shell": world.sleeper(name)}), json!({"background": true}));
        assert_eq!(wire.shell("rm -rf d")["status"], "needs_approval");
    }
    gone.begin(json!({"shell": world.sleeper("attached")}), json!({}));
    let [job, other, attached] = ["job", "other", "attached"].map(|name| world.await_sleeper(name));
    world.call(&["clients", "revoke", "gone"]).succeeded();
    assert!(!job.is_alive() && !attached.is_alive() && other.is_alive());
    assert_contains(text(&gone.finish()["reason"]), "revoked");
    let cards = world.list(&["pending"]);
    assert!(cards.len() == 1 && cards[0]["client"] == "stays");
}

#[test]
fn a_token_gives_no_authority_and_no_sight_of_others() {
    let world = World::for_current_user();
    let (mut own, mut other) =
        (world.paired("own", &["--mode", "auto"]), world.paired("other", &["--mode", "auto"]));
    let job =
        own.run_with(json!({"shell": "echo mine > /tmp/f; sleep 100"}), json!({"background": true}))["id"]
            .take();
    let held = own.shell("rm -rf d")["id"].take();
    other.request["place"]["client"] = "own".into();
    assert_eq!(other.shell("touch x; cat /tmp/f")["exit_code"], 1);
    assert_eq!(other.call(json!({"jobs": {"all": true}}))["reply"], json!([]));
    assert_eq!(own.call(json!({"jobs": {"all": true}}))["reply"][0]["id"], job);
    assert_eq!(other.call(json!({"attach": {"id": held, "client": "own"}}))["status"], "failed");
    for call in [json!({"job_logs": {"id": job}}), json!({"job_kill": {"id": job}}), json!("status")] {
        assert!(other.call(call).get("error").is_some());
    }
    let operator = UnixStream::connect(world.execgate_home.join("run/operator.sock")).unwrap();
    let mut operator = Wire { stream: operator, token: own.token.clone(), request: json!({}) };
    for call in [json!({"approve": {"id": held}}), json!("pending"), json!("ledger_export")] {
        assert!(own.call(call.clone()).get("error").is_some());
        assert!(operator.call(call).get("error").is_some());
    }
    operator.token = None;
    assert_eq!(operator.call(json!("pending"))["reply"][0]["id"], held);
}

#[test]
fn a_request_above_the_ceiling_is_recorded() {
    let world = World::for_current_user();
    let mut wire = world.paired("narrow", &["--rights", "none"]);
    assert_eq!(
        wire.run_with(json!({"shell": "echo refused"}), json!({"rights": {"ports": [9]}}))["status"],
        "failed"
    );
    let row = world.list(&["ledger", "list", "--status", "failed"]).remove(0);
    assert_fields(&row, json!({"kind": "refusal", "client": "narrow", "command": "echo refused"}));
}
