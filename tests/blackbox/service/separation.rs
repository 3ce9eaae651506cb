//! What the service keeps apart: its processes, its callers and its operators.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;

use super::{ALICE, OPERATOR, OPERATORS, SERVICE, Site, TEAM, start_sleeper};
use crate::family::Process;
use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, enforced, text};
use crate::sockets::{open_sockets_to_everyone, set_mode};
use crate::user::User;
use crate::world::World;

const AUTO: &str = "mode = 'auto'\n";
/// CHOWN, DAC_OVERRIDE, SETGID, SETUID, SYS_ADMIN and SETFCAP.
const LAUNCHERS: u64 = 1 | 1 << 1 | 1 << 6 | 1 << 7 | 1 << 21 | 1 << 31;

#[track_caller]
fn assert_is(process: Process, id: u32, capabilities: Option<u64>) {
    let (field, name) = (|name| process.field(name).unwrap(), process.arguments());
    assert_eq!([field("Uid"), field("Gid")], [0; 2].map(|_| format!("{id}\t{id}\t{id}\t{id}")), "{name:?}");
    assert_eq!(field("NoNewPrivs"), "1", "{name:?}");
    for (set, expected) in ["CapPrm", "CapEff", "CapBnd"].into_iter().zip(capabilities.into_iter().cycle()) {
        assert_eq!(field(set), format!("{expected:016x}"), "{set} of {name:?}");
    }
}

#[test]
fn only_the_launcher_is_root_and_it_keeps_six_capabilities() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = format!("{AUTO}profiles.default.ports = [{}]", listener.local_addr().unwrap().port());
    let Some(site) = Site::serving(&policy) else { return };
    let command = start_sleeper(&site.alice, "job").1;
    let (supervisor, launcher) = (site.root.supervisor(), site.root.helper("system-launcher"));
    let known = ["screen", "proxy"].map(|role| site.root.helper(role));
    for process in supervisor.children().into_iter().chain(known).chain([supervisor]) {
        if process != launcher {
            assert_is(process, SERVICE, Some(0));
            assert_eq!(process.field("Groups").unwrap(), "");
        }
    }
    assert_is(launcher, 0, Some(LAUNCHERS));

    // The keeper's capabilities count only in its own user namespace, which maps nobody but the caller.
    let keeper = launcher.only_child();
    assert_is(keeper, ALICE.uid, None);
    assert_eq!(keeper.file("uid_map").split_whitespace().collect::<Vec<_>>(), ["64911", "64911", "1"]);
    assert!(keeper.descendants().contains(&command));
    keeper.descendants().into_iter().for_each(|process| assert_is(process, ALICE.uid, Some(0)));
    for process in [supervisor, launcher, keeper] {
        let look = |world: &World| world.command("ls").arg(format!("/proc/{}/fd", process.0)).finish().status;
        assert_eq!([look(&site.root), look(&site.alice)], [0, 2]);
    }
}

#[test]
fn a_command_runs_as_its_caller_and_reaches_no_more() {
    let Some(site) = Site::serving("") else { return };
    let Site { alice, bob, operator, root, .. } = &site;
    alice.write("own", "mine\n");
    assert_eq!(alice.call(&["run", "-c", "cat own"]).succeeded().stdout, "mine\n");
    root.write(alice.workspace.join("roots"), "canary");
    set_mode(&alice.workspace.join("roots"), 0o640);
    let report = site.approved(alice, &["--json"], "id -u; touch made; cat roots").json();
    assert_fields(&report, json!({"stdout": "64911\n", "exit_code": 1}));
    let made = alice.workspace.join("made").metadata().unwrap();
    assert_eq!(User { uid: made.uid(), gid: made.gid() }, ALICE);
    assert_fields(&operator.recorded(text(&report["id"])), json!({"uid": ALICE.uid, "status": "exited"}));

    // An approved right gives only what the caller has.
    let bobs = bob.write_outside("note", "canary");
    set_mode(bob.outside.parent().unwrap(), 0o711);
    let read = || site.approved(alice, &["--allow-read", &bobs], &format!("cat {bobs}"));
    assert_eq!(read().stdout, "canary");
    set_mode(bobs.as_ref(), 0o600);
    assert_eq!(read().exited(1).stdout, "");
}

#[test]
fn a_command_has_the_groups_that_its_caller_has_now() {
    let Some(site) = Site::serving(AUTO) else { return };
    let (alice, shared) = (&site.alice, site.alice.workspace.join("shared"));
    site.root.write(&shared, "canary");
    chown(&shared, None, Some(TEAM)).unwrap();
    set_mode(&shared, 0o640);
    let read = ["run", "-c", "cat shared"];
    assert_eq!(site.in_group(alice, TEAM, &read).finish().stdout, "canary");
    assert_eq!(alice.call(&read).exited(1).stdout, "");

    // A job keeps its groups, and a caller who has dropped one cannot join it.
    site.in_group(alice, TEAM, &["run", "--background", "--", "sleep", "120"]).finish().succeeded();
    assert_contains(&alice.call(&read).exited(125).stderr, "other groups");
    alice.call(&["run", "--session", "new", "-c", "cat shared"]).exited(1);
}

#[test]
fn nothing_runs_as_root_unless_the_policy_says_so_and_never_as_the_service() {
    let Some(site) = Site::serving("") else { return };
    assert_contains(&site.root.jail("touch f").exited(125).stderr, "allow_root");
    assert_contains(&site.root.call(&["run", "-c", "ls"]).exited(125).stderr, "allow_root");
    assert!(!site.root.has("f"));
    site.policy("system.allow_root = true");
    assert_eq!(site.root.jail("id -u").stdout, "0\n");
    let held = site.root.hold(&[], "touch f");
    site.operator.approve(&held);
    site.policy("");
    assert_contains(&site.root.jail("touch f").exited(125).stderr, "allow_root");
    assert!(site.root.attach(&held)["exit_code"].is_null() && !site.root.has("f"));

    let mut own = World::new(User { uid: SERVICE, gid: SERVICE });
    own.set_env("EXECGATE_HOME", &site.root.execgate_home);
    assert_contains(&own.call(&["run", "-c", "ls"]).exited(125).stderr, "not for uid 64900");
}

#[test]
fn only_operators_answer_loosen_and_read() {
    let Some(site) = Site::serving("[profiles.wide]") else { return };
    let Site { alice, bob, operator, root, .. } = &site;
    let [first, second] = ["touch f", "touch g"].map(|script| alice.hold(&[], script));
    let acts = [
        &["pending"][..],
        &["preview", &first],
        &["approve", &first],
        &["deny", &second],
        &["run", "--yes", "-c", "touch f"],
        &["run", "--mode", "auto", "-c", "touch f"],
        &["run", "--mode", "review", "-c", "touch g"],
        &["run", "--profile", "wide", "-c", "ls"],
        &["diff"],
        &["pair", "new"],
        &["clients", "list"],
        &["grants", "list"],
        &["secret", "list"],
        &["quarantine", "list"],
        &["ledger", "list"],
        &["ledger", "show", &first],
        &["ledger", "export"],
    ];
    let refuse_all = || {
        for act in acts.iter().chain([&&["stop"][..]]) {
            assert_eq!(alice.call(act).exited(125).stdout, "", "{act:?}");
        }
    };
    refuse_all();
    assert_contains(&alice.call(&["pending"]).stderr, "only an operator");
    open_sockets_to_everyone(root);
    refuse_all();
    assert!(!alice.has("f"));

    assert_eq!(site.in_group(bob, OPERATORS, &["pending", "--json"]).finish().json()[0]["uid"], ALICE.uid);
    site.in_group(bob, TEAM, &["pending"]).finish().exited(125);
    for act in acts {
        operator.call(act).succeeded();
    }
    assert_eq!(alice.attach(&first)["exit_code"], 0);
    assert_contains(&operator.call(&["ledger", "export"]).stdout, &OPERATOR.uid.to_string());
    assert_contains(&operator.call(&["stop"]).exited(125).stderr, "only root");
}

#[test]
fn the_policy_keys_and_ledger_are_out_of_reach() {
    let Some(site) = Site::serving(AUTO) else { return };
    site.alice.call(&["run", "-c", "echo canary > ~/f"]).succeeded();
    let state = &site.root.execgate_home;
    let paths = site.root.command("find").arg(state).args(["!", "-type", "s"]).finish().succeeded().stdout;
    ["config.toml", "keys/data.key", "ledger.db", "/home/f"]
        .iter()
        .for_each(|name| assert_contains(&paths, name));
    let reach = |world: &World| {
        let script = r#"while read -r path; do test -r "$path" -o -w "$path" && echo "$path"; done"#;
        world.command("bash").args(["-c", script]).input(&paths).finish().stdout
    };
    assert_eq!(reach(&site.root), paths);
    for world in [&site.alice, &site.bob, &site.operator] {
        assert_eq!(reach(world), "");
    }
    let state = state.to_str().unwrap();
    for option in ["--allow-read", "--workspace"] {
        let output = site.operator.jail_with(&[option, state], &format!("cat {state}/config.toml"));
        assert!(output.status != 0 && output.stdout.is_empty(), "{output:?}");
    }
}

#[test]
fn callers_do_not_see_one_another() {
    let Some(site) = Site::serving(AUTO) else { return };
    let Site { alice, bob, operator, .. } = &site;
    let (job, process) = start_sleeper(alice, "job");
    let held = alice.hold(&["--mode", "ask"], "touch f");
    let done = alice.report(&["--key", "k"], "echo canary | tee /tmp/f ~/f");
    for call in [
        &["jobs", "logs", &job][..],
        &["jobs", "kill", &job],
        &["attach", "--wait", "0", &held],
        &["attach", text(&done["id"])],
    ] {
        assert_eq!(bob.call(call).exited(125).stdout, "", "{call:?}");
    }
    assert!(bob.list(&["jobs", "list", "--all"]).is_empty());
    assert_fields(&bob.status(), json!({"system": true, "sessions": 0, "pending": 0, "jobs": 0}));
    for world in [alice, operator] {
        assert_fields(&world.status(), json!({"sessions": 2, "pending": 1, "jobs": 1}));
    }

    // Bob names the same workspace, home, session and key.
    set_mode(alice.home.parent().unwrap(), 0o711);
    let look = "cat /tmp/f ~/f; id -u";
    let mut command = bob.execgate(&["run", "--key", "k", "-c", look]);
    assert_eq!(command.current_dir(&alice.workspace).env("HOME", &alice.home).finish().stdout, "64912\n");
    assert_eq!(alice.report(&[], look)["stdout"], "canary\ncanary\n64911\n");
    assert!(process.is_alive());
}

#[test]
fn one_callers_sessions_leave_room_for_anothers() {
    let Some(site) = Site::serving(&format!("{AUTO}system.user_sessions = 2")) else { return };
    let third = ["run", "--session", "third", "-c", "ls"];
    let [(job, _), _] = ["first", "second"].map(|name| start_sleeper(&site.alice, name));
    assert_contains(&site.alice.call(&third).exited(125).stderr, "2 sessions are busy");
    site.bob.call(&third).succeeded();
    site.alice.call(&["jobs", "kill", &job]).succeeded();
    wait_until("room for a session", || site.alice.call(&third).status == 0);
}

#[test]
fn all_of_a_callers_sessions_have_one_share_of_processes() {
    let Some(site) = Site::serving(&format!("{AUTO}system.user_processes = 40")) else { return };
    let crowd = "import threading, time\nfor _ in range(24): threading.Thread(target=time.sleep, args=[120], daemon=True).start()\n";
    site.alice
        .call(&["python", "--background", "-c", &format!("{crowd}open('full', 'w'); time.sleep(120)")])
        .succeeded();
    site.alice.await_file("full");
    let again = ["python", "--json", "--session", "other", "-c", crowd];
    let report = site.alice.call(&again).json();
    assert!(
        enforced(&report).iter().any(|way| way.starts_with("processes:cgroup")),
        "a share needs cgroups: {report}"
    );
    assert_eq!(report["status"], "limit", "{report}");
    site.bob.call(&again).succeeded();
}

#[test]
fn all_of_a_callers_sessions_have_one_share_of_memory() {
    let Some(site) = Site::serving(&format!("{AUTO}system.user_memory = '96MiB'")) else { return };
    let bystander = start_sleeper(&site.bob, "job").1;
    site.alice.call(&["run", "-c", "head -c 50M /dev/zero > /tmp/ballast"]).succeeded();
    let load = ["python", "--json", "--session", "other", "-c", "used = b'x' * (60 << 20)"];
    let report = site.alice.call(&load).json();
    assert_eq!(report["status"], "limit", "{report}");
    assert_lacks(&site.bob.call(&load).succeeded().stdout, "limit-memory");
    assert!(bystander.is_alive());
}

/// The caller has root's cgroup where there is one, and is not exempt from rlimits as root is.
#[test]
fn a_caller_is_told_of_the_process_limit() {
    let Some(site) = Site::serving(&format!("{AUTO}profiles.default.limits.processes = 40")) else { return };
    let status = |count| {
        site.alice.report(&[], &format!("for n in {{1..{count}}}; do sleep 1 & done; wait"))["status"].take()
    };
    assert_eq!(status(10), "exited");
    assert_eq!(status(60), "limit");
}
