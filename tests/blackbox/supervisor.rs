//! How the supervisor starts, where it keeps its files, and how it ends.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use serde_json::json;

use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, text};
use crate::world::World;

#[test]
fn twenty_first_requests_start_one_supervisor() {
    World::for_each_user(|world| {
        let clients: Vec<_> =
            (0..20).map(|number| world.start(&["run", "--yes", "-c", &format!("echo {number}")])).collect();
        for (number, client) in clients.into_iter().enumerate() {
            assert_eq!(client.finish().succeeded().stdout, format!("{number}\n"));
        }
        assert_eq!(world.supervisors(), [world.supervisor()]);
        let log = world.read(world.execgate_home.join("supervisor.log")).unwrap();
        assert_eq!(log.matches("listening").count(), 1, "{log}");
        assert_eq!(world.list(&["ledger", "list"]).len(), 20);
    });
}

#[test]
fn stale_sockets_are_replaced() {
    let world = World::for_current_user();
    let run = world.execgate_home.join("run");
    fs::create_dir_all(&run).unwrap();
    drop(UnixListener::bind(run.join("operator.sock")).unwrap());
    fs::write(run.join("request.sock"), "not even a socket").unwrap();
    assert_eq!(world.status()["running"], false);
    assert_eq!(world.call(&["run", "-c", "echo hi"]).succeeded().stdout, "hi\n");
    world.jail("true").succeeded();
}

#[test]
fn a_second_serve_is_refused_and_the_first_goes_on() {
    let world = World::for_current_user();
    let first = world.serve(&mut world.execgate(&["serve"]));
    assert_contains(&world.call(&["serve"]).exited(125).stderr, "execgate stop");
    world.jail("true").succeeded();
    assert_eq!(world.supervisor().0, first.pid());
    world.stop();
    first.finish().succeeded();
}

/// A copy of both binaries whose build id is all zeros.
fn other_version(world: &World) -> PathBuf {
    let version = world.status()["version"].clone();
    let build = text(&version).split(['(', ')']).nth(1).unwrap();
    assert_eq!(build.len(), 16, "{version}");
    let patch = "import os, sys\n\
        source, target, build = sys.argv[1:]\n\
        for name in 'execgate', 'execgated':\n    \
            with open(f'{source}/{name}', 'rb') as old, open(f'{target}/{name}', 'wb') as new:\n        \
                new.write(old.read().replace(build.encode(), b'0' * 16))\n    \
            os.chmod(f'{target}/{name}', 0o755)";
    let folders = [world.binary().parent().unwrap().to_owned(), world.outside.clone()];
    world.command("python3").args(["-c", patch]).args(folders).arg(build).finish().succeeded();
    world.outside.join("execgate")
}

#[test]
fn another_versions_supervisor_makes_way_only_when_idle() {
    let world = World::for_current_user();
    let job = world.start_job(&[], &world.sleeper("job"));
    let (old, sleeper, other) = (world.supervisor(), world.await_sleeper("job"), other_version(&world));
    let run = || world.command(&other).args(["run", "--yes", "-c", "echo hi"]).finish().succeeded().stdout;

    assert_eq!(run(), "hi\n");
    assert!(old.is_alive() && sleeper.is_alive());

    world.call(&["jobs", "kill", &job]).succeeded();
    assert_eq!(run(), "hi\n");
    old.await_end();
    let status = world.command(&other).args(["status", "--json"]).finish().json();
    assert_contains(text(&status["version"]), "0000000000000000");
    world.call(&["ledger", "verify"]).succeeded();
}

#[test]
fn the_supervisor_keeps_nothing_of_its_starter() {
    let mut world = World::for_current_user();
    world.set_env("STARTERS_TOKEN", "starters-canary");
    let binary = world.binary();
    // The pipeline ends only if the supervisor lets go of the pipe too.
    world.host(&format!("{binary:?} run --yes -c true 7> starters-file 8>&1 2>&1 | cat"));
    let supervisor = world.supervisor();
    assert_eq!(supervisor.file("environ"), "");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", supervisor.0)).unwrap(), PathBuf::from("/"));
    assert_eq!(supervisor.field("NSsid"), Some(supervisor.0.to_string()));
    for process in [supervisor, world.helper("launcher")] {
        assert_lacks(&process.file("environ"), "starters-canary");
        for descriptor in fs::read_dir(format!("/proc/{}/fd", process.0)).unwrap() {
            let target = fs::read_link(descriptor.unwrap().path()).unwrap_or_default();
            assert!(!target.starts_with(&world.workspace), "{target:?}");
        }
    }
}

#[test]
fn a_home_too_long_for_a_socket_address_works() {
    World::for_each_user(|world| {
        let home = world.outside.join("long-name-".repeat(20));
        world.set_env("EXECGATE_HOME", &home);
        let id = world.hold(&[], "echo hi > f");
        world.approve(&id);
        assert_eq!(world.attach(&id)["exit_code"], 0);
        assert!(home.join("run/request.sock").exists());
    });
}

#[test]
fn files_follow_xdg_and_are_private() {
    World::for_each_user(|world| {
        world.set_env("EXECGATE_HOME", "");
        let defaults = [".config", ".local/state"].map(|name| world.home.join(name));
        let chosen = ["config", "state"].map(|name| world.outside.join(name));
        for (index, [config, state]) in [defaults, chosen].into_iter().enumerate() {
            if index == 1 {
                world.set_env("XDG_CONFIG_HOME", &config);
                world.set_env("XDG_STATE_HOME", &state);
            }
            world.hold(&[], "touch f");
            world.write(config.join("execgate/config.toml"), "mode = 'auto'");
            assert_eq!(world.unanswered(&[], "touch f")["decided_by"], "mode");
            for name in ["execgate", "execgate/ledger.db"] {
                assert_eq!(state.join(name).metadata().unwrap().mode() & 0o077, 0, "{name}");
            }
            world.stop();
        }
        assert!(!world.execgate_home.exists());
    });
}

#[test]
fn status_counts_what_is_held_and_starts_nothing() {
    let world = World::for_current_user();
    assert_eq!(world.call(&["status"]).succeeded().stdout, "not running\n");
    assert_eq!(world.call(&["stop", "--json"]).succeeded().json(), json!({"stopped": false}));
    assert_eq!(world.supervisors(), []);
    world.hold(&[], "touch f");
    world.start_job(&["--session", "other"], "sleep 120");
    let expected =
        json!({"running": true, "system": false, "mode": "ask", "sessions": 2, "pending": 1, "jobs": 1});
    assert_fields(&world.status(), expected);
    assert_contains(&world.call(&["status"]).succeeded().stdout, &world.supervisor().0.to_string());
}

#[test]
fn stop_returns_once_every_process_is_gone() {
    World::for_each_user(|world| {
        world.jail(&format!("trap '' TERM HUP; setsid bash -c '{}' &", world.sleeper("job"))).succeeded();
        world.await_sleeper("job");
        let (client, held) = (world.start_request(&[], "sleep 120"), world.hold(&[], "touch f"));
        let supervisor = world.supervisor();
        let processes = [vec![supervisor], supervisor.descendants()].concat();
        let worker = world.helper("screen");

        assert_eq!(world.call(&["stop", "--json"]).succeeded().json(), json!({"stopped": true}));
        for process in processes.into_iter().filter(|process| *process != worker) {
            assert!(!process.is_alive(), "{:?} lives", process.arguments());
        }
        worker.await_end();
        assert_eq!(client.finish().json()["status"], "cancelled");
        assert_eq!(world.recorded(&held)["status"], "cancelled");
    });
}

#[test]
fn an_idle_supervisor_exits_unless_it_has_a_job_or_a_card_or_is_in_the_foreground() {
    let [idle, with_job, with_card, served] = [(); 4].map(|()| World::for_current_user());
    for world in [&idle, &with_job, &with_card, &served] {
        world.policy("idle_secs = 1");
    }
    let server = served.serve(served.command(served.binary()).arg("serve"));
    let job = with_job.start_job(&[], &with_job.sleeper("job"));
    let card = with_card.hold(&[], "touch f");
    // Two idle lives in a row outlast the time after which the others would have gone.
    for _ in 0..2 {
        idle.jail("true").succeeded();
        wait_until("the idle supervisor to exit", || idle.supervisors().is_empty());
    }
    assert!(with_job.sleeping("job").is_some());
    assert_eq!(served.supervisors().len(), 1);
    served.stop();
    server.finish().succeeded();
    with_card.call(&["deny", &card]).succeeded();
    with_job.call(&["jobs", "kill", &job]).succeeded();
    wait_until("the others to exit", || {
        with_job.supervisors().is_empty() && with_card.supervisors().is_empty()
    });
}

#[test]
fn doctor_passes_here_and_names_a_broken_policy() {
    World::for_each_user(|world| {
        let checks = world.list(&["doctor"]);
        assert!(checks.iter().all(|check| check["ok"] == true), "{checks:?}");
        for name in ["jail", "landlock", "system calls", "network", "limits", "policy", "ledger"] {
            assert!(checks.iter().any(|check| check["check"] == name), "{name}");
        }
        world.policy("\nmoed = 'auto'");
        let table = world.call(&["doctor"]).exited(1).stdout;
        assert_eq!(table.matches("FAIL").count(), 1, "{table}");
        assert_contains(&table, "line 2");
    });
}
