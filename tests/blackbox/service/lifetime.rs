//! Finding the service, reloading its policy, and its start and end.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use serde_json::json;

use super::{ALICE, SERVE, SERVICE, Site, start_sleeper};
use crate::process::{Launch, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, text};
use crate::secrets::VALUE;
use crate::sockets::set_mode;
use crate::world::World;

/// Gives a new mount namespace its own `/run`, `/var/lib` and `/etc`, and holds it open.
const PRIVATE_MACHINE: &str = r#"set -e
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs -o mode=755 none /var/lib
mkdir -m 755 /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
rm -rf /etc/execgate
touch ready
exec sleep 300"#;

#[test]
fn clients_find_the_service_and_start_nothing_in_its_place() {
    let Some(mut site) = Site::stopped() else { return };
    let mut holder = site.root.command("unshare");
    let holder = holder.args(["--mount", "--propagation", "private", "sh", "-c", PRIVATE_MACHINE]).start();
    site.root.await_file("ready");
    let inside = |world: &World, program: &str, args: &[&str]| {
        let mut command = world.command("nsenter");
        // Root enters the namespace, and then becomes the user.
        command.uid(0);
        let (uid, gid) = (world.user.uid, world.user.gid);
        command.args([
            format!("--target={}", holder.pid()),
            format!("--setuid={uid}"),
            format!("--setgid={gid}"),
        ]);
        command
            .args(["--mount", "env", "-u", "EXECGATE_HOME", "-C"])
            .arg(&world.workspace)
            .arg(program)
            .args(args);
        command
    };
    let binary = site.root.binary().display().to_string();
    let call = |world: &World, args: &[&str]| inside(world, &binary, args).finish();
    let shell = |world: &World, script: &str| inside(world, "sh", &["-c", script]).finish();
    site.server = Some(site.root.serve(&mut inside(&site.root, &binary, &SERVE)));
    assert_fields(
        &call(&site.alice, &["status", "--json"]).json(),
        json!({"system": true, "state": "/var/lib/execgate"}),
    );
    call(&site.alice, &["run", "-c", "ls"]).succeeded();
    assert_eq!(
        call(&site.operator, &["ledger", "list", "--json"]).json().as_array().unwrap().last().unwrap()["uid"],
        ALICE.uid
    );

    shell(&site.root, "umask 027; cd /etc/execgate; echo 'mode = \"auto\"' > new; mv new config.toml")
        .succeeded();
    call(&site.alice, &["run", "--wait", "0", "-c", "touch f"]).succeeded();
    let peek = "cat /etc/execgate/config.toml || ls /var/lib/execgate/ledger.db";
    assert_contains(&shell(&site.root, peek).stdout, "auto");
    assert_eq!(shell(&site.operator, peek).exited(2).stdout, "");

    site.stop();
    // A restart of the machine empties /run.
    for after in ["true", "rm -r /run/execgate"] {
        shell(&site.root, after).succeeded();
        for world in [&site.alice, &site.root] {
            assert_contains(
                &call(world, &["run", "-c", "ls"]).exited(125).stderr,
                "systemctl start execgate",
            );
            assert_contains(&call(world, &["serve"]).exited(125).stderr, "system supervisor");
            assert!(!world.home.join(".local").exists());
        }
    }
}

#[test]
fn a_reload_keeps_jobs_and_a_bad_file_keeps_the_old_policy() {
    let Some(mut site) = Site::serving("mode = 'auto'") else { return };
    let job = start_sleeper(&site.alice, "job").1;
    let reload = |site: &mut Site, said: &str| {
        let before = site.server().stderr().len();
        site.server().signal(Signal::HUP);
        wait_until(said, || site.server().stderr()[before..].contains(said));
    };
    site.policy("mode = 'canary'");
    reload(&mut site, "the last good policy stays in force");
    assert_eq!(site.alice.unanswered(&[], "touch f")["exit_code"], 0);
    assert_contains(text(&site.operator.status()["policy_error"]), "canary");
    assert_contains(&site.operator.call(&["doctor"]).exited(1).stdout, "line 1");
    let told = site.alice.status()["policy_error"].take();
    assert_contains(text(&told), "last good policy");
    assert_lacks(text(&told), "canary");

    site.policy("tier = 'reduced'\naccept_unguarded_files = true");
    reload(&mut site, "no reduced tier");
    site.policy("mode = 'ask'");
    reload(&mut site, "the policy is in force");
    site.alice.hold(&[], "touch f");
    site.alice.call(&["doctor"]).succeeded();

    let file = site.root.execgate_home.join("config.toml");
    set_mode(&file, 0o666);
    site.alice.host(&format!("echo 'mode = \"auto\"' > {file:?}"));
    reload(&mut site, "must be root's");
    std::fs::remove_file(file).unwrap();
    reload(&mut site, "No such file");
    assert_fields(&site.operator.status(), json!({"mode": "ask", "jobs": 1, "pending": 1}));
    assert!(job.is_alive());
}

#[test]
fn a_service_that_starts_with_a_bad_policy_runs_nothing_and_quotes_it_to_no_caller() {
    let Some(site) = Site::serving("mode = 'canary'") else { return };
    let refusal = site.alice.call(&["run", "-c", "ls"]).exited(125).stderr;
    assert_contains(&refusal, "policy");
    assert_lacks(&format!("{refusal} {}", site.alice.status()), "canary");
    assert_contains(text(&site.operator.status()["policy_error"]), "canary");
    site.policy("");
    site.alice.call(&["run", "-c", "ls"]).succeeded();
}

#[test]
fn a_shutdown_ends_and_records_everything() {
    let Some(mut site) = Site::serving("mode = 'auto'") else { return };
    let job = start_sleeper(&site.alice, "job").0;
    let held = site.alice.hold(&["--mode", "ask"], "touch f");
    let client = site.bob.start(&["run", "--json", "-c", &site.bob.sleeper("request")]);
    site.bob.await_sleeper("request");
    let family = site.root.supervisor().descendants();
    site.stop();
    let report = client.finish().json();
    assert_eq!(report["status"], "cancelled");
    family.into_iter().for_each(|process| process.await_end());
    for world in [&site.alice, &site.root] {
        assert_contains(&world.call(&["run", "-c", "ls"]).exited(125).stderr, "not running");
    }

    site.start();
    for id in [&job, &held, text(&report["id"])] {
        assert_eq!(site.operator.recorded(id)["status"], "cancelled");
    }
    site.operator.call(&["ledger", "verify"]).succeeded();
}

#[test]
fn a_caller_who_stops_a_keeper_loses_the_session_and_holds_nothing_up() {
    let Some(mut site) = Site::serving("mode = 'auto'") else { return };
    start_sleeper(&site.alice, "job");
    let (keeper, job) = (site.root.helper("system-launcher").only_child(), site.alice.await_sleeper("job"));
    site.alice.host(&format!("kill -STOP {}", keeper.0));
    job.await_end();
    site.stop();
}

#[test]
fn the_service_refuses_a_folder_that_others_can_write() {
    let Some(mut site) = Site::stopped() else { return };
    site.root.policy("");
    set_mode(&site.root.execgate_home, 0o1777);
    assert_contains(&site.root.call(&SERVE).exited(125).stderr, "written by others");
    set_mode(&site.root.execgate_home, 0o755);
    site.start();
}

#[test]
fn a_service_that_loses_its_launcher_fails_so_that_it_is_restarted() {
    let Some(mut site) = Site::serving("") else { return };
    site.root.helper("system-launcher").kill();
    assert_contains(&site.alice.call(&["run", "-c", "ls"]).exited(125).stderr, "launcher");
    site.server.take().unwrap().finish().exited(125);
    site.start();
    site.alice.call(&["run", "-c", "ls"]).succeeded();
}

#[test]
fn the_state_of_roots_own_supervisor_is_handed_over_whole() {
    let Some(mut site) = Site::stopped() else { return };
    let root = &site.root;
    root.policy("system.allow_root = true");
    root.set_secret("TOKEN", VALUE).succeeded();
    root.call(&["pair", "old", "--budget", "9"]).succeeded();
    root.call(&["approve", &root.hold(&[], "touch f"), "--always", "exact", "--for", "1d"]).succeeded();
    let old = root.report(&["--yes"], "echo kept > ~/f; echo x > .envrc");
    root.on_copy("touch held");
    let owner = |site: &Site| site.root.execgate_home.join("ledger.db").metadata().unwrap().uid();
    assert_contains(&root.call(&SERVE).exited(125).stderr, "another supervisor");
    assert_eq!(owner(&site), 0);
    root.stop();

    site.start();
    let Site { root, operator, .. } = &site;
    assert_eq!(owner(&site), SERVICE);
    operator.call(&["ledger", "verify"]).succeeded();
    assert_eq!(operator.recorded(text(&old["id"]))["status"], "exited");
    for listing in ["secret", "clients", "grants", "quarantine"] {
        assert_eq!(root.list(&[listing, "list"]).len(), 1, "{listing}");
    }
    assert_eq!(root.jail("cat ~/f").stdout, "kept\n");
    root.call(&["apply"]).succeeded();
    assert!(root.has("held"));
}
