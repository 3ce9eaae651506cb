//! A result says when the jail is why something failed, and only then.

use serde_json::json;

use crate::requests::{assert_contains, assert_fields, hinted_rules, text};
use crate::world::World;

/// Checks that a script fails with this rule's hint, and that it works with the right that the hint names.
#[track_caller]
fn follow_hint(world: &World, script: &str, rule: &str, right: &str) {
    let report = world.report(&["--yes"], script);
    assert_ne!(report["exit_code"], 0, "{script}");
    assert_eq!(hinted_rules(&report), [rule], "{script}: {report}");
    assert_eq!(text(&report["hints"][0]["right"]), right, "{script}");
    let (option, path) = right.split_once(' ').unwrap();
    world.jail_with(&[option, path.trim_matches('\'')], script).succeeded();
}

#[test]
fn a_path_outside_gets_the_narrowest_right() {
    World::for_each_user(|world| {
        let (data, spaced) = (world.write_outside("data", "x"), world.write_outside("two words", "x"));
        let (outside, home) = (world.outside.display(), world.home.display());
        world.write(world.home.join("notes/today"), "x");
        world.host(&format!("ln -s {data} link"));
        for (script, right) in [
            (format!("cat {data}"), format!("--allow-read {data}")),
            (format!("cat '{spaced}'"), format!("--allow-read '{spaced}'")),
            (format!("python3 -c 'open(\"{data}\")'"), format!("--allow-read {data}")),
            ("cat link".into(), format!("--allow-read {data}")),
            ("cat ~/notes/today".into(), format!("--allow-read {home}/notes/today")),
            ("cat ../notes/today".into(), format!("--allow-read {home}/notes/today")),
            (format!("echo x > {outside}/new"), format!("--allow-write {outside}")),
            (format!("mkdir {outside}/folder"), format!("--allow-write {outside}")),
        ] {
            follow_hint(world, &script, "outside-workspace", &right);
        }
        assert_contains(&world.jail(&format!("cat {data}")).stderr, &format!("--allow-read {data}"));
    });
}

#[test]
fn a_read_only_path_gets_the_right_to_write() {
    World::for_each_user(|world| {
        let data = world.write_outside("data", "");
        world.policy(&format!("profiles.default.read = [{:?}]", world.outside));
        follow_hint(world, &format!("echo x >> {data}"), "read-only", &format!("--allow-write {data}"));
        assert_eq!(world.read(&data).unwrap(), "x\n");
    });
}

#[test]
fn hidden_and_protected_files_get_their_own_rules() {
    World::for_each_user(|world| {
        world.write(".env", "TOKEN=value\n");
        world.write(".envrc", "old\n");
        let right =
            |option: &str, name: &str| format!("--allow-{option} {}/{name}", world.workspace.display());
        follow_hint(world, "grep -q value .env", "hidden-file", &right("read", ".env"));
        follow_hint(world, "echo MORE=1 >> .env", "hidden-file", &right("write", ".env"));
        follow_hint(world, "echo more >> .envrc", "protected-file", &right("write", ".envrc"));
        follow_hint(world, "sed -i s/old/new/ .envrc", "protected-file", &right("write", ".envrc"));
        assert_eq!(world.read(".env").unwrap(), "TOKEN=value\nMORE=1\n");
        assert_eq!(world.read(".envrc").unwrap(), "new\nmore\n");
    });
}

#[test]
fn a_checkout_that_a_protected_file_stops_says_so() {
    World::for_each_user(|world| {
        world.write(".vscode/tasks.json", "main\n");
        world.commit_all();
        world.host("git checkout -qb other; echo other > .vscode/tasks.json; git commit -qam other; git checkout -q main");
        let report = world.report(&["--yes"], "git checkout other");
        assert_eq!(hinted_rules(&report), ["protected-file"], "{report}");
        let (option, path) = text(&report["hints"][0]["right"]).split_once(' ').unwrap();
        world.jail_with(&[option, path], "git checkout -f other").succeeded();
        assert_eq!(world.read(".vscode/tasks.json").unwrap(), "other\n");
    });
}

#[test]
fn what_no_right_lifts_is_named_with_none() {
    World::for_each_user(|world| {
        for (script, rule) in [
            // The message alone, since a test aims at no address outside.
            ("unshare --user true", "system-call"),
            ("touch f; chmod u+s f", "set-id"),
            (": < /etc/shadow", "private-file"),
        ] {
            let report = world.report(&["--yes"], script);
            assert_eq!(hinted_rules(&report), [rule], "{report}");
            assert_eq!(report["hints"][0]["right"], json!(null));
        }
    });
}

#[test]
fn a_write_in_the_read_only_view_is_named() {
    let world = World::for_current_user();
    world.write("f", "old");
    world.commit_all();
    world.host("git config diff.external 'touch planted; exit 1; :'; echo new > f");
    assert_eq!(hinted_rules(&world.unanswered(&[], "git diff")), ["read-only-view"]);
}

#[test]
fn an_ordinary_failure_is_not_blamed_on_the_jail() {
    World::for_each_user(|world| {
        world.write(".env", "TOKEN=value\n");
        world.write(".env.example", "TOKEN=\n");
        for script in [
            "false",
            "cat missing",
            "cd missing/deeper",
            "no-such-program",
            "./missing",
            "ls /usr/bin/no-such-program",
            "cat /etc/no-such-file",
            "touch plain; ./plain",
            "mkdir -p /tmp/made; cat /tmp/made/missing",
            "mkdir -p ~/.cache/tool; cat ~/.cache/tool/missing",
            "python3 -c 'import no_such_module'",
            "python3 -c 'open(\"missing\")'",
            "echo '#include <no/such.h>' | cc -x c -",
            "make",
            "git status",
            ": > /dev/tcp/127.0.0.1/9",
            "grep -q ABSENT .env.example",
            "echo 'cat: /srv/data: No such file or directory'",
        ] {
            let report = world.report(&["--yes"], script);
            assert!(report["status"] == "exited" && hinted_rules(&report).is_empty(), "{script}: {report}");
        }
    });
}

#[test]
fn a_hint_is_the_same_whether_or_not_a_hidden_file_exists() {
    World::for_each_user(|world| {
        let paths =
            [world.home.join(".ssh/id_test"), world.home.join("token"), world.outside.join("deep/secret")];
        let results = || {
            let scripts = paths
                .iter()
                .flat_map(|path| ["cat", "ls", "rmdir"].map(|program| format!("{program} {path:?}")));
            let reports: Vec<_> = scripts.map(|script| world.report(&["--yes"], &script)).collect();
            assert_eq!(hinted_rules(&reports[0]), ["outside-workspace"]);
            reports
                .iter()
                .map(|report| json!([report["hints"], report["stderr"], report["class"]]))
                .collect::<Vec<_>>()
        };
        let absent = results();
        paths.iter().for_each(|path| world.write(path, "canary"));
        assert_eq!(results(), absent);
        world.stop();
        assert_eq!(results(), absent);
    });
}

#[test]
fn a_missing_network_names_the_host_to_ask_for_unless_there_is_an_air_gap() {
    let world = World::for_current_user();
    let hint = || world.report(&["--yes"], "curl -sS https://example.invalid/x")["hints"][0].clone();
    assert_fields(&hint(), json!({"rule": "no-network", "right": "--allow-host example.invalid"}));
    world.policy("airgap = true");
    assert_fields(&hint(), json!({"rule": "air-gap", "right": null}));
}
