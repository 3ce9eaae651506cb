//! `serve --system`, with two callers and an operator. No account or group has their numbers.

mod lifetime;
mod separation;
mod work;

use std::fs;
use std::os::unix::fs::chown;
use std::process::Command;

use rustix::process::Signal;

use crate::family::Process;
use crate::process::{Launch, Output, Running};
use crate::requests::{assert_contains, text};
use crate::sockets::set_mode;
use crate::user::{User, have_root};
use crate::world::World;

const SERVICE: u32 = 64900;
const OPERATORS: u32 = 64901;
const TEAM: u32 = 64902;
const ALICE: User = User { uid: 64911, gid: 64911 };
const BOB: User = User { uid: 64912, gid: 64912 };
const OPERATOR: User = User { uid: 64913, gid: OPERATORS };
const SERVE: [&str; 6] = ["serve", "--system", "--user", "64900", "--operators", "64901"];

/// Each user has a home that only they may enter. The service's files are in root's world.
struct Site {
    alice: World,
    bob: World,
    operator: World,
    root: World,
    server: Option<Running>,
}

impl Site {
    /// Absent if the suite does not run as root.
    #[track_caller]
    fn stopped() -> Option<Self> {
        let root = have_root().then(World::for_current_user)?;
        set_mode(root.execgate_home.parent().unwrap(), 0o711);
        let [alice, bob, operator] = [ALICE, BOB, OPERATOR].map(|user| {
            let mut world = World::new(user);
            world.set_env("EXECGATE_HOME", &root.execgate_home);
            world
        });
        Some(Self { alice, bob, operator, root, server: None })
    }

    #[track_caller]
    fn serving(policy: &str) -> Option<Self> {
        let mut site = Self::stopped()?;
        site.root.policy(policy);
        site.start();
        Some(site)
    }

    fn start(&mut self) {
        self.server = Some(self.root.serve(&mut self.root.execgate(&SERVE)));
    }

    fn server(&mut self) -> &mut Running {
        self.server.as_mut().expect("the service runs")
    }

    fn stop(&mut self) {
        self.server().signal(Signal::TERM);
        self.server.take().unwrap().finish().succeeded();
    }

    /// Replaces the policy in one step.
    fn policy(&self, toml: &str) {
        let draft = self.root.outside.join("draft");
        fs::write(&draft, toml).unwrap();
        chown(&draft, None, Some(SERVICE)).unwrap();
        set_mode(&draft, 0o640);
        fs::rename(draft, self.root.execgate_home.join("config.toml")).unwrap();
    }

    /// A caller's request, which the operator approves.
    #[track_caller]
    fn approved(&self, caller: &World, options: &[&str], script: &str) -> Output {
        let client = caller.start(&[&["run"], options, &["-c", script]].concat());
        self.operator.approve(text(&self.operator.first_card()["id"]));
        client.finish()
    }

    /// `execgate` as a world's user, with one more group.
    fn in_group(&self, world: &World, group: u32, args: &[&str]) -> Command {
        let User { uid, gid } = world.user;
        let mut command = self.root.command("setpriv");
        command.args([format!("--reuid={uid}"), format!("--regid={gid}"), format!("--groups={group}")]);
        command.arg(world.binary()).args(args).current_dir(&world.workspace).env("HOME", &world.home);
        command
    }
}

/// Starts a job that the policy's `auto` lets run. Returns its id, and its process.
#[track_caller]
fn start_sleeper(caller: &World, session: &str) -> (String, Process) {
    let script = caller.sleeper(session);
    let started = caller.call(&["run", "--background", "--wait", "0", "--session", session, "-c", &script]);
    (started.succeeded().stdout.trim().into(), caller.await_sleeper(session))
}

#[test]
fn only_root_serves_the_system_and_only_as_another_user() {
    let world = World::new(*User::all().last().unwrap());
    assert_contains(&world.call(&SERVE).exited(125).stderr, "started as root");
    let Some(site) = Site::stopped() else { return };
    for (user, operators, cure) in [
        ("root", "64901", "useradd"),
        ("no-such-user", "64901", "useradd"),
        ("64900", "no-such-group", "groupadd"),
    ] {
        let output =
            site.root.execgate(&["serve", "--system", "--user", user, "--operators", operators]).finish();
        assert_contains(&output.exited(125).stderr, cure);
    }
    assert!(!site.root.execgate_home.exists());
}
