//! Features that take a caller and an operator who are different users.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::{ALICE, Site};
use crate::filtering::ORDER;
use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, text};
use crate::secrets::VALUE;
use crate::sockets::set_mode;

/// Only Alice may enter the folder above her home.
fn name_workspace(site: &Site) -> String {
    site.operator.command("stat").arg(&site.alice.workspace).finish().exited(1);
    format!("--workspace={}/", site.alice.workspace.display())
}

#[test]
fn an_operator_applies_and_undoes_a_callers_changes_as_that_caller() {
    let Some(mut site) = Site::serving("mode = 'review'") else { return };
    let workspace = name_workspace(&site);
    site.alice.call(&["run", "-c", "echo new > f"]).succeeded();
    site.alice.call(&["apply"]).exited(125);
    assert_contains(&site.bob.call(&["run", &workspace, "-c", "ls"]).exited(125).stderr, "workspace");
    let roundabout = format!("{workspace}../project");
    assert_contains(&site.operator.call(&["diff", &roundabout]).exited(125).stderr, "Permission denied");
    site.stop();
    site.start();
    assert_contains(&site.operator.call(&["diff", &workspace]).succeeded().stdout, "+new");
    assert!(!site.alice.has("f"));
    site.operator.call(&["apply", &workspace]).succeeded();
    assert_eq!(site.alice.workspace.join("f").metadata().unwrap().uid(), ALICE.uid);
    site.operator.call(&["undo", &workspace]).succeeded();
    assert!(!site.alice.has("f"));
}

#[test]
fn an_operator_releases_a_callers_file_also_after_its_session() {
    let Some(mut site) = Site::serving("mode = 'auto'") else { return };
    let workspace = name_workspace(&site);
    let list = ["quarantine", "list", &workspace];
    assert!(site.root.list(&list).is_empty());
    site.approved(&site.alice, &["--mode", "ask"], "echo planted > .envrc").succeeded();
    assert!(!site.alice.has(".envrc"));
    assert_eq!(site.operator.list(&list).len(), 1);
    site.stop();
    site.start();

    // Another caller's session of that name does not stand in for hers.
    set_mode(site.alice.home.parent().unwrap(), 0o711);
    set_mode(&site.alice.workspace, 0o700);
    site.bob.call(&["run", &workspace, "-c", "true"]);
    let [item] = &site.root.list(&list)[..] else { panic!("one file is in quarantine") };
    let release = ["quarantine", "release", text(&item["id"]), &workspace];
    site.alice.call(&release).exited(125);
    site.operator.call(&release).succeeded();
    assert_eq!(site.alice.workspace.join(".envrc").metadata().unwrap().uid(), ALICE.uid);
}

#[test]
fn a_caller_gets_a_door_and_a_secret_when_an_operator_says_so() {
    let Some(site) = Site::serving("mode = 'auto'") else { return };
    let Site { alice, bob, operator, .. } = &site;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || listener.accept().and_then(|(mut stream, _)| stream.write_all(b"hello\n")));
    let greet = format!("head -n 1 < /dev/tcp/127.0.0.1/{port}");
    assert_eq!(alice.report(&[], &greet)["exit_code"], 1);
    assert_eq!(site.approved(alice, &["--allow-port", &port], &greet).stdout, "hello\n");

    alice.set_secret("TOKEN", VALUE).exited(125);
    operator.set_secret("TOKEN", VALUE).succeeded();
    let (right, script) = (["--secret", "TOKEN"], "printf %s $TOKEN | tee given");
    let held = alice.hold(&right, script);
    operator.call(&["approve", &held, "--always", "exact", "--for", "1h"]).succeeded();
    assert_eq!(alice.attach(&held)["stdout"], "[redacted:TOKEN]");
    assert_eq!(alice.read("given").unwrap(), VALUE);
    assert_eq!(alice.unanswered(&right, script)["decided_by"], "grant");
    set_mode(alice.home.parent().unwrap(), 0o711);
    bob.hold(&[&right[..], &["--workspace", alice.workspace.to_str().unwrap()]].concat(), script);
}

#[test]
fn a_caller_sets_up_an_assistant_with_no_token_or_an_operators() {
    let Some(site) = Site::serving("") else { return };
    let Site { alice, operator, .. } = &site;
    let setup = ["setup", "claude", "--yes"];
    let variables = || {
        let settings: Value = serde_json::from_str(&alice.read("../.claude.json").unwrap()).unwrap();
        settings["mcpServers"]["execgate"]["env"].clone()
    };
    assert_contains(
        &alice.call(&[&setup[..], &["--mode", "auto"]].concat()).exited(125).stderr,
        "only an operator",
    );
    alice.execgate(&setup).env("EXECGATE_TOKEN", "wrong").finish().exited(125);
    assert!(!alice.has("../.claude.json"));
    assert_contains(&alice.call(&setup).succeeded().stdout, "no token");
    assert_eq!(variables(), json!({"EXECGATE_HOME": site.root.execgate_home}));
    assert_contains(&alice.call(&setup).stdout, "already set up");
    assert!(operator.list(&["clients", "list"]).is_empty());

    let token = operator.call(&["pair", "hers", "--anywhere"]).succeeded().stdout;
    assert_lacks(
        &alice.execgate(&setup).env("EXECGATE_TOKEN", &token).finish().succeeded().stdout,
        token.trim(),
    );
    alice.call(&setup).succeeded();
    assert_eq!(variables()["EXECGATE_TOKEN"], token.trim());
    alice.call(&["setup", "claude", "--yes", "--undo"]).succeeded();
    assert!(!alice.has("../.claude.json"));
}

#[test]
fn a_callers_shim_runs_in_the_policys_mode_unless_an_operator_pairs_it() {
    let Some(site) = Site::serving("") else { return };
    let Site { alice, operator, .. } = &site;
    let install = ["shim", alice.outside.to_str().unwrap()];
    let bash = || alice.command(alice.outside.join("bash")).args(["-c", "touch f"]).start();
    assert_contains(
        &alice.call(&[&install[..], &["--mode", "auto"]].concat()).exited(125).stderr,
        "only an operator",
    );
    alice.call(&install).succeeded();
    let (shell, card) = (bash(), operator.first_card());
    assert_fields(&card, json!({"uid": ALICE.uid, "client": "shim"}));
    assert!(!alice.has("f"));
    operator.approve(text(&card["id"]));
    shell.finish().succeeded();

    let token = operator.call(&["pair", "hers", "--anywhere", "--mode", "auto"]).succeeded().stdout;
    alice.execgate(&install).env("EXECGATE_TOKEN", token).finish().succeeded();
    alice.call(&install).succeeded();
    bash().finish().succeeded();
    operator.call(&["clients", "revoke", "hers"]).succeeded();
    bash().finish().exited(125);
}

#[test]
fn one_callers_jobs_and_passages_do_not_push_out_anothers() {
    let Some(site) = Site::serving("mode = 'auto'\noutput.orders = 'hold'") else { return };
    let (mut held, mut jobs) = (Vec::new(), Vec::new());
    for (caller, passages, runs) in [(&site.alice, 1, 1), (&site.bob, 260, 36)] {
        // A shim's output is filtered for an assistant.
        caller.call(&["shim", caller.outside.to_str().unwrap()]).succeeded();
        for first in (0..passages).step_by(10) {
            let orders: String =
                (first..passages.min(first + 10)).map(|n| format!("{n}: {ORDER}\n\n")).collect();
            caller.write("f", orders);
            let shown = caller.command(caller.outside.join("bash")).args(["-c", "cat f"]).finish();
            assert_contains(&shown.stdout, "held in quarantine");
        }
        for _ in 0..runs {
            caller.call(&["run", "--background", "-c", "true"]).succeeded();
            wait_until("the job to end", || caller.list(&["jobs", "list"]).is_empty());
        }
    }
    for caller in [&site.alice, &site.bob] {
        let workspace = format!("--workspace={}", caller.workspace.display());
        held.push(site.operator.list(&["quarantine", "list", &workspace]).len());
        jobs.push(caller.list(&["jobs", "list", "--all"]).len());
    }
    // The last job was still running when the older ones were counted.
    assert_eq!((held, jobs), (vec![1, 256], vec![1, 33]));
}
