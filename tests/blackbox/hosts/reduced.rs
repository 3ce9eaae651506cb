//! The reduced tier, on a host that really has no namespaces.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{allowing, failing, on};
use crate::family::Process;
use crate::process::Launch;
use crate::requests::{assert_contains, assert_fields, enforced, hinted_rules, text};
use crate::sockets::set_mode;
use crate::world::World;

const POLICY: &str = "tier = 'reduced'\naccept_unguarded_files = true\n";

/// The first call starts the supervisor on that host, and the later ones find it there.
fn without_namespaces(test: impl Fn(&World)) {
    World::for_each_user(|world| {
        on(&allowing(0, "user"), world, &["run", "-c", "ls"]).finish().exited(125);
        world.policy(POLICY);
        test(world);
    });
}

#[test]
fn it_runs_and_shows_in_every_result() {
    without_namespaces(|world| {
        let held = world.hold(&[], "echo made > f");
        assert_contains(&world.first_card().to_string(), "reduced tier");
        world.approve(&held);
        for report in [world.attach(&held), world.report(&[], "cat f"), world.report(&["--yes"], "exit 3")] {
            let layers = enforced(&report);
            assert!(
                ["reduced-tier", "landlock", "seccomp"].iter().all(|layer| layers.contains(layer)),
                "{report}"
            );
            assert!(!layers.iter().any(|layer| layer.ends_with("namespace")), "{report}");
            assert!(hinted_rules(&report).contains(&"reduced-tier"), "{report}");
        }
        let output = world.call(&["run", "-c", "cat f"]).succeeded();
        assert_eq!(output.stdout, "made\n");
        assert_contains(&output.stderr, "reduced-tier");
        assert_contains(&world.recorded(&held).to_string(), "reduced-tier");
        assert_eq!(world.status()["reduced"], true);
    });
}

#[test]
fn doctor_passes_and_names_what_is_left() {
    without_namespaces(|world| {
        let table = on(&allowing(0, "user"), world, &["doctor"]).finish().succeeded().stdout;
        ["reduced-tier", "not enforced"].iter().for_each(|words| assert_contains(&table, words));
    });
}

#[test]
fn it_still_needs_landlock_and_seccomp() {
    for (call, cause) in [("landlock_create_ruleset", "Landlock"), ("seccomp", "seccomp")] {
        let world = World::for_current_user();
        world.policy(POLICY);
        let _server = world.serve(&mut on(&failing(call, "ENOSYS"), &world, &["serve"]));
        assert_contains(&world.jail("touch ran").exited(125).stderr, cause);
        assert!(!world.has("ran"));
        world.stop();
    }
}

#[test]
fn it_has_no_socket_but_a_connected_pair() {
    without_namespaces(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, path) = (listener.local_addr().unwrap().port(), world.workspace.join("s"));
        let _listener = UnixListener::bind(&path).unwrap();
        set_mode(&path, 0o666);
        for attempt in [
            &format!("create_connection((\"127.0.0.1\", {port}))"),
            "socket(AF_INET, SOCK_DGRAM)",
            "socket(AF_NETLINK, SOCK_RAW)",
            "socket(AF_UNIX).connect(\"s\")",
            "socketpair(AF_UNIX, SOCK_DGRAM)",
        ] {
            let script = format!("python3 -c 'from socket import *; {attempt}'");
            world.host(&script);
            assert_contains(&world.jail(&script).exited(1).stderr, "PermissionError");
        }
        world.jail("python3 -c 'import asyncio; asyncio.run(asyncio.sleep(0))'").succeeded();
    });
}

#[test]
fn it_refuses_what_it_cannot_enforce() {
    without_namespaces(|world| {
        let refuses = |options: &[&str]| {
            assert_contains(
                &world.jail_with(options, "touch ran").exited(125).stderr,
                "the reduced tier cannot",
            );
        };
        world.set_secret("TOKEN", "canary-value").succeeded();
        for options in [
            ["--allow-port", "8000"],
            ["--allow-host", "example.invalid"],
            ["--secret", "TOKEN"],
            ["--mode", "review"],
        ] {
            refuses(&options);
        }
        refuses(&["--allow-write", world.execgate_home.parent().unwrap().to_str().unwrap()]);
        assert_contains(
            &world.call(&["preview", &world.hold(&[], "touch ran")]).exited(125).stderr,
            "reduced tier",
        );
        let job = world.start_job(&[], "sleep 120");
        assert_contains(
            &world.call(&["jobs", "publish", &job, "8000", "--on", "0"]).exited(125).stderr,
            "reduced tier",
        );
        for key in ["hidden = ['a']", "protected = ['a']"] {
            world.write(".execgate.toml", key);
            refuses(&[]);
        }
        world.host("rm .execgate.toml");

        let profiles = [
            "hidden = ['a']",
            "protected = ['a']",
            "hosts = ['example.invalid']",
            "ports = [8000]",
            "ask_hosts = true",
            "limits.scratch = '1GiB'",
        ];
        let policies = profiles.map(|key| format!("{POLICY}profiles.any.{key}"));
        for policy in
            policies.into_iter().chain(["tier = 'reduced'".into(), format!("{POLICY}mode = 'review'")])
        {
            world.policy(&policy);
            refuses(&[]);
        }
        assert!(!world.has("ran"));
        world.policy(POLICY);
        world.jail("touch ran").succeeded();
    });
}

#[test]
fn it_changes_files_only_inside() {
    without_namespaces(|world| {
        let outside = world.write_outside("f", "canary");
        world.host(&format!("ln -s {outside} link; echo inside > f"));
        let facts = |path: &str| world.host(&format!("stat -c '%a %s %y' {path}")).stdout;
        for change in ["chmod(p, 0o600)", "utime(p, (1, 1))", "truncate(p, 1)", "open(p, O_RDONLY | O_TRUNC)"]
        {
            let script = |path: &str| format!("python3 -c 'from os import *; p = \"{path}\"; {change}'");
            let before = [facts(&outside), facts("f")];
            for path in [&outside, "link"] {
                world.jail(&script(path)).exited(1);
                world.jail_with(&["--allow-read", &outside], &script(path)).exited(1);
            }
            assert_eq!(facts(&outside), before[0], "{change}");
            world.host(&script(&outside));
            assert_ne!(facts(&outside), before[0], "{change}");
        }
        world.jail("chmod 600 f && truncate -s 2 f && touch -d @1 f").succeeded();
        assert_eq!(world.host("stat -c '%a %s %Y' f").stdout, "600 2 1\n");
    });
}

#[test]
fn it_signals_and_slows_only_its_own_processes() {
    without_namespaces(|world| {
        let bystander = world.command("sleep").arg("120").start();
        let pid = bystander.pid();
        let facts =
            || world.host(&format!("cut -d ' ' -f 19,41 /proc/{pid}/stat; cat /proc/{pid}/limits")).stdout;
        let before = facts();
        let acts = [
            "renice -n 19 -p ",
            "chrt --batch -p 0 ",
            "prlimit --nofile=9:9 --pid ",
            "kill -0 -- -",
            "kill ",
        ];
        for act in acts {
            world.jail(&format!("{act}{pid}")).exited(1);
        }
        assert!(Process(pid).is_alive() && facts() == before);
        world.jail("nice -n 5 true").succeeded();
        for act in &acts[1..] {
            world.jail(&format!("set -m; sleep 120 & {act}$! && {{ kill $!; true; }}")).succeeded();
        }
        acts.iter().for_each(|act| drop(world.host(&format!("{act}{pid}"))));
        bystander.finish().exited(-15);
    });
}

#[test]
fn it_shows_that_other_files_and_processes_exist_but_not_what_they_hold() {
    without_namespaces(|world| {
        let outside = world.write_outside("f", "canary");
        let bystander = world.command("sleep").arg("120").env("KEY", "canary").start();
        let folder = format!("/proc/{}", bystander.pid());
        world.jail(&format!("test -s {outside} && grep -q sleep {folder}/cmdline")).succeeded();
        for path in [outside, format!("{folder}/environ")] {
            world.host(&format!("grep -q canary {path}"));
            world.jail(&format!("grep -q canary {path}")).exited(2);
        }
    });
}

#[test]
fn a_timeout_a_kill_and_a_stop_end_all_its_processes() {
    without_namespaces(|world| {
        let escaping =
            |name: &str| format!("(setsid bash -c \"trap '' TERM; {}\" &); sleep 120", world.sleeper(name));
        let client = world.start(&["run", "--yes", "--timeout", "4", "-c", &escaping("timed")]);
        let timed = world.await_sleeper("timed");
        let [job, _] = ["killed", "stopped"].map(|name| world.start_job(&[], &escaping(name)));
        let [killed, stopped] = ["killed", "stopped"].map(|name| world.await_sleeper(name));
        client.finish().exited(124);
        assert!(!timed.is_alive() && killed.is_alive());
        world.call(&["jobs", "kill", &job]).succeeded();
        assert!(!killed.is_alive() && stopped.is_alive());
        world.stop();
        assert!(!stopped.is_alive());

        on(&allowing(0, "user"), world, &["run", "--yes", "--background", "-c", &escaping("crashed")])
            .finish()
            .succeeded();
        let crashed = world.await_sleeper("crashed");
        world.supervisor().kill();
        crashed.await_end();
    });
}

#[test]
fn it_has_snippets_file_commands_and_terminals() {
    without_namespaces(|world| {
        assert_contains(
            &world.jail_with(&["--tty"], "test -t 0 && echo on a terminal").succeeded().stdout,
            "on a terminal",
        );
    });
    // The raw client is this process, so the supervisor is this user's.
    let world = World::for_current_user();
    world.policy(&format!("{POLICY}mode = 'auto'"));
    on(&allowing(0, "user"), &world, &["run", "-c", "ls"]).finish().succeeded();
    let (mut wire, outside) = (world.wire(), world.write_outside("f", "canary"));
    for (namespace, code, shown) in
        [(None, "6 * 7", "42\n"), (Some("n"), "x = 1", ""), (Some("n"), "x + 1", "2\n")]
    {
        let outcome = wire.run(json!({"snippet": {"code": code, "namespace": namespace}}));
        assert_fields(&outcome, json!({"stdout": shown, "exit_code": 0}));
        assert!(enforced(&outcome).contains(&"reduced-tier"));
    }
    let mut file = |path: &str, action| wire.run(json!({"file": {"path": path, "action": action}}));
    file("f", json!({"write": {"content": "old"}}));
    file("f", json!({"patch": {"edits": [{"old": "old", "new": "new"}]}}));
    assert_eq!(text(&file("f", json!({"read": {}}))["stdout"]), "new");
    assert_fields(&file(&outside, json!({"read": {}})), json!({"stdout": "", "exit_code": 1}));
}
