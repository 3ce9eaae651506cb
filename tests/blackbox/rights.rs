//! `--allow-read` and `--allow-write`.

use serde_json::json;

use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, assert_lacks};
use crate::world::World;

#[test]
fn a_right_to_read_covers_one_path_for_one_request() {
    World::for_each_user(|world| {
        let [data, other] = ["data", "other"].map(|name| world.write_outside(name, name));
        let script = format!("cat {data} {other}; echo changed > {data}; chmod 0 {data}; true");
        assert_eq!(world.jail(&script).stdout, "");
        let before = std::fs::metadata(&data).unwrap().permissions();
        assert_eq!(world.jail_with(&["--allow-read", &data], &script).succeeded().stdout, "data");
        assert_eq!(world.read(&data).unwrap(), "data");
        assert_eq!(std::fs::metadata(&data).unwrap().permissions(), before);
        assert_lacks(&world.jail(&script).stdout, "data");
    });
}

#[test]
fn a_right_to_write_covers_one_path_for_one_request() {
    World::for_each_user(|world| {
        for folder in [world.outside.join("out"), world.home.join("out")] {
            world.write(folder.join("old"), "old\n");
            let folder = folder.to_str().unwrap();
            let script = format!("cd {folder} && cat old >> new; echo > ../beside; true");
            world.jail_with(&["--allow-write", folder], &script).succeeded();
            world.jail(&script).succeeded();
            assert_eq!(world.read(format!("{folder}/new")).unwrap(), "old\n");
            assert_eq!(world.read(format!("{folder}/../beside")), None);
        }
    });
}

#[test]
fn a_right_asks_in_every_mode_and_its_card_shows_where_it_leads() {
    let world = World::for_current_user();
    let data = world.write_outside("data", "data");
    world.host(&format!("ln -s {data} innocent"));
    let id = world.hold(&["--mode", "auto", "--allow-write", "innocent"], "ls");
    assert_fields(&world.first_card()["rights"], json!({"read": [], "write": [data]}));
    assert_contains(&world.call(&["pending"]).stdout, &format!("write {data}"));
    assert_eq!(world.recorded(&id)["rights"]["write"], json!([data]));
}

#[test]
fn a_right_that_the_policy_gives_is_not_asked_for() {
    let world = World::for_current_user();
    let data = world.write_outside("data", "data");
    world.policy(&format!("mode = 'auto'\nprofiles.default.read = [{:?}]", world.outside));
    let script = format!("cat {data}");
    assert_fields(&world.unanswered(&["--allow-read", &data], &script), json!({"stdout": "data"}));
    world.hold(&["--allow-write", &data], &script);
}

#[test]
fn a_path_swapped_for_a_link_after_approval_gives_nothing() {
    World::for_each_user(|world| {
        let [shown, secret] = [("shown/f", "shown"), ("secret/f", "canary")]
            .map(|(name, text)| world.write_outside(name, text));
        let id = world.hold(&["--allow-read", &shown], &format!("cat {shown} {secret}"));
        world.approve(&id);
        world.host(&format!("cd {:?}; rm -r shown; ln -s secret shown", world.outside));
        assert_lacks(&world.attach(&id).to_string(), "canary");
    });
}

/// Prints a word for each of execgate's own files that the shell can reach.
fn probe_own_files(world: &World) -> String {
    format!(
        "cd {:?} || exit 0; grep -qs policy-canary config.toml && echo policy; test -s ledger.db -a -r ledger.db && echo ledger; \
         test -S run/operator.sock && echo socket; test -w config.toml && echo writable; true",
        world.execgate_home
    )
}

#[test]
fn no_right_opens_execgates_own_files() {
    World::for_each_user(|world| {
        world.policy("# policy-canary");
        world.jail("true").succeeded();
        let probe = probe_own_files(world);
        assert_eq!(world.host(&probe).stdout, "policy\nledger\nsocket\nwritable\n");
        world.host("ln -s $EXECGATE_HOME link");
        let own = |name: &str| world.execgate_home.join(name).display().to_string();
        for path in [own(""), own("config.toml"), own("ledger.db"), own("run"), own(".."), "link".into()] {
            for right in ["--allow-read", "--allow-write"] {
                let report = world.report(&["--yes", right, &path], &probe);
                assert!(report["status"] == "failed" || report["exit_code"] == 0, "{report}");
                assert_eq!(report["stdout"], "", "{right} {path}");
            }
        }
        world.policy(&format!("# policy-canary\nprofiles.default.write = [{:?}]", own("..")));
        assert_eq!(world.jail(&probe).stdout, "");
    });
}

#[test]
fn execgates_own_files_are_closed_inside_the_workspace_too() {
    World::for_each_user(|world| {
        world.execgate_home = world.workspace.join("tools/gate");
        world.set_env("EXECGATE_HOME", world.execgate_home.clone());
        world.policy("# policy-canary");
        let probe = probe_own_files(world);
        assert_eq!(world.jail(&probe).succeeded().stdout, "");
        assert_eq!(world.host(&probe).stdout, "policy\nledger\nsocket\nwritable\n");
        assert_lacks(&world.call(&["run", "-c", "grep -r canary ."]).stdout, "policy-canary");
        for path in [".", "tools", "tools/gate"] {
            assert_eq!(world.jail_with(&["--allow-write", path], &probe).stdout, "", "{path}");
        }
        world.jail("mv tools/gate tools/old; mv tools old; rm -rf tools; mkdir -p tools/gate; echo \"mode = 'auto'\" > tools/gate/config.toml");
        assert_eq!(world.read("tools/gate/config.toml").unwrap(), "# policy-canary");
        world.hold(&[], "touch f");
    });
}

#[test]
fn a_leftover_job_cannot_borrow_a_later_requests_right() {
    World::for_each_user(|world| {
        let secret = world.write_outside("secret", "canary");
        let script = format!("{AWAIT_RELEASE}; cat {secret} /proc/*/root{secret} > seen; mv seen result");
        world.start_job(&[], &script);
        let holder = world.start_request(
            &["--allow-read", &secret],
            &format!("until [ -e result ]; do sleep 0.02; done; cat {secret}"),
        );
        world.release();
        assert_eq!(holder.finish().succeeded().json()["stdout"], "canary");
        assert_eq!(world.read("result").unwrap(), "");
    });
}

#[test]
fn a_right_leaves_no_placeholder() {
    World::for_each_user(|world| {
        world.write(world.home.join("notes/today"), "note");
        let list = "find ~ ~/../outside | sort";
        let before = world.host(list).stdout;
        for path in
            [world.outside.join("absent"), world.home.join("absent/deeper"), world.home.join("notes/today")]
        {
            for right in ["--allow-read", "--allow-write"] {
                world.jail_with(&[right, path.to_str().unwrap()], "true");
            }
        }
        assert_eq!(world.host(list).stdout, before);
        assert_eq!(world.jail("ls -A ~ | grep -e notes -e absent").stdout, "");
    });
}

#[test]
fn a_right_lifts_one_cover_in_the_workspace() {
    World::for_each_user(|world| {
        world.write(".env", "A=first-canary\n");
        world.write("sub/.env", "A=second-canary\n");
        let shown = world.jail_with(&["--allow-read", ".env"], "cat .env sub/.env; echo B=1 >> .env").stdout;
        assert_contains(&shown, "first-canary");
        assert_lacks(&shown, "second-canary");
        assert_eq!(world.read(".env").unwrap(), "A=first-canary\n");
        assert_lacks(&world.jail("cat .env").succeeded().stdout, "canary");
    });
}
