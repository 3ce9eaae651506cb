//! Searching the ledger, proving it to someone else, pruning it, and opening what older versions wrote.

use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use crate::process::{Launch, TIME_LIMIT, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, text};
use crate::world::World;

/// What `execgate ledger` prints for an action.
fn ledger(world: &World, action: &str) -> String {
    world.call(&["ledger", action]).succeeded().stdout.trim_end().into()
}

fn commands(world: &World, filter: &[&str]) -> Vec<String> {
    let rows = world.list(&[&["ledger", "list"], filter].concat());
    rows.iter().filter_map(|row| row["command"].as_str().map(String::from)).collect()
}

/// Dates the later entries apart from the earlier ones, and returns a time between them.
fn divide(world: &World) -> String {
    world.host("sleep 0.01; date -u +%FT%T.%3NZ; sleep 0.01").stdout.trim().into()
}

#[test]
fn a_listing_is_filtered() {
    let world = World::for_current_user();
    let (first, second, third) = ("echo 'é \"one\"'", "echo two", "touch three");
    world.call(&["run", "--client", "ada", "-c", first]).succeeded();
    let between = divide(&world);
    world.host("mkdir ../project2");
    let mut elsewhere = world.execgate(&["run", "--client", "adam", "-c", second]);
    elsewhere.current_dir(world.home.join("project2")).finish().succeeded();
    let id = world.hold(&[], third);
    assert_eq!(commands(&world, &["--status", "needs_approval"]), [third]);
    world.call(&["deny", "--reason", "not today", &id]).succeeded();
    for (filter, expected) in [
        (&["--client", "ada"][..], &[first][..]),
        (&["--workspace", "."], &[first, third]),
        (&["--workspace", ".."], &[first, second, third]),
        (&["--status", "denied"], &[third]),
        (&["--status", "needs_approval"], &[]),
        (&["--status", "exited", "--limit", "1"], &[second]),
        (&["--text", "é \"one"], &[first]),
        (&["--text", "not today"], &[third]),
        (&["--text", "echo", "--client", "cli"], &[]),
        (&["--since", &between], &[second, third]),
        (&["--until", &between], &[first]),
        (&["--since", "1h", "--until", "2999-01-01"], &[first, second, third]),
    ] {
        assert_eq!(commands(&world, filter), expected, "{filter:?}");
    }
    for bad in [["--since", "yesterday"], ["--status", "fine"]] {
        assert_contains(&world.call(&["ledger", "list", bad[0], bad[1]]).exited(2).stderr, bad[1]);
    }
}

#[test]
fn a_listing_follows() {
    let world = World::for_current_user();
    world.jail("echo wanted 1").succeeded();
    let follower = world.start(&["ledger", "list", "--follow", "--json", "--text", "wanted"]);
    wait_until("the first row", || follower.stdout().ends_with('\n'));
    world.jail("echo other").succeeded();
    world.jail("echo wanted 2").succeeded();
    world.hold(&[], "touch wanted");
    wait_until("the card's row", || follower.stdout().contains("needs_approval"));
    world.stop();
    let output = follower.finish().stdout;
    let rows: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let followed: Vec<_> = rows.iter().take(3).map(|row| text(&row["command"])).collect();
    assert_eq!(followed, ["echo wanted 1", "echo wanted 2", "touch wanted"]);
}

#[test]
fn an_export_verifies_elsewhere_with_the_public_key_alone() {
    let (world, other) = (World::for_current_user(), World::for_current_user());
    world.jail("echo 'first \x1b[2J'").succeeded();
    let (key, head, export) =
        (ledger(&world, "key"), ledger(&world, "head"), ledger(&world, "export") + "\n");
    assert_lacks(&export, "\x1b");
    let verify = |export: &str, key: &str| {
        other.write("export", export);
        other.call(&["ledger", "verify", "--file", "export", "--key", key, "--head", &head])
    };
    assert_contains(&verify(&export, &key).succeeded().stdout, "ok: 3 entries");
    verify(&export.replace('\n', "\r\n"), &key).succeeded();
    assert_contains(&verify(&export.replace("first", "forged"), &key).exited(1).stdout, "entry 1 ");
    verify(&export[..export.trim_end().rfind('\n').unwrap() + 1], &key).exited(1);
    assert!(!other.execgate_home.exists());
    verify(&export, &ledger(&other, "key")).exited(1);
    assert_contains(&other.call(&["ledger", "verify", "--file", "export"]).succeeded().stderr, "--key");
}

#[test]
fn a_kept_head_catches_a_cut_tail_and_a_restored_copy() {
    let world = World::for_current_user();
    world.jail("echo first").succeeded();
    let early = ledger(&world, "head");
    world.stop();
    world.host("cp -a $EXECGATE_HOME/ledger.db* .");
    world.jail("echo second").succeeded();
    let head = ledger(&world, "head");
    let verify = |head: &str| world.call(&["ledger", "verify", "--head", head]);
    verify(&head).succeeded();
    world.stop();
    let database = rusqlite::Connection::open(world.execgate_home.join("ledger.db")).unwrap();
    database.execute_batch("DELETE FROM payloads WHERE seq > 2; DELETE FROM entries WHERE seq > 2").unwrap();
    drop(database);
    assert_contains(&verify(&head).exited(1).stdout, "entry 3 ");
    world.stop();
    world.host("rm $EXECGATE_HOME/ledger.db*; cp -a ledger.db* $EXECGATE_HOME");
    verify(&head).exited(1);
    // The copy grows past the head again.
    world.jail("echo other; echo").succeeded();
    world.jail("echo more").succeeded();
    verify(&head).exited(1);
    verify(&early).succeeded();
}

#[test]
fn pruning_removes_old_content_and_keeps_the_chain() {
    let world = World::for_current_user();
    let old = world.report(&[], "echo ancient");
    let (head, between) = (ledger(&world, "head"), divide(&world));
    world.jail("echo recent").succeeded();
    assert_contains(&world.recorded(text(&old["id"])).to_string(), "ancient");
    let pruned = world.call(&["ledger", "prune", "--json", "--before", &between]).succeeded().json();
    assert_eq!(pruned, json!({"entries": 2, "through": 2}));
    world.stop();
    assert_eq!(commands(&world, &[]), ["echo recent"]);
    assert_fields(&world.list(&["ledger", "list"])[2], json!({"act": "pruned", "uid": world.user.uid}));
    let export = ledger(&world, "export") + "\n";
    assert_lacks(&format!("{export}{}", world.recorded(text(&old["id"]))), "ancient");
    world.write("export", export);
    for source in [&[][..], &["--file", "export"]] {
        let verified = world.call(&[&["ledger", "verify", "--head", &head], source].concat()).succeeded();
        assert_contains(&verified.stdout, "pruned up to entry 2");
    }
}

#[test]
fn heads_go_to_the_system_log() {
    let world = World::for_current_user();
    let path = world.outside.join("log");
    let log = UnixDatagram::bind(&path).unwrap();
    log.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    let next_head = || {
        let mut line = [0; 1024];
        let length = log.recv(&mut line).unwrap();
        let line = str::from_utf8(&line[..length]).unwrap();
        assert!(line.starts_with("<86>execgate["), "{line}");
        line.split_once("ledger head ").unwrap().1.to_owned()
    };
    world.policy(&format!("ledger.syslog = {path:?}"));
    world.jail("true").succeeded();
    world.call(&["ledger", "verify", "--head", &next_head()]).succeeded();
    world.jail("true").succeeded();
    let last = ledger(&world, "head");
    world.stop();
    while next_head() != last {}
    drop(log);
    world.jail("true").succeeded();
}

#[test]
fn a_missing_key_is_an_error_and_no_new_one_is_made() {
    let world = World::with_token();
    for (key, with) in [("data.key", ""), ("signing.key", ""), ("data.key", "ledger.db*")] {
        world.stop();
        world.host(&format!("aside=$PWD; cd $EXECGATE_HOME; mv keys/{key} {with} $aside"));
        assert_contains(&world.jail("touch ran").exited(125).stderr, &format!("{key} is missing"));
        assert!(!world.has("ran") && !world.execgate_home.join("keys").join(key).exists());
        world.host(&format!("mv {key} $EXECGATE_HOME/keys; for f in {with}; do mv $f $EXECGATE_HOME; done"));
        world.jail_with(&["--secret", "TOKEN"], "true").succeeded();
    }
    world.call(&["ledger", "verify"]).succeeded();
}

#[test]
fn policy_changes_pairings_grants_and_exports_are_recorded() {
    let world = World::for_current_user();
    for policy in ["mode = 'auto'", "mode = 'auto'", "mode = 'ask'"] {
        world.policy(policy);
        world.call(&["check", "-c", "ls"]).succeeded();
        world.stop();
    }
    world.call(&["pair", "ada"]).succeeded();
    world.call(&["approve", "--always", "exact", &world.hold(&[], "touch f")]).succeeded();
    world.policy("mode = 'none'");
    world.call(&["check", "-c", "ls"]);
    ledger(&world, "export");
    let rows = world.list(&["ledger", "list"]);
    let kinds: Vec<_> = rows.iter().map(|row| text(&row["kind"])).collect();
    assert_eq!(kinds, ["policy", "policy", "pairing", "request", "grant", "policy", "export"]);
    assert_eq!(rows[1]["policy"]["text"], "mode = 'ask'");
}

#[test]
fn a_ledger_and_grants_of_format_1_open_whole() {
    let world = World::for_current_user();
    world.policy("");
    let fixture = include_bytes!("../../supervisor/ledger/tests/fixtures/format-1.db");
    world.write(world.execgate_home.join("ledger.db"), fixture);
    let grant = json!({
        "id": "g-bcdfgh", "kind": "family", "workspace": world.workspace, "wording": "Allow the old grant.",
        "session": null, "expires_ms": 32_503_680_000_000_u64,
        "uid": world.user.uid, "client": "cli", "profile": "default", "covers": ["touch"],
    });
    world.write(world.execgate_home.join("grants.json"), json!({"format": 1, "grants": [grant]}).to_string());
    let in_the_clear = || ["sleep 9", "old grant"].map(|word| !world.files_holding(word).is_empty());
    assert_eq!(in_the_clear(), [true; 2]);
    for _ in 0..2 {
        assert_eq!(world.list(&["grants", "list"])[0]["wording"], "Allow the old grant.");
        assert_fields(&world.unanswered(&[], "touch f"), json!({"exit_code": 0, "decided_by": "grant"}));
        assert_eq!(commands(&world, &[])[..4], ["ls", "make", "make", "sleep 9"]);
        let open = world.recorded("9");
        assert_eq!(open["status"], "unknown");
        assert_contains(text(&open["entries"][0]["hash"]), "823dc1f25c43cd741db102139a15aba2");
        world.write("export", ledger(&world, "export") + "\n");
        world.call(&["ledger", "verify", "--file", "export", "--key", &ledger(&world, "key")]).succeeded();
        assert_eq!(in_the_clear(), [false; 2]);
        world.stop();
    }
    world.host("rm $EXECGATE_HOME/ledger.db*");
    world.write(world.execgate_home.join("ledger.db"), fixture);
    assert_contains(&world.jail("true").exited(125).stderr, "unsigned");
    world.host("rm $EXECGATE_HOME/keys/converted");
    world.jail("true").succeeded();
}
