//! Hosts that lack a layer. Each is a wrapper around the supervisor's own tree, so the machine is not changed.

mod reduced;

use std::process::Command;

use crate::process::Launch;
use crate::requests::{assert_contains, assert_fields, text};
use crate::world::World;

/// Makes one system call fail.
fn failing(call: &str, error: &str) -> Vec<String> {
    let words = format!("strace -f -o /dev/null -e trace={call} -e inject={call}:error={error}");
    words.split(' ').map(String::from).collect()
}

/// A user namespace in which a user can make only so many namespaces of this kind.
fn allowing(most: u32, kind: &str) -> Vec<String> {
    let script = format!(
        "echo {most} > /proc/sys/user/max_{kind}_namespaces && exec setpriv --inh-caps=-all --ambient-caps=-all \"$@\""
    );
    ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", &script, "sh"].map(String::from).into()
}

fn on(host: &[String], world: &World, args: &[&str]) -> Command {
    let mut command = world.command(&host[0]);
    command.args(&host[1..]).arg(world.binary()).args(args);
    command
}

/// Nothing runs there, and both a request and `doctor` say each of `words`.
fn refuses(host: &[String], words: &[&str]) {
    World::for_each_user(|world| {
        world.write("f", "canary");
        let server = world.serve(&mut on(host, world, &["serve"]));
        for (options, script) in [(&["--yes"][..], "touch ran"), (&["--wait", "0"], "cat f")] {
            let output = world.call(&[&["run", "--json"], options, &["-c", script]].concat()).exited(125);
            assert_fields(
                &output.json(),
                serde_json::json!({"status": "failed", "exit_code": null, "stdout": ""}),
            );
            words.iter().for_each(|word| assert_contains(text(&output.json()["reason"]), word));
        }
        assert!(!world.has("ran"));
        let findings = on(host, world, &["doctor", "--json"]).finish().exited(1).json();
        assert_eq!(findings[0]["ok"], false, "{findings}");
        words.iter().for_each(|word| assert_contains(text(&findings[0]["detail"]), word));
        world.stop();
        server.finish().succeeded();
    });
}

#[test]
fn control_the_wrappers_alone_stop_nothing() {
    World::for_each_user(|world| {
        for host in [failing("acct", "ENOSYS"), allowing(100, "user")] {
            let server = world.serve(&mut on(&host, world, &["serve"]));
            world.jail("touch ran").succeeded();
            world.stop();
            server.finish().succeeded();
        }
    });
}

#[test]
fn without_landlock_nothing_runs() {
    refuses(&failing("landlock_create_ruleset", "ENOSYS"), &["Landlock", "lsm="]);
    refuses(&failing("landlock_restrict_self", "EPERM"), &["Landlock", "lsm="]);
}

#[test]
fn without_seccomp_nothing_runs() {
    refuses(&failing("seccomp", "EINVAL"), &["seccomp", "CONFIG_SECCOMP_FILTER"]);
}

#[test]
fn without_user_namespaces_nothing_runs() {
    refuses(&allowing(0, "user"), &["namespaces", "sysctl user.max_user_namespaces=", "tier = \"reduced\""]);
}

#[test]
fn without_any_other_namespace_nothing_runs() {
    for kind in ["mnt", "pid", "net", "ipc", "uts"] {
        refuses(&allowing(0, kind), &["namespaces", "user.max_"]);
    }
}
