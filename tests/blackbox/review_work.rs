//! Everyday work in review mode, beside a user who works too.

use std::time::{Duration, Instant};

use crate::process::wait_until;
use crate::requests::assert_contains;
use crate::world::World;

#[test]
fn a_refresh_of_gits_index_is_no_conflict_and_staging_is() {
    for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2), ("sha256", 4)] {
        let world = World::for_current_user();
        world.host(&format!(
            "git init -q --object-format={format}; git config user.name T; git config user.email t@example.invalid
            touch -d 2020-01-01 a ab; git add .; git update-index --index-version {version}; git commit -qm first"
        ));
        let refresh = |year| {
            format!(
                "was=$(cksum .git/index); touch -d {year}-01-01 a; git status; [ \"$was\" != \"$(cksum .git/index)\" ]"
            )
        };
        world.commit_on_copy("touch b; git add b; git commit -qm second");
        world.host(&refresh(2021));
        assert_eq!(world.held(), ["added b"]);
        world.call(&["apply"]).succeeded();
        assert_eq!(world.host("git status -s").stdout, "");
        world.host(&refresh(2022));
        world.call(&["undo"]).succeeded();
        world.host("touch mine; git add mine");
        assert_eq!(world.held(), ["changed .git/index?", "added b"]);
        world.call(&["discard"]).succeeded();

        world.on_copy(&refresh(2023));
        world.host("touch more; git add more");
        assert!(world.held().is_empty());
        assert_eq!(world.on_copy("git diff --cached --name-only").stdout, "mine\nmore\n");
    }
}

#[test]
fn a_scripts_file_is_read_from_the_copy() {
    let world = World::for_current_user();
    world.write("s.sh", "echo real");
    let outside = world.write_outside("script", "true");
    world.on_copy(&format!(
        "echo 'echo held' > s.sh; mkdir d; echo 'print(__file__)' > d/t.py; ln -s {outside} out"
    ));
    let run = |args: &[&str]| world.call(args).succeeded().stdout;
    assert_eq!(run(&["run", "--mode", "auto", "--file", "s.sh"]), "real\n");
    assert_eq!(run(&["run", "--mode", "review", "--file", "s.sh"]), "held\n");
    world.policy("mode = \"review\"");
    assert_contains(&run(&["python", "d/t.py"]), "d/t.py");
    assert_eq!(run(&["run", "--mode", "auto", "--file", "s.sh"]), "real\n");
    for file in ["missing", "d", "out"] {
        assert_contains(&world.call(&["run", "--file", file]).exited(125).stderr, "on the copy");
    }
    wait_until("no card to be left", || world.list(&["pending"]).is_empty());
}

#[test]
fn an_apply_whose_keeper_is_killed_leaves_all_of_it_or_none() {
    let world = World::for_current_user();
    world.host("for n in $(seq 300); do echo old > $n; done");
    let before = world.tree();
    world.on_copy("for n in $(seq 300); do echo new > $n; done");
    let keeper = world.helper("launcher").only_child();
    let apply = world.start(&["apply"]);
    wait_until("the apply to begin", || {
        let names = std::fs::read_dir(&world.workspace).unwrap();
        names.count() > 300 || world.read("1").as_deref() == Some("new\n")
    });
    keeper.kill();
    apply.finish();
    world.stop();
    if !world.held().is_empty() {
        assert_eq!(world.tree(), before);
        world.call(&["apply"]).succeeded();
    }
    assert_eq!(world.host("cat * | uniq; ls -A | wc -l").stdout, "new\n300\n");
    world.call(&["undo"]).succeeded();
    assert_eq!(world.tree(), before);
}

#[test]
fn an_apply_waits_for_a_job_that_is_about_to_end() {
    let world = World::for_current_user();
    world.on_copy(&format!("touch f; {} &", world.sleeper("brief")));
    let sleeper = world.await_sleeper("brief");
    let (began, apply) = (Instant::now(), world.start(&["apply"]));
    wait_until("the apply to begin", || {
        world.list(&["ledger", "list"]).iter().any(|row| row["act"] == "applying")
    });
    sleeper.kill();
    apply.finish();
    // On a slow machine the wait may run out first.
    assert!(world.has("f") || began.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_fold_says_that_ignored_files_are_deleted() {
    let world = World::for_current_user();
    world.host("mkdir data; touch data/a data/b; echo data > .gitignore");
    world.on_copy("rm data/a data/b; touch data/c");
    assert_contains(&world.call(&["diff"]).succeeded().stdout, "ignored  data  (3 files, 2 deleted");
}
