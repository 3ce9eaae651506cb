//! Review mode and previews. The crate `execgate-review` tests applying, undoing and crashes in depth.

use serde_json::{Value, json};

use crate::process::{Output, wait_until};
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, assert_lacks, text};
use crate::world::World;

const REVIEW: [&str; 2] = ["--mode", "review"];

impl World {
    /// Runs a script on the session's copy. Nobody approves it.
    #[track_caller]
    pub fn on_copy(&self, script: &str) -> Output {
        self.call(&["run", "--mode", "review", "--wait", "0", "-c", script]).succeeded()
    }

    /// The same, and waits for the maintenance that git leaves running after a commit.
    #[track_caller]
    pub fn commit_on_copy(&self, script: &str) -> Output {
        let output = self.on_copy(script);
        wait_until("git to end", || self.list(&["jobs", "list"]).is_empty());
        output
    }

    /// Each held change as `KIND PATH`, with `!` if it is protected and `?` if it is a conflict.
    #[track_caller]
    pub fn held(&self) -> Vec<String> {
        let line = |change: &Value| {
            let marks = [(change["is_protected"] == true, "!"), (!change["conflict"].is_null(), "?")];
            let marks: String = marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect();
            format!("{} {}{marks}", text(&change["kind"]), text(&change["path"]))
        };
        self.list(&["diff"])
            .iter()
            .flat_map(|shown| shown["changes"].as_array().unwrap().iter().map(line))
            .collect()
    }

    pub fn tree(&self) -> String {
        self.host("find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -r sha256sum").stdout
    }
}

#[test]
fn changes_are_held_seen_by_their_session_and_applied_or_undone() {
    World::for_each_user(|world| {
        world.host(
            "mkdir -p old/deep; echo a > old/deep/a; echo one > f; echo g > gone; echo build/ > .gitignore",
        );
        let before = world.tree();
        world.on_copy("echo two >> f; python3 -c 'import os; os.rename(\"old\", \"new\")'; rm gone; ln -s f l; mkdir build; touch build/{1,2}");
        assert_eq!(world.tree(), before);
        assert_fields(
            &world.report(&REVIEW, "cat f new/deep/a"),
            json!({"class": "read", "stdout": "one\ntwo\na\n"}),
        );
        assert_eq!(world.report(&[], "cat f")["stdout"], "one\n");
        assert_eq!(world.report(&["--mode", "review", "--session", "other"], "cat f")["stdout"], "one\n");
        world.stop();

        assert_eq!(world.held(), ["changed f", "deleted gone", "added l", "renamed new/deep/a"]);
        assert_fields(&world.list(&["diff"])[0]["folded"][0], json!({"path": "build", "files": 2}));
        assert_contains(
            &world.call(&["diff"]).succeeded().stdout,
            "changed  f  (+1 -0)\n@@ -1,1 +1,2 @@\n one\n+two",
        );
        world.write(world.outside.join("patch"), world.call(&["diff", "--patch"]).succeeded().stdout);
        world.host(&format!("git apply --check {}/patch", world.outside.display()));
        world.call(&["apply", "f"]).succeeded();
        assert!(world.read("f").unwrap() == "one\ntwo\n" && world.has("gone"));
        world.call(&["undo"]).succeeded();
        assert_eq!(world.tree(), before);
        world.held();
        world.call(&["apply"]).succeeded();
        assert!(
            world.has("new/deep/a") && world.has("build/2") && !world.has("old") && world.held().is_empty()
        );

        world.on_copy("echo three > f");
        world.call(&["discard"]).succeeded();
        assert_eq!(world.on_copy("cat f").stdout, "one\ntwo\n");
        let acts: Vec<_> =
            world.list(&["ledger", "list"]).into_iter().filter(|row| row["kind"] == "review").collect();
        assert_eq!(
            acts.iter().map(|row| text(&row["act"])).collect::<Vec<_>>()[..4],
            ["applying", "applied", "undoing", "undone"]
        );
    });
}

#[test]
fn each_request_sees_the_users_edits_and_none_is_overwritten() {
    let world = World::for_current_user();
    world.host("echo 1 | tee read touched both");
    world.on_copy("cat read later; touch touched; echo session > both");
    world.host("echo 2 > t && mv t read; echo 2 | tee later touched both");
    assert_eq!(world.on_copy("cat read later touched; echo 3 >> read").stdout, "2\n2\n2\n");
    assert_eq!(world.held(), ["changed both?", "changed read"]);
    assert_contains(&world.call(&["apply"]).exited(125).stderr, "both");
    world.call(&["discard", "both"]).succeeded();
    world.call(&["apply"]).succeeded();
    assert_eq!(world.host("cat read both").stdout, "2\n3\n2\n");
    world.write("read", "mine");
    world.call(&["undo"]).exited(125);
    assert_eq!(world.read("read").unwrap(), "mine");
}

#[test]
fn only_what_was_shown_is_applied_and_never_under_a_job() {
    let world = World::for_current_user();
    world.on_copy("echo shown > f");
    world.held();
    world.on_copy("echo other > f");
    world.call(&["apply"]).exited(125);
    world.held();
    let job = world.start_job(&REVIEW, AWAIT_RELEASE);
    assert_contains(&world.call(&["apply"]).exited(125).stderr, "jobs kill");
    assert!(!world.has("f"));
    world.call(&["jobs", "kill", &job]).succeeded();
    world.call(&["apply"]).succeeded();
    assert_eq!(world.read("f").unwrap(), "other\n");
}

#[test]
fn protected_files_are_called_out_and_applied_only_on_request() {
    let world = World::for_current_user();
    world.commit_all();
    world.commit_on_copy(
        "touch a && git add a && git commit -qm a && git config user.name Other && git init -q inner",
    );
    assert_eq!(
        world.held(),
        ["changed .git/config", "added a", "added inner/.git/config", "added inner/.git/info/exclude"]
    );
    world.call(&["apply"]).succeeded();
    assert_eq!(world.host("git log -1 --format=%s; git status -s a").stdout, "a\n");

    world.on_copy("echo x > .envrc; echo x > .git/hooks/pre-push; git config core.pager x; git init -q --bare b; echo x > b/hooks/update");
    let called_out: Vec<_> = world.held().into_iter().filter(|line| line.ends_with('!')).collect();
    assert_eq!(
        called_out,
        ["added .envrc!", "changed .git/config!", "added .git/hooks/pre-push!", "added b/hooks/update!"]
    );
    assert_contains(&world.call(&["apply"]).exited(125).stderr, "--protected");
    assert!(!world.has(".envrc"));
    world.call(&["apply", "--protected"]).succeeded();
    world.jail("true").succeeded();
    assert!(world.has(".envrc"));
}

#[test]
fn a_worktrees_common_git_folder_stays_untouched() {
    let world = World::for_current_user();
    world.write(world.home.join(".gitconfig"), "[user]\nname = Tester\nemail = tester@example.invalid\n");
    world.host("git init -q ../main && git -C ../main commit -q --allow-empty -m first && git -C ../main worktree add -q $PWD");
    assert_eq!(
        world.commit_on_copy("touch a; git add a; git commit -qm second; git log -1 --format=%s").stdout,
        "second\n"
    );
    assert_eq!(world.host("git log -1 --format=%s").stdout, "first\n");
    world.call(&["apply"]).succeeded();
    assert_eq!(world.host("git log -1 --format=%s; git status -s").stdout, "second\n");
}

#[test]
fn a_hidden_file_stays_hidden_on_the_copy_whatever_the_host_does_to_it() {
    let world = World::for_current_user();
    world.write("app/.env", "KEY=canary1\n");
    let everything = || world.jail_with(&REVIEW, "mv app moved; grep -r KEY .").stdout;
    assert_eq!(everything(), "./app/.env:KEY=\n");
    let job = world.start_job(&REVIEW, "exec 3< app; sleep 100");
    for edit in [
        "echo KEY=canary2 > t; mv t app/.env",
        "mv app/.env app/.env.local",
        "rm app/.env.local; echo KEY=canary3 > .env",
    ] {
        world.host(edit);
        assert_lacks(
            &world.jail_with(&REVIEW, "cat app/.env app/.env.local .env; grep -r KEY .").stdout,
            "canary",
        );
    }
    world.call(&["jobs", "kill", &job]).succeeded();
    assert_eq!(everything(), "./.env:KEY=\n");
    assert_contains(
        &world.jail_with(&["--mode", "review", "--allow-read", ".env"], "cat .env").stdout,
        "canary3",
    );
}

#[test]
fn a_client_in_review_uses_the_copy_for_files_and_snippets_and_cannot_leave_it() {
    let world = World::for_current_user();
    let mut wire = world.paired("ada", &REVIEW);
    assert_eq!(
        wire.run(json!({"file": {"path": "m.py", "action": {"write": {"content": "x = 7"}}}}))["exit_code"],
        0
    );
    assert_eq!(wire.run(json!({"file": {"path": "m.py", "action": {"read": {}}}}))["stdout"], "x = 7");
    assert_eq!(
        wire.run(json!({"snippet": {"code": "import sys; sys.dont_write_bytecode = True; import m; m.x"}}))["stdout"],
        "7\n"
    );
    assert_eq!(wire.run_with(json!({"shell": "true"}), json!({"mode": "auto"}))["status"], "failed");
    wire.begin(json!({"shell": "touch asked"}), json!({"mode": "ask", "wait_ms": 60_000}));
    world.approve(text(&world.first_card()["id"]));
    assert_eq!(wire.finish()["exit_code"], 0);
    assert!(!world.has("m.py") && !world.has("asked"));

    world.on_copy("touch mine");
    assert_contains(&world.call(&["apply"]).exited(125).stderr, "--client");
    world.call(&["apply", "--client", "ada"]).succeeded();
    assert!(world.has("m.py") && world.has("asked") && !world.has("mine"));
}

#[test]
fn a_preview_shows_the_diff_on_the_card_and_leaves_nothing_behind() {
    World::for_each_user(|world| {
        world.write("d/f", "one\n");
        world.jail("echo kept | tee ~/h /tmp/t").succeeded();
        let outside = world.write_outside("data", "data");
        let script =
            format!("cat ~/h /tmp/t; echo two | tee -a d/f ~/h /tmp/t {outside}; mv d e; sleep 100 &");
        let id = world.hold(&["--allow-write", &outside], &script);
        assert_contains(&world.call(&["preview", &id]).succeeded().stdout, "+two");
        let preview = world.first_card()["preview"].take();
        assert_contains(text(&preview["output"]), "kept\nkept\n");
        assert_eq!(preview["diff"]["changes"].as_array().unwrap().len(), 2, "{preview}");
        assert_eq!(world.jail("cat d/f ~/h /tmp/t").stdout, "one\nkept\nkept\n");
        assert!(world.read(&outside).unwrap() == "data" && world.list(&["jobs", "list"]).is_empty());
        world.approve(&id);
        world.attach(&id);
        assert_eq!(world.read(&outside).unwrap(), "datatwo\n");

        world.on_copy("mkdir held; echo x > held/x");
        let id = world.hold(&REVIEW, "rm -rf held");
        let card = world.call(&["preview", "--json", &id]).succeeded().json();
        assert_fields(&card["preview"]["diff"]["changes"][0], json!({"kind": "deleted", "path": "held/x"}));
        assert_eq!(world.held(), ["added held/x"]);
    });
}

#[test]
fn no_set_id_bit_reaches_the_workspace() {
    let world = World::for_current_user();
    world.host("mkdir -m 755 old");
    world.on_copy("mkdir -m 755 new");
    world.jail_with(&REVIEW, "chmod 2775 old new").succeeded();
    world.call(&["apply"]).succeeded();
    assert_eq!(world.host("stat -c %a old new").stdout, "775\n775\n");
    assert_eq!(world.jail("chmod 2775 old; stat -c %a old").stdout, "2775\n");
}
