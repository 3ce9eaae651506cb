//! Limits on a session. Each load is bounded, and small enough to be harmless with no limit at all.

use serde_json::Value;

use crate::process::wait_until;
use crate::requests::{assert_contains, enforced, hinted_rules, text};
use crate::world::World;

/// Runs a load under the limit and a load over it, beside another session's job.
fn hit(world: &World, name: &str, amount: &str, within: &str, beyond: &str) -> Value {
    world.policy(&format!("profiles.default.limits.{name} = {amount}"));
    world.start_job(&["--session", "other"], &world.sleeper("bystander"));
    let bystander = world.await_sleeper("bystander");
    world.jail(within).succeeded();

    let output = world.jail_with(&["--json", "--timeout", "25"], beyond);
    let report = output.json();
    assert!(report["status"] == "limit" && output.status != 0, "{output:?}");
    assert_contains(text(&report["reason"]), name);
    assert_eq!(hinted_rules(&report), [format!("limit-{name}")]);
    let way = format!("{}:", name.replace('_', "-"));
    assert!(enforced(&report).iter().any(|layer| layer.starts_with(&way)), "{report}");

    assert!(bystander.is_alive());
    world.jail_with(&["--session", "other"], within).succeeded();
    assert_eq!(world.report(&["--yes"], "touch f; exit 1")["status"], "exited");
    report
}

#[test]
fn memory() {
    World::for_each_user(|world| {
        let within = "python3 -c 'import mmap; reserved = mmap.mmap(-1, 1 << 30); used = b\"x\" * (8 << 20)'";
        let beyond = "echo before; python3 -c 'import time; used = b\"x\" * (200 << 20); time.sleep(20)'";
        assert_eq!(hit(world, "memory", "'64MiB'", within, beyond)["stdout"], "before\n");
    });
}

#[test]
fn processes() {
    World::for_each_user(|world| {
        let within = "for n in {1..10}; do sleep 0.05 & done; wait";
        let beyond = format!("for n in {{1..100}}; do {} & done; wait", world.sleeper("crowd"));
        hit(world, "processes", "40", within, &beyond);
        assert_eq!(world.sleeping("crowd"), None);
    });
}

#[test]
fn cpu_seconds() {
    World::for_each_user(|world| drop(hit(world, "cpu_seconds", "1", "touch f", "while :; do :; done")));
}

#[test]
fn scratch() {
    World::for_each_user(|world| {
        let within = "head -c 1M /dev/zero > /tmp/small; head -c 12M /dev/zero > in-the-workspace";
        let beyond =
            "for folder in /tmp /var/tmp /dev/shm; do head -c 3M /dev/zero > $folder/big || exit; done";
        hit(world, "scratch", "'8MiB'", within, beyond);
        world.jail("rm /tmp/big && head -c 1M /dev/zero > /tmp/more").succeeded();
    });
}

#[test]
fn kept_output_is_bounded_but_relayed_output_is_not() {
    let world = World::for_current_user();
    world.policy("profiles.default.limits.output = '4KiB'");
    let script = "echo first; seq 100000; echo last";
    let whole = world.host(script).stdout;
    assert!(world.jail(script).succeeded().stdout == whole);

    let report = world.report(&["--yes"], script);
    assert_eq!(report["exit_code"], 0);
    assert_eq!(report["stdout_dropped"], whole.len() - 4096);
    let job = world.start_job(&[], script);
    wait_until("the job to end", || world.list(&["jobs", "list"]).is_empty());
    for kept in [text(&report["stdout"]), &world.call(&["jobs", "logs", &job]).stdout] {
        assert!(kept.len() < 4200 && kept.starts_with("first\n") && kept.ends_with("last\n"), "{kept}");
        assert_contains(kept, "bytes dropped");
    }
}

#[test]
fn a_limit_ends_only_the_command_that_hit_it() {
    World::for_each_user(|world| {
        world.policy("[profiles.default.limits]\nmemory = '64MiB'\nprocesses = 40");
        world.start_job(&[], &world.sleeper("job"));
        let job = world.await_sleeper("job");
        for load in [
            "python3 -c 'import time; used = b\"x\" * (200 << 20); time.sleep(20)'",
            "for n in {1..100}; do sleep 20 & done; wait",
        ] {
            assert_eq!(world.report(&["--yes"], load)["status"], "limit", "{load}");
            assert!(job.is_alive(), "{load}");
        }
    });
}
