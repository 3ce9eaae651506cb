//! Tests on a real overlay. Each runs again in a user and mount namespace of its own.

mod conflicts;
mod crashes;
mod fixture;
mod hostile;
mod operations;
mod properties;
mod showing;

use std::cell::RefCell;
use std::fs::File;
use std::process::Command;

use rustix::process::{Signal, geteuid, getpid, kill_process};

const INSIDE: &str = "EXECGATE_TEST_IN_NAMESPACE";

type Interruption = (usize, Box<dyn FnOnce()>);

thread_local! {
    /// What happens after how many more changes to a disk.
    static INTERRUPTION: RefCell<Option<Interruption>> = const { RefCell::new(None) };
}

pub fn reach_step() {
    match INTERRUPTION.take() {
        Some((0, interrupt)) => interrupt(),
        Some((left, interrupt)) => INTERRUPTION.set(Some((left - 1, interrupt))),
        None => {}
    }
}

fn at_step(step: usize, interrupt: impl FnOnce() + 'static) {
    INTERRUPTION.set(Some((step, Box::new(interrupt))));
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

fn this_test() -> [String; 3] {
    ["--exact".into(), "--nocapture".into(), std::thread::current().name().unwrap().into()]
}

/// Runs `test` as this user and, if that is root, as `nobody` too, with the capabilities that a keeper has.
fn in_namespace(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        return test();
    }
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    for user in [&["env"][..], &nobody].into_iter().take(if geteuid().is_root() { 2 } else { 1 }) {
        let output = Command::new(user[0])
            .args(&user[1..])
            // The binary comes by descriptor, because `nobody` may have no way to its path.
            .args(["unshare", "--map-current-user", "--keep-caps", "--mount", "/proc/self/fd/0"])
            .stdin(File::open("/proc/self/exe").unwrap())
            .args(this_test())
            .env(INSIDE, "1")
            .current_dir("/")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("1 passed"), "with {user:?}: {said}");
    }
}
