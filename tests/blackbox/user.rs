//! Who a test acts as.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{getegid, geteuid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    /// Whoever runs the suite.
    pub fn current() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    /// Only root can act as this user; see [`have_root`].
    pub fn nobody() -> Self {
        let entry =
            nix::unistd::User::from_name("nobody").unwrap().expect("the tests need the user `nobody`");
        Self { uid: entry.uid.as_raw(), gid: entry.gid.as_raw() }
    }

    /// Root and `nobody` if the suite runs as root, otherwise the user who runs it.
    pub fn all() -> Vec<Self> {
        let current = Self::current();
        if current.uid == 0 { vec![current, Self::nobody()] } else { vec![current] }
    }

    /// Makes a command run as this user, with no other groups.
    pub fn assume(self, command: &mut Command) {
        if self != Self::current() {
            command.uid(self.uid).gid(self.gid);
        }
    }

    /// Makes this user the owner of one file or folder.
    pub fn own(self, path: &Path) {
        std::os::unix::fs::lchown(path, Some(self.uid), Some(self.gid)).unwrap();
    }
}

/// For a test that needs root: `if !have_root() { return; }`. Without root it fails when `CI=true`,
/// and elsewhere it says that the test is skipped.
#[must_use]
#[track_caller]
pub fn have_root() -> bool {
    if User::current().uid == 0 {
        return true;
    }
    let test = std::panic::Location::caller();
    assert!(
        !std::env::var("CI").is_ok_and(|value| value == "true"),
        "this test needs root, and CI skips nothing"
    );
    // The test runner hides what `eprintln!` prints in a passing test.
    std::io::stderr().write_all(format!("SKIPPED: the test at {test} needs root\n").as_bytes()).unwrap();
    false
}
