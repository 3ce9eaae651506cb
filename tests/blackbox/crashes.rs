//! What happens when one of execgate's processes dies, or a layer cannot be applied.

use rustix::process::Signal;
use serde_json::json;

use crate::family::Process;
use crate::process::wait_until;
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, text};
use crate::world::World;

/// Under the air-gap, whatever the supervisor starts inherits its filter.
fn with_and_without_the_gap(test: impl Fn(&World, bool)) {
    for is_gapped in [false, true] {
        World::for_each_user(|world| {
            println!("air-gap: {is_gapped}");
            world.policy(&format!("airgap = {is_gapped}"));
            test(world, is_gapped);
        });
    }
}

#[test]
fn killing_the_supervisor_ends_every_job_and_leaves_unknown() {
    World::for_each_user(|world| {
        let job =
            world.start_job(&[], &format!("trap '' TERM HUP; setsid -w bash -c '{}'", world.sleeper("job")));
        world.await_sleeper("job");
        let client = world.start_request(&[], &format!("echo once >> runs; {}", world.sleeper("request")));
        world.await_sleeper("request");
        let approved = world.hold(&[], "touch never");
        world.approve(&approved);
        let supervisor = world.supervisor();
        let descendants = supervisor.descendants();

        supervisor.kill();
        descendants.into_iter().for_each(Process::await_end);
        let report = client.finish().exited(125).json();
        assert_eq!(report["status"], "unknown");
        for id in [text(&report["id"]), &job] {
            assert_eq!(world.recorded(id)["status"], "unknown");
            assert_eq!(world.attach(id)["status"], "unknown");
        }
        assert_eq!(world.attach(&approved)["status"], "cancelled");
        assert_eq!(world.read("runs").unwrap(), "once\n");
        assert!(!world.has("never"));
        world.call(&["ledger", "verify"]).succeeded();
    });
}

#[test]
fn a_dead_screen_worker_is_replaced() {
    with_and_without_the_gap(|world, _| {
        world.call(&["run", "-c", "ls"]).succeeded();
        world.helper("screen").kill();
        assert_fields(&world.unanswered(&[], "ls"), json!({"status": "exited", "class": "read"}));
    });
}

#[test]
fn the_screen_worker_is_confined_and_has_no_files() {
    let world = World::for_current_user();
    world.call(&["check", "-c", "ls"]).succeeded();
    let worker = world.helper("screen");
    assert_eq!(worker.field("NoNewPrivs").as_deref(), Some("1"));
    assert_eq!(worker.field("Seccomp").as_deref(), Some("2"));
    let limits = worker.file("limits");
    assert!(limits.lines().any(|line| line.starts_with("Max address space") && !line.contains("unlimited")));
}

#[test]
fn a_screen_worker_that_hangs_makes_a_plain_read_ask() {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    assert_eq!(world.unanswered(&[], "ls")["status"], "exited");
    let worker = world.helper("screen");
    worker.signal(Signal::STOP);
    let expected = json!({"status": "needs_approval", "class": "danger", "labels": ["unparsed"]});
    assert_fields(&world.unanswered(&[], "ls"), expected);
    worker.await_end();
    assert_eq!(world.unanswered(&[], "ls")["status"], "exited");
}

#[test]
fn a_screen_worker_that_crashes_on_a_script_makes_it_ask() {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    assert_eq!(world.unanswered(&[], "ls")["status"], "exited");
    let worker = world.helper("screen");
    worker.signal(Signal::STOP);
    let client = world.start(&["run", "--json", "--wait", "0", "-c", "ls"]);
    // Once the client waits for its answer, a later call can only be served after it.
    let is_waiting = || Process(client.pid()).field("State").is_some_and(|state| state.starts_with('S'));
    wait_until("the client to send its request", || {
        is_waiting() && Process(client.pid()).arguments().len() > 1
    });
    world.status();
    worker.kill();
    assert_fields(&client.finish().json(), json!({"status": "needs_approval", "labels": ["unparsed"]}));
    assert_eq!(world.unanswered(&[], "ls")["status"], "exited");
}

#[test]
fn a_dead_launcher_is_replaced() {
    World::for_each_user(|world| {
        world.start_job(&[], &world.sleeper("job"));
        let sleeper = world.await_sleeper("job");
        world.helper("launcher").kill();
        world.jail_with(&["--session", "new"], "true").succeeded();
        world.jail("true").succeeded();
        world.stop();
        assert!(!sleeper.is_alive(), "a job outlived `stop`");
    });
}

#[test]
fn a_running_request_outlives_the_launcher() {
    with_and_without_the_gap(|world, is_gapped| {
        let client = world.start_request(&[], &format!("{AWAIT_RELEASE}; echo done"));
        let supervisor = world.supervisor();
        world.helper("launcher").kill();
        world.release();
        assert_fields(&client.finish().json(), json!({"status": "exited", "stdout": "done\n"}));
        if is_gapped {
            let refusal = world.jail_with(&["--session", "new"], "touch ran").exited(125).stderr;
            assert_contains(&refusal, "the launcher was killed");
            assert!(!world.has("ran"));
        }
        world.jail_with(&["--session", "new"], "true").succeeded();
        assert_eq!(world.supervisor() != supervisor, is_gapped);
    });
}

/// Kills a process that holds a request which it has yet to start.
fn lose_before_the_start(victim: fn(&World) -> Process, session: &str) {
    let world = &World::for_current_user();
    world.policy("mode = 'auto'");
    world.jail("touch first").succeeded();
    let (victim, mut wire) = (victim(world), world.wire());
    victim.signal(Signal::STOP);
    wire.request["place"]["client"] = "cli".into();
    wire.request["place"]["session"] = session.into();
    wire.begin(json!({"shell": "echo ran >> runs"}), json!({}));
    world.status();
    victim.kill();
    // A request that had not reached it yet goes to its successor.
    let first = wire.finish();
    let has_run = first["status"] == "exited";
    assert!(has_run || first.to_string().contains("killed"), "{first}");
    assert_eq!(wire.shell("echo ran >> runs")["exit_code"], 0);
    assert_eq!(world.read("runs").unwrap().lines().count(), 1 + usize::from(has_run));
}

#[test]
fn a_request_that_was_about_to_start_fails_clearly_or_runs_once() {
    lose_before_the_start(|world| world.helper("launcher"), "new");
    lose_before_the_start(|world| world.helper("launcher").only_child(), "default");
    lose_before_the_start(|world| world.helper("launcher").only_child().only_child(), "default");
}

/// Kills one of a session's processes under a running request.
fn lose(victim: fn(&World) -> Process) {
    with_and_without_the_gap(|world, _| {
        let client = world.start_request(&[], &world.sleeper("request"));
        let (sleeper, victim) = (world.await_sleeper("request"), victim(world));
        world.start_job(&["--session", "other"], &world.sleeper("bystander"));
        let bystander = world.await_sleeper("bystander");

        victim.kill();
        let report = client.finish().exited(125).json();
        assert_contains(text(&report["reason"]), "killed");
        assert_eq!(world.recorded(text(&report["id"]))["status"], report["status"]);
        sleeper.await_end();
        assert_eq!(world.jail("echo again").succeeded().stdout, "again\n");
        assert!(bystander.is_alive());
    });
}

#[test]
fn a_dead_keeper_ends_only_its_session() {
    lose(|world| world.helper("launcher").only_child());
}

#[test]
fn a_dead_first_process_ends_only_its_jail() {
    lose(|world| world.helper("launcher").only_child().only_child());
}

/// Serves with one kind of system call failing, and returns why a request did not run.
fn refusal_when_failing(world: &World, calls: &str, errno: &str) -> String {
    let mut strace = world.command("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", &format!("trace={calls}")]);
    strace.args(["-e", &format!("inject={calls}:error={errno}")]).arg(world.binary()).arg("serve");
    let server = world.serve(&mut strace);
    let report = world.call(&["run", "--yes", "--json", "-c", "echo ran; touch ran"]).exited(125).json();
    assert_fields(&report, json!({"status": "failed", "stdout": ""}));
    assert_eq!(world.unanswered(&[], "echo ran")["stdout"], "");
    assert!(!world.has("ran"));
    world.stop();
    server.finish();
    text(&report["reason"]).to_lowercase()
}

#[test]
fn nothing_runs_without_landlock() {
    World::for_each_user(|world| {
        assert_contains(&refusal_when_failing(world, "landlock_create_ruleset", "ENOSYS"), "landlock");
        assert_contains(&refusal_when_failing(world, "landlock_restrict_self", "EPERM"), "landlock");
    });
}

#[test]
fn nothing_runs_without_seccomp() {
    World::for_each_user(|world| {
        assert_contains(&refusal_when_failing(world, "seccomp", "EINVAL"), "seccomp")
    });
}

#[test]
fn nothing_runs_without_a_new_root() {
    World::for_each_user(|world| {
        assert_contains(&refusal_when_failing(world, "pivot_root", "EPERM"), "root")
    });
}

#[test]
fn nothing_runs_without_namespaces() {
    // Each limit is set in a user namespace of the test's own, and ends with it.
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts"] {
        let world = World::for_current_user();
        let script =
            format!("echo 0 > /proc/sys/user/max_{kind}_namespaces && exec {:?} serve", world.binary());
        let server = world.serve(world.command("unshare").args(["--map-root-user", "bash", "-c", &script]));
        let refusal = world.jail("touch ran").exited(125).stderr;
        assert_contains(&refusal, "namespace");
        assert!(!world.has("ran"), "{kind}");
        world.stop();
        server.finish();
    }
}

#[test]
fn a_traced_supervisor_with_no_failure_runs_the_request() {
    World::for_each_user(|world| {
        let mut strace = world.command("strace");
        strace.args(["-f", "-o", "/dev/null", "-e", "trace=seccomp"]).arg(world.binary()).arg("serve");
        let server = world.serve(&mut strace);
        world.jail("touch ran").succeeded();
        assert!(world.has("ran"));
        world.stop();
        server.finish().succeeded();
    });
}
