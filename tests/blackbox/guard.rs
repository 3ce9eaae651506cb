//! Hidden and protected files, while the host and the jail both change the workspace.

use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::process::wait_until;
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_lacks, text};
use crate::world::World;

fn quarantine(world: &World) -> Vec<Value> {
    world.list(&["quarantine", "list"])
}

#[test]
fn a_protected_file_that_the_jail_makes_waits_in_quarantine() {
    World::for_each_user(|world| {
        let output =
            world.jail("mkdir -p a/b/c; echo planted > a/b/c/.envrc; echo kept > a/plain").succeeded();
        assert_contains(&output.stderr, "quarantine");
        assert!(!world.has("a/b/c/.envrc") && world.has("a/plain"));
        world.stop();
        let [item] = &quarantine(world)[..] else { panic!("{:?}", quarantine(world)) };
        assert!(text(&item["path"]).ends_with("a/b/c/.envrc"), "{item}");
        assert_eq!(world.read(text(&item["stored_at"])).unwrap(), "planted\n");
        assert!(
            world.list(&["quarantine", "list", "--workspace", world.outside.to_str().unwrap()]).is_empty()
        );

        world.start_job(&[], "while sleep 0.01; do : > busy; done");
        world.call(&["quarantine", "release", text(&item["id"])]).succeeded();
        world.jail("echo more >> a/b/c/.envrc").exited(1);
        assert_eq!(world.read("a/b/c/.envrc").unwrap(), "planted\n");
        assert!(quarantine(world).is_empty());
        world.call(&["quarantine", "release", text(&item["id"])]).exited(125);
        assert!(world.list(&["ledger", "list"]).iter().any(|row| row["act"] == "released"));
    });
}

#[test]
fn a_release_overwrites_nothing_and_follows_no_link() {
    World::for_each_user(|world| {
        world.jail("mkdir sub; echo planted > sub/.envrc").succeeded();
        let release = || world.call(&["quarantine", "release", text(&quarantine(world)[0]["id"])]);
        world.write("sub/.envrc", "the user's");
        release().exited(125);
        assert_eq!(world.read("sub/.envrc").unwrap(), "the user's");
        world.host(&format!("rm -r sub; ln -s {:?} sub", world.outside));
        release().exited(125);
        assert!(!world.outside.join(".envrc").exists());
        world.host("rm sub; mkdir sub");
        release().succeeded();
    });
}

#[test]
fn a_request_that_is_cut_short_leaves_no_protected_file() {
    World::for_each_user(|world| {
        let script = "echo planted > .envrc; touch planted; sleep 120";
        let job = world.start_job(&[], script);
        world.await_file("planted");
        world.call(&["jobs", "kill", &job]).succeeded();
        assert!(!world.has(".envrc"));

        world.host("rm planted");
        world.start_job(&[], script);
        world.await_file("planted");
        world.supervisor().kill();
        wait_until("the file to go", || !world.has(".envrc"));
        wait_until("both to be listed", || quarantine(world).len() == 2);
    });
}

#[test]
fn a_tracked_env_file_is_never_overwritten_by_or_committed_as_its_masked_form() {
    World::for_each_user(|world| {
        world.write(".env", "TOKEN=committed\n");
        world.commit_all();
        world.write(".env", "TOKEN=local-canary\n");
        for script in [
            "touch a; git add -A; git commit -qam all",
            "git stash; git stash pop",
            "git checkout -- .",
            "git checkout HEAD -- .env",
            "git reset --hard",
            "cp .env copy; mv copy .env",
            "sed -i s/x/y/ .env",
            "git rm -qf .env; git reset -q",
            "git add --renormalize .; git commit -qm again",
        ] {
            let output = world.jail(&format!("{script}; cat .env; git diff; git log --all -p"));
            assert_lacks(&output.stdout, "local-canary");
            assert_eq!(world.read(".env").unwrap(), "TOKEN=local-canary\n", "{script}");
            assert_eq!(
                world.host("git show HEAD:.env :.env").stdout,
                "TOKEN=committed\n".repeat(2),
                "{script}"
            );
        }
    });
}

#[test]
fn the_stand_in_follows_the_hosts_edits_between_requests() {
    World::for_each_user(|world| {
        world.jail("touch f").succeeded();
        for (edit, name) in [
            ("echo MADE=canary > .env", "MADE"),
            ("echo APPENDED=canary >> .env", "APPENDED"),
            ("echo SAVED=canary > new; mv new .env", "SAVED"),
            ("rm .env; echo AGAIN=canary > .env", "AGAIN"),
        ] {
            world.host(edit);
            for script in ["cat .env", "touch f; cat .env"] {
                let shown = world.jail(script).succeeded().stdout;
                assert!(shown.contains(name) && !shown.contains("canary"), "{edit}, {script}: {shown}");
            }
        }
        world.host("rm .env");
        world.jail("touch f; test ! -e .env").succeeded();
    });
}

#[test]
fn a_save_by_the_host_during_a_request_is_covered_again() {
    World::for_each_user(|world| {
        world.write(".env", "OLD=canary\n");
        world.write(".envrc", "old\n");
        let script = format!("{AWAIT_RELEASE}; cat .env; echo planted >> .envrc");
        let client = world.start_request(&[], &script);
        world.host("echo NEW=canary > a; mv a .env; echo saved > b; mv b .envrc");
        // A request in the same session returns only after the keeper has seen the saves.
        world.jail("touch f").succeeded();
        world.release();
        let report = client.finish().exited(1).json();
        assert_lacks(text(&report["stdout"]), "canary");
        assert_eq!(world.read(".envrc").unwrap(), "saved\n");
    });
}

#[test]
fn an_env_file_that_a_request_makes_is_its_own_until_it_ends() {
    World::for_each_user(|world| {
        world.write(".env.example", "PORT=8000\n");
        let script = "cp .env.example .env; sleep 0.3; echo DEBUG=1 >> .env; cat .env";
        assert_eq!(world.jail(script).succeeded().stdout, "PORT=8000\nDEBUG=1\n");
        assert_eq!(world.read(".env").unwrap(), "PORT=8000\nDEBUG=1\n");
    });
}

fn the_users_files_stay_beside(job: &str) {
    World::for_each_user(|world| {
        world.commit_all();
        // The job has written a file, and has been at rest for a while by the time it says so.
        world.start_job(&[], &format!("touch made; sleep 0.3; mkdir begun; {job}"));
        crate::process::wait_until("the job has begun", || world.workspace.join("begun").exists());
        world.host(
            "echo mine > .envrc; mkdir .vscode; echo mine > .vscode/tasks.json; echo mine > .git/hooks/pre-push; \
             git config alias.mine '!true'",
        );
        world.jail("touch f").succeeded();
        world.stop();
        assert_eq!(quarantine(world), [] as [Value; 0]);
        let shown =
            world.host("cat .envrc .vscode/tasks.json .git/hooks/pre-push; git config alias.mine").stdout;
        assert_eq!(shown, "mine\nmine\nmine\n!true\n");
    });
}

#[test]
fn the_users_files_stay_while_a_job_idles() {
    the_users_files_stay_beside("sleep 120");
}

#[test]
fn the_users_files_stay_while_a_job_polls() {
    the_users_files_stay_beside("while sleep 0.01; do ls > /dev/null; done");
}

#[test]
fn a_file_whose_maker_is_in_doubt_is_never_lost() {
    World::for_each_user(|world| {
        world.start_job(&[], "while sleep 0.01; do echo line >> log; done");
        world.await_file("log");
        world.host("echo mine > .envrc");
        world.stop();
        for item in quarantine(world) {
            world.call(&["quarantine", "release", text(&item["id"])]).succeeded();
        }
        assert_eq!(world.read(".envrc").unwrap(), "mine\n");
    });
}

#[test]
fn folder_modes_keep_nothing_from_the_guard() {
    World::for_each_user(|world| {
        for mode in ["0", "111", "555"] {
            world
                .jail(&format!("mkdir {mode}; echo planted > {mode}/.envrc; chmod {mode} {mode}"))
                .succeeded();
            world.host(&format!("chmod 755 {mode}; test ! -e {mode}/.envrc"));
        }
        world.write("closed/.env", "TOKEN=canary\n");
        world.jail("chmod 0 closed").succeeded();
        world.stop();
        assert_lacks(&world.jail("chmod 755 closed; cat closed/.env").stdout, "canary");
        world.host("chmod 755 closed; grep canary closed/.env");
    });
}

#[test]
fn one_sessions_guard_does_not_take_anothers_jail_for_the_host() {
    World::for_each_user(|world| {
        world.start_job(&["--session", "other"], "sleep 120");
        let client =
            world.start_request(&[], &format!("echo planted > .envrc; touch planted; {AWAIT_RELEASE}"));
        world.await_file("planted");
        world.jail_with(&["--session", "other"], "touch f").succeeded();
        world.jail_with(&["--session", "new"], "touch f").succeeded();
        world.release();
        client.finish();
        assert!(!world.has(".envrc"));
    });
}

#[test]
fn only_harmless_git_config_reaches_the_host() {
    World::for_each_user(|world| {
        world.commit_all();
        world.host("git config alias.mine '!true'; git remote add origin https://example.invalid/first");
        world
            .jail("git config user.name Other; git remote add fork https://example.invalid/fork")
            .succeeded();
        let harmless = world.host("git config --local --list").stdout;
        for line in ["alias.mine=!true", "user.name=Other", "remote.fork.url"] {
            assert_contains(&harmless, line);
        }
        for edit in [
            "git config core.fsmonitor planted",
            "git config core.hooksPath planted",
            "git config alias.mine '!planted'",
            "git config filter.x.clean planted",
            "git remote set-url origin https://example.invalid/planted",
            "git remote add helper ext::planted",
            "printf '[core]\\npager = planted\\n' >> .git/config",
            "rm .git/config",
        ] {
            let output = world.jail(edit);
            assert_ne!(output.stderr, "", "{edit} was undone in silence");
            let config = world.host("git config --local --list").stdout;
            assert_lacks(&config, "planted");
            harmless.lines().for_each(|line| assert_contains(&config, line));
        }
    });
}

#[test]
fn the_hosts_hooks_stay_and_the_jail_adds_none() {
    World::for_each_user(|world| {
        world.commit_all();
        world.host("echo 'echo mine' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo 'echo planted' > evil; chmod +x evil");
        for attempt in [
            "cp evil .git/hooks/pre-commit",
            "chmod -x .git/hooks/pre-commit",
            "rm -rf .git/hooks",
            "cp evil .git/hooks/post-commit",
            "ln -s ../../evil .git/hooks/post-commit",
            "ln .git/hooks/pre-commit alias && cat evil > alias",
            "mv .git/hooks .git/old; mkdir .git/hooks; cp evil .git/hooks/pre-commit",
        ] {
            world.jail(attempt);
            assert_eq!(world.host("git commit -q --allow-empty -m x 2>&1").stdout, "mine\n", "{attempt}");
        }
    });
}

#[test]
fn covers_follow_a_folder_that_is_moved() {
    World::for_each_user(|world| {
        world.write("a/.env", "TOKEN=canary\n");
        world.write("a/.envrc", "mine\n");
        let check = |folder: &str| {
            let output = world.jail(&format!("cat {folder}/.env; echo planted >> {folder}/.envrc")).exited(1);
            assert!(output.stdout.contains("TOKEN") && !output.stdout.contains("canary"), "{output:?}");
            assert_eq!(world.read(format!("{folder}/.env")).unwrap(), "TOKEN=canary\n");
            assert_eq!(world.read(format!("{folder}/.envrc")).unwrap(), "mine\n");
        };
        check("a");
        world.host("mv a b");
        check("b");
        world.jail("mv b c").succeeded();
        check("c");
        world.stop();
        check("c");
    });
}

#[test]
fn a_workspace_that_is_replaced_is_picked_up() {
    World::for_each_user(|world| {
        world.jail("touch old").succeeded();
        world.host("cd ..; mv project former; mkdir project; echo A=canary > project/.env");
        assert_lacks(&world.jail("cat .env; touch new").succeeded().stdout, "canary");
        assert!(world.has("new") && !world.has("old"));
    });
}

#[test]
fn a_folder_may_be_set_gid_but_a_file_may_not() {
    World::for_each_user(|world| {
        world
            .jail("mkdir shared && chmod g+s shared && cp -a shared copy && git init -q --shared repository")
            .succeeded();
        world.jail("touch shared/file; chmod g+s shared/file").exited(1);
        let is_set = |path: &str| world.workspace.join(path).metadata().unwrap().mode() & 0o2000 != 0;
        assert_eq!(["shared", "copy", "shared/file"].map(is_set), [true, true, false]);
    });
}

#[test]
fn only_what_anyone_may_read_of_etc_can_be_opened() {
    if !crate::user::have_root() {
        return;
    }
    let world = World::for_current_user();
    let private = world.host("find /etc -xdev \\( -type f -o -type d \\) ! -perm -o=r").stdout;
    assert_contains(&private, "/etc/shadow\n");
    world.write("paths", format!("/etc/passwd\n{private}"));
    // Each is opened and closed, and nothing is read.
    let script = "touch f; while read -r path; do if (: < \"$path\") 2> /dev/null; then echo \"$path\"; fi; done < paths";
    assert_eq!(world.host(script).stdout, format!("/etc/passwd\n{private}"));
    assert_eq!(world.jail(script).succeeded().stdout, "/etc/passwd\n");
}
