//! Requests that wait for an answer, and what an answer is bound to.

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, assert_fields, text};
use crate::world::World;

#[test]
fn a_held_request_does_nothing_until_it_is_approved() {
    World::for_each_user(|world| {
        let mut client = world.execgate(&["run", "-c", "cat > f; echo done"]).input("input").start();
        let card = world.first_card();
        let id = text(&card["id"]);
        wait_until("advice on how to answer", || client.stderr().contains(&format!("execgate approve {id}")));
        world.jail("true").succeeded();
        assert!(client.is_running() && !world.has("f"));

        world.approve(id);
        assert_eq!(client.finish().succeeded().stdout, "done\n");
        assert_eq!(world.read("f").unwrap(), "input");
        assert_eq!(world.recorded(id)["decided_by"], "operator");
        assert_eq!(world.list(&["pending"]).len(), 0);
    });
}

#[test]
fn input_never_answers_a_card() {
    let world = World::for_current_user();
    world.execgate(&["run", "--wait", "0.2", "-c", "touch f"]).input("y\nyes\n").finish().exited(126);
    assert!(!world.has("f"));
    assert_eq!(world.list(&["pending"]).len(), 1);
}

#[test]
fn a_denial_carries_its_reason_back() {
    let world = World::for_current_user();
    let client = world.start(&["run", "-c", "touch f"]);
    let card = world.first_card();
    let id = text(&card["id"]);
    world.call(&["deny", id, "--reason", "use the makefile"]).succeeded();
    assert_contains(&client.finish().exited(126).stderr, "use the makefile");
    world.call(&["approve", id]).exited(125);
    let expected = json!({"status": "denied", "reason": "use the makefile", "decided_by": "operator", "exit_code": null});
    assert_fields(&world.attach(id), expected);
    assert!(!world.has("f"));
}

#[test]
fn an_approval_runs_once_when_its_client_comes_back() {
    World::for_each_user(|world| {
        let script = "echo once >> runs; echo done";
        let id = world.hold(&[], script);
        assert_eq!(
            world.call(&["attach", "--json", "--wait", "0", &id]).exited(126).json()["status"],
            "needs_approval"
        );
        world.approve(&id);
        world.call(&["approve", &id]).exited(125);
        world.call(&["attach", "--client", "another", &id]).exited(125);
        assert_ne!(world.hold(&[], script), id);
        assert!(!world.has("runs"));

        let clients: Vec<_> = (0..6).map(|_| world.start(&["attach", &id])).collect();
        // One of them runs it. Each of the others is turned away, or is given the record.
        let printed: Vec<_> = clients.into_iter().map(|client| client.finish().stdout).collect();
        assert!(printed.iter().all(|text| ["", "done\n"].contains(&&**text)), "{printed:?}");
        assert!(printed.iter().any(|text| text == "done\n"));
        world.stop();
        assert_eq!(world.attach(&id)["status"], "exited");
        assert_eq!(world.read("runs").unwrap(), "once\n");
    });
}

#[test]
fn an_answer_is_for_one_request() {
    let world = World::for_current_user();
    let [first, second] = [(); 2].map(|()| world.hold(&[], "touch f"));
    world.call(&["approve", first.trim_end_matches(char::is_alphabetic)]).exited(125);
    world.approve(&first);
    assert_eq!(world.first_card()["id"], second);
    world.call(&["attach", "--wait", "0", &second]).exited(126);
    assert!(!world.has("f"));
}

#[test]
fn an_unused_approval_can_be_withdrawn() {
    let world = World::for_current_user();
    let id = world.hold(&[], "touch f");
    world.approve(&id);
    world.call(&["deny", &id]).succeeded();
    assert_eq!(world.attach(&id)["status"], "denied");
}

#[test]
fn cards_and_approvals_expire() {
    let world = World::for_current_user();
    world.policy("card_expiry_secs = 2");
    let approved = world.hold(&[], "touch f");
    world.approve(&approved);
    let report = world.call(&["run", "--json", "-c", "touch f"]).exited(126).json();
    assert_eq!(report["status"], "expired");
    world.call(&["approve", text(&report["id"])]).exited(125);
    assert_eq!(world.attach(&approved)["status"], "expired");
    assert!(!world.has("f"));
}

#[test]
fn a_client_that_drops_cancels_its_card() {
    let world = World::for_current_user();
    let mut client = world.start(&["run", "-c", "touch f"]);
    let card = world.first_card();
    let id = text(&card["id"]);
    client.signal(Signal::KILL);
    wait_until("the card to go", || world.list(&["pending"]).is_empty());
    world.call(&["approve", id]).exited(125);
    assert_eq!(world.attach(id)["status"], "cancelled");
    assert!(!world.has("f"));
}

#[test]
fn an_approved_request_has_the_folder_and_environment_it_was_made_with() {
    let mut world = World::for_current_user();
    world.set_env("TZ", "Asked");
    let id = world.hold(&[], "touch f; echo $TZ");
    world.approve(&id);
    world.set_env("TZ", "Attached");
    assert_eq!(world.execgate(&["attach", &id]).current_dir(&world.outside).finish().stdout, "Asked\n");
    assert!(world.has("f"));
}

#[test]
fn a_script_file_that_changes_voids_the_answer() {
    World::for_each_user(|world| {
        for command in
            ["bash job", "./job", "source job", "cd . && sh ./job", "bash < job", "timeout 9 bash job"]
        {
            for (content, status) in [("echo shown", "exited"), ("echo other", "blocked")] {
                world.host("echo 'echo shown' > job; chmod +x job");
                let id = world.hold(&[], command);
                world.approve(&id);
                world.write("job", format!("{content}\n"));
                assert_eq!(world.attach(&id)["status"], status, "{command}");
            }
        }
        let id = world.hold(&[], "python3 later.py");
        world.approve(&id);
        world.write("later.py", "print('unseen')");
        assert_contains(text(&world.attach(&id)["reason"]), "later.py has changed");
    });
}

#[test]
fn a_folder_that_is_swapped_voids_the_answer() {
    let world = World::for_current_user();
    world.commit_all();
    for (change, runs) in [("touch a/new", true), ("rm -r a; ln -s b a", false), ("rm -r a; mv b a", false)] {
        world.host("rm -rf a b; mkdir a b");
        let call = ["run", "--json", "--wait", "0", "-c", "touch f"];
        let report = world.execgate(&call).current_dir(world.workspace.join("a")).finish().json();
        world.approve(text(&report["id"]));
        world.host(change);
        assert_eq!(
            world.attach(text(&report["id"]))["status"],
            if runs { "exited" } else { "blocked" },
            "{change}"
        );
        assert_eq!(world.has("a/f"), runs);
    }
}

#[test]
fn the_live_policy_is_checked_again_at_launch() {
    let world = World::for_current_user();
    for (policy, status) in [
        ("mode = 'none'", "blocked"),
        ("[[rules]]\naction = 'deny'\nprogram = 'touch'", "blocked"),
        ("[profiles.default]\nenv = ['MORE']", "blocked"),
        ("broken", "failed"),
        ("# Only a comment.", "exited"),
    ] {
        world.policy("");
        let id = world.hold(&[], "touch f");
        world.approve(&id);
        world.policy(policy);
        assert_eq!(world.attach(&id)["status"], status, "{policy}");
        assert_eq!(world.has("f"), status == "exited");
    }
}

#[test]
fn a_card_shows_all_that_the_answer_covers() {
    let world = World::for_current_user();
    let outside = world.write_outside("data", "");
    let script = format!("ls\n{}rm -rf build\necho the-last-line", "echo padding\n".repeat(300));
    let id = world.hold(&["--client", "editor", "--session", "tidy", "--allow-read", &outside], &script);
    let card = world.first_card();
    let expected = json!({
        "id": id, "command": script, "cwd": world.workspace, "client": "editor", "class": "danger",
        "labels": ["recursive-delete"], "because": ["rm -rf build"],
    });
    assert_fields(&card, expected);
    let shown = world.call(&["pending"]).succeeded().stdout;
    assert_eq!(shown.matches("echo padding").count(), 300);
    let reason = format!("recursive-delete: {}", text(&card["findings"][0]["reason"]));
    for part in
        [&id, "the-last-line", text(&card["cwd"]), "editor", "tidy", &format!("read {outside}"), &reason]
    {
        assert_contains(&shown, part);
    }
}

#[test]
fn every_surface_escapes_deceptive_characters() {
    let deceptive = ['\x1b', '\r', '\u{9b}', '\u{202e}', '\u{200b}'];
    let name = format!("a{}z", String::from_iter(deceptive));
    let world = World::with_workspace(crate::user::User::current(), &name);
    let script = format!("rm -rf '{name}'; sleep 120");
    let check = |args: &[&str]| {
        let output = world.call(args);
        let shown = output.stdout + &output.stderr;
        assert!(!shown.contains(deceptive) && shown.contains("202e"), "{args:?}: {shown:?}");
    };
    let [denied, granted] = [(); 2].map(|()| world.hold(&[], &script));
    assert_eq!(world.first_card()["command"], script);
    world.start_job(&[], &script);
    check(&["pending"]);
    check(&["pending", "--json"]);
    check(&["approve", &granted, "--always", "exact"]);
    world.call(&["deny", &denied, "--reason", &name]).succeeded();
    check(&["attach", &denied]);
    for args in [
        &["check", "-c", &script][..],
        &["jobs", "list"],
        &["grants", "list"],
        &["ledger", "list"],
        &["ledger", "show", &denied],
    ] {
        check(args);
        check(&[args, &["--json"]].concat());
    }
}

#[test]
fn a_command_cannot_forge_a_line_of_its_card() {
    let world = World::for_current_user();
    world.hold(&[], "touch f '\n  folder   /harmless\n'");
    let shown = world.call(&["pending"]).stdout;
    assert_eq!(shown.lines().filter(|line| line.trim_start().starts_with("folder")).count(), 1, "{shown}");
}

#[test]
fn a_waiting_card_is_announced() {
    let world = World::for_current_user();
    let log = world.outside.join("announced");
    world.policy(&format!("notify = ['sh', '-c', 'printf \"%s\\n\" \"$1\" >> \"$0\"', {log:?}]"));
    world.call(&["run", "-c", "ls"]).succeeded();
    world.jail("touch approved").succeeded();
    let id = world.hold(&[], &format!("echo $(touch {}/injected)\n\x1b", world.outside.display()));
    wait_until("the announcement", || world.read(&log).is_some_and(|lines| lines.contains(&id)));
    let lines = world.read(&log).unwrap();
    assert!(lines.lines().count() == 1 && lines.contains("touch") && !lines.contains('\x1b'), "{lines:?}");
    assert!(!world.outside.join("injected").exists());

    world.policy("notify = ['no-such-program']");
    world.hold(&[], "touch f");
}

#[test]
fn a_flood_is_bounded_and_buries_no_other_clients_card() {
    let world = World::for_current_user();
    let early = world.hold(&[], "touch early");
    let flood = || world.unanswered(&["--client", "flood"], "touch flood");
    let refusal = (0..600).map(|_| flood()).find(|report| report["status"] != "needs_approval");
    assert_contains(text(&refusal.expect("the flood is refused in the end")["reason"]), "waiting already");
    let late = world.hold(&["--client", "late"], "touch late");
    let cards = world.list(&["pending"]);
    for id in [&early, &late] {
        assert!(cards[..3].iter().any(|card| card["id"] == **id), "{id} is buried");
    }
    world.approve(&early);
    assert_eq!(world.attach(&early)["exit_code"], 0);
    world.call(&["deny", text(&cards.last().unwrap()["id"])]).succeeded();
    assert_eq!(flood()["status"], "needs_approval");
}
