//! `execgate python`.

use serde_json::json;

use crate::process::Launch;
use crate::requests::{assert_contains, assert_fields, text};
use crate::world::World;

#[test]
fn code_and_files_behave_as_under_python_itself() {
    let sources = [
        "import sys; print(sys.argv, __name__, sys.stdin.read()); sys.exit(3)",
        "import neighbour; print(neighbour.VALUE)",
        "def fail():\n    raise ValueError('no')\nfail()\n",
        "print(sorted(globals()), globals().get('__file__'))",
        "import pickle\nclass Point: pass\nprint(type(pickle.loads(pickle.dumps(Point()))))",
        "print('unclosed'\n",
    ];
    let world = World::for_current_user();
    world.write("neighbour.py", "VALUE = 'top'");
    world.write("tools/neighbour.py", "VALUE = 'beside the file'");
    for source in sources {
        world.write("tools/main.py", source);
        for args in [&["-c", source, "a b", "c"][..], &["tools/main.py", "a b", "--json", "-c"]] {
            let plain = world.command("python3").args(args).input("input").finish();
            let jailed = world.execgate(&["python", "--yes"]).args(args).input("input").finish();
            assert_eq!(
                (jailed.status, jailed.stdout, jailed.stderr),
                (plain.status, plain.stdout, plain.stderr),
                "{source} with {args:?}"
            );
        }
    }
}

#[test]
fn files_from_other_systems_run() {
    let world = World::for_current_user();
    for (command, source) in [
        (&["python", "--yes"][..], &b"\xef\xbb\xbfif True:\r\n    print('caf\xc3\xa9')\r\n"[..]),
        (&["python", "--yes"], b"# coding: latin-1\nprint('caf\xe9')\n"),
        (&["run", "--yes", "--file"], b"\xef\xbb\xbfif true; then\r\n  echo caf\xc3\xa9\r\nfi\r\n"),
    ] {
        world.write("source", source);
        assert_eq!(world.call(&[command, &["source"]].concat()).succeeded().stdout, "café\n");
    }
}

#[test]
fn the_interpreter_is_the_one_on_the_callers_path() {
    World::for_each_user(|world| {
        world.host("python3 -m venv --without-pip .venv");
        let prefix =
            |world: &World| world.call(&["python", "--yes", "-c", "import sys; print(sys.prefix)"]).stdout;
        let venv = world.workspace.join(".venv").display().to_string();
        assert!(prefix(world).starts_with("/usr"));
        world.set_env("PATH", format!("{venv}/bin:/usr/bin:/bin"));
        assert_eq!(prefix(world).trim(), venv);
        world.set_env("PATH", "/nonexistent");
        assert_contains(&world.call(&["python", "--yes", "-c", "pass"]).exited(125).stderr, "python3");
    });
}

#[test]
fn no_file_is_made_in_the_workspace() {
    World::for_each_user(|world| {
        let code = "import os; print(os.listdir())";
        let long = world.write_outside("long.py", &format!("#{}\n{code}", "x".repeat(1_000_000)));
        for args in [&["-c", code][..], &[&long]] {
            assert_eq!(world.call(&[&["python", "--yes"], args].concat()).succeeded().stdout, "[]\n");
        }
        assert_eq!(world.host("ls -A").stdout, "");
    });
}

#[test]
fn python_asks_and_runs_the_code_that_was_shown() {
    let world = World::for_current_user();
    world.write("main.py", "open('f', 'w').write('shown')");
    let report = world.call(&["python", "--json", "--wait", "0", "main.py"]).exited(126).json();
    assert_fields(&report, json!({"status": "needs_approval", "class": "act", "labels": ["fs-write"]}));
    assert_contains(text(&world.first_card()["command"]), "write('shown')");
    world.write("main.py", "open('f', 'w').write('swapped')");
    world.approve(text(&report["id"]));
    world.attach(text(&report["id"]));
    assert_eq!(world.read("f").unwrap(), "shown");
}

#[test]
fn a_link_in_the_workspace_does_not_make_a_host_file_into_code() {
    let world = World::for_current_user();
    let outside = world.write_outside("secret", "print('canary')");
    world.host(&format!("ln -s {outside} main.py"));
    assert_contains(&world.call(&["python", "--yes", "main.py"]).exited(125).stderr, "link");
    assert_eq!(world.call(&["python", "--yes", &outside]).succeeded().stdout, "canary\n");
}

#[test]
fn an_encoding_that_can_hide_code_asks() {
    let world = World::for_current_user();
    for (heading, class) in [
        ("# coding: utf-7", "danger"),
        ("#!/usr/bin/python3\n# vim: set fileencoding=unicode_escape :", "danger"),
        ("# -*- coding: UTF-8 -*-", "act"),
        ("# Helpers for encoding and decoding", "act"),
    ] {
        let code = format!("{heading}\n#+AAo-print(1)");
        assert_eq!(
            world.call(&["check", "--python", "--json", "-c", &code]).json()["class"],
            class,
            "{heading}"
        );
    }
}
