//! Background jobs, and what a session's requests share.

use serde_json::json;

use crate::process::wait_until;
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, text};
use crate::world::World;

fn await_log(world: &World, id: &str, log: &str) {
    wait_until(&format!("the log {log:?}"), || world.call(&["jobs", "logs", id]).succeeded().stdout == log);
}

#[test]
fn a_background_request_is_a_job_with_a_log_and_an_end() {
    World::for_each_user(|world| {
        let script = format!("echo out; echo err >&2; {AWAIT_RELEASE}; echo late; exit 4");
        let id = world.start_job(&[], &script);
        await_log(world, &id, "out\nerr\n");
        assert_fields(
            &world.list(&["jobs", "list"])[0],
            json!({"id": id, "command": script, "status": "running"}),
        );
        world.release();
        wait_until("the job to end", || world.list(&["jobs", "list"]).is_empty());
        await_log(world, &id, "out\nerr\nlate\n");
        for record in [&world.list(&["jobs", "list", "--all"])[0], &world.recorded(&id)] {
            assert_fields(record, json!({"status": "exited", "exit_code": 4}));
        }
    });
}

#[test]
fn a_background_request_passes_the_gate_like_any_other() {
    let world = World::for_current_user();
    let id = world.hold(&["--background"], "touch f");
    assert_contains(&world.call(&["pending"]).stdout, "background");
    assert!(world.list(&["jobs", "list", "--all"]).is_empty());
    world.approve(&id);
    assert_eq!(world.call(&["attach", &id]).succeeded().stdout.trim(), id);
    world.await_file("f");
}

#[test]
fn a_request_returns_when_its_command_exits_whoever_holds_its_pipes() {
    World::for_each_user(|world| {
        let report =
            world.report(&["--yes"], &format!("({AWAIT_RELEASE}; echo late; sleep 120) & echo early"));
        assert_fields(&report, json!({"status": "exited", "stdout": "early\n"}));
        assert_eq!(world.list(&["jobs", "list"])[0]["id"], report["id"]);
        world.release();
        await_log(world, text(&report["id"]), "late\n");
    });
}

#[test]
fn killing_a_job_ends_all_it_started_and_no_other() {
    World::for_each_user(|world| {
        let [doomed, _] = ["doomed", "spared"].map(|name| {
            world.start_job(
                &[],
                &format!("trap '' TERM HUP; (setsid bash -c '{}' &); sleep 120", world.sleeper(name)),
            )
        });
        let sleepers = ["doomed", "spared"].map(|name| world.await_sleeper(name));
        world.call(&["jobs", "kill", &doomed]).succeeded();
        assert_eq!(sleepers.map(|sleeper| sleeper.is_alive()), [false, true]);
        assert_eq!(world.list(&["jobs", "list"]).len(), 1);
        assert_eq!(world.recorded(&doomed)["status"], "cancelled");
        world.call(&["jobs", "kill", "999xyz"]).exited(125);
    });
}

#[test]
fn a_background_request_keeps_its_timeout() {
    let world = World::for_current_user();
    let id = world.start_job(&["--timeout", "0.2"], "sleep 120");
    wait_until("the time-out", || world.recorded(&id)["status"] == "timed_out");
}

#[test]
fn requests_of_one_session_run_side_by_side() {
    World::for_each_user(|world| {
        let reader = world.start_request(&[], "mkfifo /tmp/meeting; touch ready; cat /tmp/meeting");
        world.await_file("ready");
        world.jail("echo hello > /tmp/meeting").succeeded();
        assert_eq!(reader.finish().succeeded().json()["stdout"], "hello\n");
    });
}

#[test]
fn sessions_share_no_scratch_space_processes_or_loopback() {
    World::for_each_user(|world| {
        let server = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); open('ready', 'w'); time.sleep(120)";
        world.start_job(&[], &format!("touch /tmp/note; exec python3 -c \"{server}\""));
        world.await_file("ready");
        let probe = "test -e /tmp/note && echo scratch; pgrep -x python3 > /dev/null && echo process; \
            (: > /dev/tcp/127.0.0.1/8123) && echo loopback; touch f";
        assert_eq!(world.jail(probe).stdout, "scratch\nprocess\nloopback\n");
        let outside = world.outside.to_str().unwrap();
        for options in [["--session", "other"], ["--client", "other"], ["--workspace", outside]] {
            assert_eq!(world.jail_with(&options, probe).succeeded().stdout, "", "{options:?}");
        }
        assert_eq!(world.jail_with(&["--allow-read", outside], probe).succeeded().stdout, "scratch\n");
    });
}

#[test]
fn a_command_that_kills_all_it_can_leaves_the_session_usable() {
    World::for_each_user(|world| {
        world.start_job(&["--session", "other"], &world.sleeper("bystander"));
        let bystander = world.await_sleeper("bystander");
        // The signal is sent only once it is certain that process 1 is the jail's.
        let script = "grep -qa execgated /proc/1/cmdline && kill -KILL 1; touch f; kill -KILL 0";
        assert_eq!(world.report(&["--yes"], script)["status"], "signaled");
        world.jail("rm f").succeeded();
        assert!(bystander.is_alive());
    });
}

#[test]
fn the_read_only_view_cannot_reach_a_jobs_socket() {
    World::for_each_user(|world| {
        let socket = "import socket, time; s = socket.socket(socket.AF_UNIX)";
        // Before Landlock's ABI 9, the view cannot even make the socket.
        let attempt = format!(
            "try: {socket}; s.connect('job.sock'); print(True)\nexcept PermissionError: print(False)"
        );
        world.write("helper", format!("#!/usr/bin/python3\n{attempt}"));
        world.write("f", "old");
        world.host("chmod +x helper");
        world.commit_all();
        world.host("git config diff.external ./helper; echo new > f");
        let server = format!("{socket}; s.bind('job.sock'); s.listen(); open('ready', 'w'); time.sleep(120)");
        world.start_job(&[], &format!("python3 -c \"{server}\""));
        world.await_file("ready");
        assert_fields(&world.unanswered(&[], "git diff"), json!({"class": "read", "stdout": "False\n"}));
        assert_eq!(world.jail("./helper").stdout, "True\n");
    });
}
