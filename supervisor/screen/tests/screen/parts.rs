//! What a verdict holds besides its class: parts, families, needs and script files.

use execgate_protocol::Class;
use execgate_screen::{Script, Source, Verdict, screen};

use crate::{has_label, python, shell, try_screen};

/// The family of each part that is not a read.
fn families(text: &str) -> Vec<Option<String>> {
    shell(text).parts.into_iter().filter(|part| part.class > Class::Read).map(|part| part.family).collect()
}

#[test]
fn a_family_is_the_program_and_its_subcommand() {
    for (text, family) in [
        ("cargo test --all", "cargo test"),
        ("npm run build -- -w", "npm run build"),
        ("git commit -m \"$m\"", "git commit"),
        ("git -C src add .", "git add"),
        ("make -j4 all", "make"),
        ("/usr/bin/mkdir -p a", "mkdir"),
        ("sed -i.bak s/a/b/ a.txt", "sed"),
        ("timeout 60 cargo test", "cargo test"),
        ("cd src && RUST_BACKTRACE=1 cargo test 2>&1 | tail -n 5", "cargo test"),
        ("set -e; n=a; bash -c 'pytest -q'", "pytest"),
    ] {
        assert_eq!(families(text), [Some(family.into())], "{text}");
    }
}

#[test]
fn whatever_can_run_something_else_has_no_family() {
    for text in [
        "python3 x.py",
        "bash x.sh",
        "./x",
        "/tmp/cargo test",
        "git -c a=b commit",
        "rm -rf x",
        "cargo $x",
        "npm run $x",
        "cargo +nightly test",
        "cargo test --config a=b",
        "LD_PRELOAD=x cargo test",
        "env A=1 cargo test",
        "make CC=x",
        "R -e 1",
        "bun x.ts",
        "yarn node x",
        "pnpm tsx x",
        "mise exec -- x",
        "perf stat x",
        "bwrap x",
        "dotenv x",
        "PATH=.; cargo test",
        "export A=1; cargo test",
        "cargo() { :; }; cargo test",
        "alias cargo=x; cargo test",
        ". ./x; cargo test",
        "$x test",
        "sed 1e a.txt",
        "awk 1",
        "'cargo test'",
    ] {
        assert!(families(text).iter().all(Option::is_none), "{text}");
    }
    for text in
        ["npx jest", "uv run pytest", "xargs touch", "find . -exec touch {} +", "sudo make", "rg --pre x y"]
    {
        assert_eq!(families(text)[0], None, "{text}");
    }
}

#[test]
fn parts_come_in_source_order_with_their_own_text() {
    let verdict = shell("echo é; cargo test \"$(pwd)\" > 'ü.log'");
    let texts: Vec<_> = verdict.parts.iter().map(|part| part.text.as_str()).collect();
    assert_eq!(texts, ["echo é", "cargo test \"$(pwd)\" > 'ü.log'", "> 'ü.log'", "pwd"]);
    assert_eq!(verdict.parts[1].words, [Some("cargo".into()), Some("test".into()), None]);
    assert_eq!((verdict.parts[2].class, &verdict.parts[2].family), (Class::Act, &None));
}

#[test]
fn a_name_known_only_at_run_time_is_a_note() {
    let verdict = shell("\"$TOOL\" a.txt");
    assert_eq!(verdict.parts[0].words, [None, Some("a.txt".into())]);
    assert_eq!((verdict.class(), verdict.labels()), (Class::Act, vec!["not-understood".into()]));
}

#[test]
fn needs_name_every_program_and_path_of_the_reads() {
    let needs =
        shell("cd src && timeout 5 /bin/cat ../a.txt '[x]'* < in 2>/dev/null | wc -l; echo a; touch b").needs;
    assert_eq!(needs.programs, ["/bin/cat", "timeout", "wc"]);
    let paths: Vec<_> =
        needs.paths.iter().map(|need| (&need.path["/home/me/project".len()..], need.is_pattern)).collect();
    assert_eq!(
        paths,
        [("/src", false), ("/src/in", false), ("/src/../a.txt", false), ("/src/\\[x\\]*", true)]
    );
}

#[test]
fn a_cd_that_may_fail_needs_both_folders() {
    let paths: Vec<_> = shell("cd src; cat a").needs.paths.into_iter().map(|need| need.path).collect();
    assert_eq!(paths, ["/home/me/project/src", "/home/me/project/a", "/home/me/project/src/a"]);
}

#[test]
fn nothing_is_a_read_of_a_folder_outside_the_workspace() {
    let source = Source::Shell("ls".into());
    let script = Script { source, workspace: "/w".into(), cwd: "/w2".into(), home: "/h".into() };
    assert_eq!(screen(&script).unwrap().class(), Class::Act);
}

#[test]
fn script_files_are_named() {
    for text in [
        "bash -e x",
        "./x a",
        "source x",
        ". ./x",
        "python3 -u x a",
        "node x",
        "sh < x",
        "cat x | sh",
        "awk -f x a",
        "make -f x",
        "make --file=x",
        "sed -f x",
        "timeout 5 sudo perl x",
        "sh -c 'sh x'",
        "f=x; bash $f",
        "uv run python x",
    ] {
        assert_eq!(shell(text).script_files, ["/home/me/project/x"], "{text}");
    }
    assert_eq!(shell("cd src && sh x").script_files, ["/home/me/project/src/x"]);
    assert_eq!(python("import subprocess; subprocess.run(['sh', 'x'])").script_files, ["/home/me/project/x"]);
    for text in ["cat x", "python3 -m x", "sh -c ls x", "/bin/ls"] {
        assert!(shell(text).script_files.is_empty(), "{text}");
    }
}

#[test]
fn argv_has_no_shell() {
    let argv =
        |words: &[&str]| try_screen(Source::Argv(words.iter().map(|&word| word.into()).collect())).unwrap();
    let verdict = argv(&["echo", "$(reboot)", ">", "x"]);
    assert_eq!((verdict.class(), verdict.needs.programs), (Class::Read, vec!["echo".into()]));
    assert_eq!(argv(&["/usr/bin/true"]).needs.programs, ["/usr/bin/true"]);
    assert!(has_label(&argv(&["sh", "-c", "rm -rf x"]), "recursive-delete"));
}

#[test]
fn python_notes_leave_the_class_at_act() {
    let verdict = python("import os, socket\nopen('a', 'w')\nos.system('ls')\nsocket.socket()\neval(x)");
    assert_eq!(verdict.labels(), ["fs-write", "shell-spawn", "raw-socket", "dynamic-eval"]);
    assert_eq!(verdict.class(), Class::Act);
}

#[test]
fn findings_are_distinct_bounded_and_strictest_first() {
    let many: String = (0..100).map(|n| format!("rm -r {n}; rm -r {n}\n")).collect();
    let verdict = shell(&format!("$x; {many} reboot"));
    assert_eq!(verdict.labels(), ["power-control", "recursive-delete", "not-understood"]);
    let findings = verdict.findings();
    assert_eq!(findings.len(), 32);
    assert_eq!([&findings[0].part, &findings[1].part, &findings[2].part], ["reboot", "rm -r 0", "rm -r 1"]);
    assert_eq!(findings[31].label, "not-understood");
}

#[test]
fn a_crash_of_the_worker_asks() {
    let verdict = Verdict::unparsed("the worker timed out");
    assert_eq!((verdict.class(), verdict.labels()), (Class::Danger, vec!["unparsed".into()]));
    assert!(verdict.findings()[0].reason.contains("timed out"));
}
