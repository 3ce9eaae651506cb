//! Making requests, answering them and reading their results.

use serde_json::Value;

use crate::process::{Output, Running, wait_for, wait_until};
use crate::user::User;
use crate::world::World;

/// A script that waits until the test calls [`World::release`]. It starts no process but `sleep`.
pub const AWAIT_RELEASE: &str = "until [ -e released ]; do sleep 0.02; done";

impl World {
    /// For a feature that is the same for every user.
    pub fn for_current_user() -> Self {
        Self::new(User::current())
    }

    /// The result of `run --json`, with these options.
    #[track_caller]
    pub fn report(&self, options: &[&str], script: &str) -> Value {
        self.call(&[&["run", "--json"], options, &["-c", script]].concat()).json()
    }

    /// Runs a script as one approved request, with these options.
    #[track_caller]
    pub fn jail_with(&self, options: &[&str], script: &str) -> Output {
        self.call(&[&["run", "--yes"], options, &["-c", script]].concat())
    }

    /// The result of a request that nobody answers.
    #[track_caller]
    pub fn unanswered(&self, options: &[&str], script: &str) -> Value {
        self.report(&[&["--wait", "0"], options].concat(), script)
    }

    /// Leaves a request at the gate with no client, and returns its id.
    #[track_caller]
    pub fn hold(&self, options: &[&str], script: &str) -> String {
        let report = self.unanswered(options, script);
        assert_eq!(report["status"], "needs_approval", "{script}: {report}");
        text(&report["id"]).into()
    }

    #[track_caller]
    pub fn approve(&self, id: &str) {
        self.call(&["approve", id]).succeeded();
    }

    /// The result of coming back to a request.
    #[track_caller]
    pub fn attach(&self, id: &str) -> Value {
        self.call(&["attach", "--json", id]).json()
    }

    /// What a subcommand that lists things prints with `--json`.
    #[track_caller]
    pub fn list(&self, args: &[&str]) -> Vec<Value> {
        let listing = self.call(&[args, &["--json"]].concat()).succeeded().json();
        listing.as_array().expect("a listing is an array").clone()
    }

    /// Waits for the first card.
    #[track_caller]
    pub fn first_card(&self) -> Value {
        wait_for("a card", || self.list(&["pending"]).into_iter().next())
    }

    /// All that the ledger says of a request.
    #[track_caller]
    pub fn recorded(&self, id: &str) -> Value {
        self.call(&["ledger", "show", "--json", id]).succeeded().json()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.call(&["status", "--json"]).succeeded().json()
    }

    #[track_caller]
    pub fn stop(&self) {
        self.call(&["stop"]).succeeded();
    }

    /// Starts an approved request with `--background`, and returns its id.
    #[track_caller]
    pub fn start_job(&self, options: &[&str], script: &str) -> String {
        self.jail_with(&[&["--background"], options].concat(), script).succeeded().stdout.trim().into()
    }

    /// Starts an approved `--json` request, and returns once its script has begun.
    #[track_caller]
    pub fn start_request(&self, options: &[&str], script: &str) -> Running {
        let script = format!(": > begun; {script}");
        let client = self.start(&[&["run", "--yes", "--json"], options, &["-c", &script]].concat());
        self.await_file("begun");
        std::fs::remove_file(self.workspace.join("begun")).unwrap();
        client
    }

    /// Ends the wait of every [`AWAIT_RELEASE`].
    pub fn release(&self) {
        self.write("released", "");
    }

    /// Whether the workspace has this name, also as a dangling link.
    pub fn has(&self, path: &str) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn await_file(&self, path: &str) {
        wait_until(&format!("the file {path}"), || self.has(path));
    }

    /// Writes a file outside the home folder, and returns its path.
    pub fn write_outside(&self, name: &str, content: &str) -> String {
        let path = self.outside.join(name);
        self.write(&path, content);
        path.display().to_string()
    }

    /// Makes the workspace a repository with all its files in one commit.
    pub fn commit_all(&self) {
        self.write(self.home.join(".gitconfig"), "[user]\nname = Tester\nemail = tester@example.invalid\n");
        self.host("git init -q -b main && git add -A && git commit -q --allow-empty -m first");
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    let Some(text) = value.as_str() else { panic!("{value} is not a string") };
    text
}

/// Fails the test unless `actual` has each field of `expected`, with that value.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "`{name}` of {actual}");
    }
}

#[track_caller]
pub fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "{part:?} is not in {whole:?}");
}

#[track_caller]
pub fn assert_lacks(whole: &str, part: &str) {
    assert!(!whole.contains(part), "{part:?} is in {whole:?}");
}

/// The layers and limits that a result lists.
#[track_caller]
pub fn enforced(report: &Value) -> Vec<&str> {
    report["enforced"].as_array().unwrap().iter().map(text).collect()
}

/// The rule of each of a result's hints.
#[track_caller]
pub fn hinted_rules(report: &Value) -> Vec<&str> {
    report["hints"].as_array().unwrap().iter().map(|hint| text(&hint["rule"])).collect()
}
