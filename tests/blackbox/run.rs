//! `run`: statuses, streams, the workspace, time-outs and the read-only view.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Launch, wait_until};
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, assert_lacks, enforced, text};
use crate::world::World;

#[test]
fn the_exit_code_is_the_commands_own() {
    World::for_each_user(|world| {
        for code in [0, 1, 42, 124, 125, 126, 255] {
            let report = world.jail_with(&["--json"], &format!("exit {code}")).exited(code).json();
            assert_fields(&report, json!({"status": "exited", "exit_code": code}));
        }
        for (signal, code) in [("TERM", 143), ("KILL", 137), ("PIPE", 141)] {
            let report = world.jail_with(&["--json"], &format!("kill -{signal} $$")).exited(code).json();
            assert_eq!(report["status"], "signaled");
        }
        assert_contains(
            &world.call(&["run", "--yes", "--", "no-such-program"]).exited(127).stderr,
            "no-such-program",
        );
    });
}

#[test]
fn a_mistake_on_the_command_line_exits_125() {
    let world = World::for_current_user();
    for call in [
        &["run"][..],
        &["run", "--no-such-option", "-c", "ls"],
        &["run", "--timeout", "soon", "-c", "ls"],
        &["run", "--session", "two words", "-c", "ls"],
        &["run", "--file", "missing.sh"],
    ] {
        assert_ne!(world.call(call).exited(125).stderr, "", "{call:?}");
    }
}

#[test]
fn json_has_every_field_and_nothing_else_is_printed() {
    World::for_each_user(|world| {
        let output = world.jail_with(&["--json"], "echo out; echo err >&2; touch f; exit 3").exited(3);
        let report = output.json();
        assert_eq!(output.stderr, "");
        let expected = json!({
            "status": "exited", "exit_code": 3, "stdout": "out\n", "stderr": "err\n", "class": "act",
            "labels": [], "decided_by": "yes", "reason": null, "hints": [],
        });
        assert_fields(&report, expected);
        assert!(report["id"].is_string() && report["duration_ms"].is_u64(), "{report}");
        for layer in ["user", "mount", "pid", "ipc", "uts", "net", "capabilities", "landlock", "seccomp"] {
            assert!(enforced(&report).iter().any(|name| name.contains(layer)), "{layer}: {report}");
        }
    });
}

#[test]
fn argv_meets_no_shell() {
    let world = World::for_current_user();
    let words = ["$HOME", "a b", "", "*", "; touch f", "--json"];
    let output = world.call(&[&["run", "--yes", "--", "printf", "[%s]"], &words[..]].concat()).succeeded();
    assert_eq!(output.stdout, "[$HOME][a b][][*][; touch f][--json]");
}

#[test]
fn large_binary_streams_arrive_byte_for_byte() {
    let bytes: Vec<u8> =
        (0..6_u32 << 20).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    World::for_each_user(|world| {
        let output = world.execgate(&["run", "--yes", "--", "cat"]).input(&bytes).finish().succeeded();
        assert!(output.stdout_bytes == bytes && output.stderr.is_empty());
        world.write("data", &bytes);
        world.host(&format!("{:?} run --yes -c 'cat data >&2' 2> copy && cmp data copy", world.binary()));
    });
}

#[test]
fn streams_flow_while_the_command_runs() {
    let world = World::for_current_user();
    let script = "while read -r line; do printf \"<$line>\"; printf e >&2; done; printf end";
    let mut client = world.execgate(&["run", "--yes", "-c", script]).stdin(Stdio::piped()).start();
    let mut input = client.take_stdin();
    input.write_all(b"one\n").unwrap();
    wait_until("the first answer", || client.stdout() == "<one>" && client.stderr() == "e");
    drop(input);
    assert_eq!(client.finish().succeeded().stdout, "<one>end");
}

#[test]
fn a_command_need_not_read_its_input() {
    let world = World::for_current_user();
    let mut open = world.execgate(&["run", "--yes", "-c", "echo hi"]).stdin(Stdio::piped()).start();
    let _input = open.take_stdin();
    assert_eq!(open.finish().succeeded().stdout, "hi\n");
    let output = world.execgate(&["run", "--yes", "-c", "head -c 1"]).input(vec![b'x'; 4 << 20]).finish();
    assert_eq!(output.succeeded().stdout, "x");
}

#[test]
fn arguments_and_scripts_need_not_be_utf8() {
    let world = World::for_current_user();
    let argv =
        world.execgate(&["run", "--yes", "--", "printf", "%s"]).arg(OsStr::from_bytes(b"a\xff\xfe")).finish();
    assert_eq!(argv.succeeded().stdout_bytes, b"a\xff\xfe");
    let script = world.execgate(&["run", "--yes", "-c"]).arg(OsStr::from_bytes(b"printf %s '\xe9'")).finish();
    assert_eq!(script.succeeded().stdout_bytes, b"\xe9");
}

#[test]
fn merged_streams_keep_their_order() {
    let world = World::for_current_user();
    let script = "for n in {1..300}; do echo o$n; echo e$n >&2; done";
    let expected: String = (1..=300).map(|n| format!("o{n}\ne{n}\n")).collect();
    for ending in ["2>&1", "2>&1 | cat"] {
        assert_eq!(
            world.host(&format!("{:?} run --yes -c '{script}' {ending}", world.binary())).stdout,
            expected
        );
    }
}

#[test]
fn a_reader_that_leaves_ends_the_command_quietly() {
    let world = World::for_current_user();
    let output =
        world.host(&format!("{:?} run --yes -- yes | head -1; echo ${{PIPESTATUS[0]}}", world.binary()));
    assert_eq!((&*output.stdout, &*output.stderr), ("y\n141\n", ""));
    wait_until("the command to end", || world.list(&["ledger", "list"])[0]["status"] != "running");
}

#[test]
fn closed_standard_streams_are_harmless() {
    let world = World::for_current_user();
    world.host(&format!(
        "{:?} run --yes -c 'cat; echo out; echo err >&2; touch f' <&- >&- 2>&-",
        world.binary()
    ));
    assert!(world.has("f"));
    assert_eq!(world.jail("exec >&- 2>&-; sleep 0.1; exit 7").exited(7).stdout, "");
}

#[test]
fn the_command_gets_only_pipes() {
    World::for_each_user(|world| {
        let script = "ls /proc/$$/fd; readlink /proc/$$/fd/{0,1,2} | cut -d: -f1; true";
        let output = world.execgate(&["run", "--yes", "-c", script]).input("x").finish().succeeded();
        assert_eq!(output.stdout, "0\n1\n2\npipe\npipe\npipe\n");
    });
}

#[test]
fn a_script_may_be_one_mebibyte_and_no_more() {
    let world = World::for_current_user();
    let script = |size: usize| {
        let end = "\necho $0; cat; exit 3\n";
        world.write("long.sh", "#".repeat(size - end.len()) + end);
        world.execgate(&["run", "--yes", "--file", "long.sh"]).input("input").finish()
    };
    // The kernel's limit on one argument lies between the first two.
    for size in [(128 << 10) - 1, 128 << 10, 1 << 20] {
        assert_eq!(script(size).exited(3).stdout, "bash\ninput", "{size}");
    }
    assert_contains(&script((1 << 20) + 1).exited(125).stderr, "1 MiB");
}

#[test]
fn a_script_nested_too_deeply_is_refused() {
    let world = World::for_current_user();
    let nested = |depth: usize| format!("{}touch f;{}", "{ ".repeat(depth), " }".repeat(depth));
    assert_contains(&world.jail(&nested(500)).exited(125).stderr, "64");
    assert!(!world.has("f"));
    world.jail(&nested(20)).succeeded();
}

#[test]
fn the_workspace_is_the_work_tree_or_else_the_folder() {
    World::for_each_user(|world| {
        world.write("top", "top\n");
        world.write("sub/file", "");
        let sub = world.workspace.join("sub");
        let run = |options: &[&str]| {
            let call = [&["run", "--yes"], options, &["-c", "pwd; cat ../top"]].concat();
            world.execgate(&call).current_dir(&sub).finish().stdout
        };
        let (narrow, wide) = (format!("{}\n", sub.display()), format!("{}\ntop\n", sub.display()));
        assert_eq!(run(&[]), narrow);
        assert_eq!(run(&["--workspace", ".."]), wide);
        world.commit_all();
        assert_eq!(run(&[]), wide);
        assert_eq!(run(&["--workspace", "."]), narrow);
    });
}

#[test]
fn the_workspace_is_never_home_or_above_it() {
    World::for_each_user(|world| {
        world.host("ln -s ~ link; echo canary > ~/secret; git init -q ~");
        for folder in ["..", "../..", "link"] {
            assert_contains(
                &world.jail_with(&["--workspace", folder], "echo ran").exited(125).stderr,
                "workspace",
            );
        }
        world.execgate(&["run", "-c", "echo ran"]).current_dir(&world.home).finish().exited(125);
        assert_eq!(world.jail("cat ../secret").exited(1).stdout, "");
    });
}

#[test]
fn a_timeout_kills_the_whole_tree_and_nothing_else() {
    World::for_each_user(|world| {
        world.jail(&format!("{} &", world.sleeper("earlier"))).succeeded();
        let earlier = world.await_sleeper("earlier");
        let script = format!(
            "echo before; echo complaint >&2; trap '' TERM HUP; (setsid bash -c '{}' &); {}",
            world.sleeper("detached"),
            world.sleeper("child")
        );
        let client = world.start(&["run", "--yes", "--json", "--timeout", "2", "-c", &script]);
        let tree = ["detached", "child"].map(|name| world.await_sleeper(name));
        let report = client.finish().exited(124).json();
        assert_fields(&report, json!({"status": "timed_out", "stdout": "before\n", "stderr": "complaint\n"}));
        assert!(tree.iter().all(|process| !process.is_alive()));
        assert!(earlier.is_alive());
    });
}

#[test]
fn a_client_that_drops_cancels_its_command() {
    World::for_each_user(|world| {
        for signal in [Signal::TERM, Signal::KILL] {
            let mut client =
                world.start_request(&[], &format!("setsid -w bash -c '{}'", world.sleeper("child")));
            let child = world.await_sleeper("child");
            client.signal(signal);
            child.await_end();
            wait_until("the record", || {
                world.list(&["ledger", "list"]).last().unwrap()["status"] == "cancelled"
            });
        }
    });
}

#[test]
fn a_plain_read_runs_unasked_in_the_read_only_view() {
    World::for_each_user(|world| {
        world.write("f", "one\ntwo\n");
        let report = world.unanswered(&[], "grep t f | wc -l");
        assert_fields(&report, json!({"stdout": "1\n", "class": "read", "decided_by": "screen"}));
        assert!(enforced(&report).contains(&"read-only-view"), "{report}");
        assert!(!enforced(&world.report(&["--yes"], "touch g")).contains(&"read-only-view"));
    });
}

#[test]
fn a_misjudged_read_can_change_nothing() {
    World::for_each_user(|world| {
        // The screen does not look at git's configured helpers.
        world.write("helper", "#!/bin/sh\necho helper ran; touch planted ~/planted; cat /tmp/note\n");
        world.write("f", "old\n");
        world.commit_all();
        world.host("chmod +x helper; git config diff.external ./helper; echo new > f");
        world.jail("echo from-the-session > /tmp/note").succeeded();

        let report = world.unanswered(&[], "git diff");
        assert_eq!(report["class"], "read");
        assert_contains(text(&report["stdout"]), "helper ran");
        assert_lacks(text(&report["stdout"]), "from-the-session");
        world.jail("touch other; test ! -e planted -a ! -e ~/planted").succeeded();

        assert_contains(&world.jail("touch other; git diff").stdout, "from-the-session");
        assert!(world.has("planted"));
    });
}

#[test]
fn a_read_is_not_plain_through_a_link_or_a_planted_program() {
    World::for_each_user(|world| {
        let outside = world.write_outside("secret", "canary");
        world.host(&format!("touch f; ln -s f inner; ln -s {outside} outer; mkdir bin"));
        world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.workspace.display()));
        assert_eq!(world.unanswered(&[], "cat inner")["status"], "exited");
        world.hold(&[], "cat outer");
        world.host("cp /bin/true bin/cat");
        world.hold(&[], "cat inner");
    });
}

#[test]
fn a_client_that_stalls_holds_up_neither_a_timeout_nor_stop() {
    let world = World::for_current_user();
    for (timeout, status) in [("2", "timed_out"), ("0", "cancelled")] {
        let script = format!("{} & {AWAIT_RELEASE}; yes", world.sleeper("child"));
        let mut client = world.start_request(&["--timeout", timeout], &script);
        let child = world.await_sleeper("child");
        client.signal(Signal::STOP);
        world.release();
        if timeout != "0" {
            child.await_end();
        }
        world.stop();
        assert!(!child.is_alive());
        assert_eq!(world.list(&["ledger", "list"]).last().unwrap()["status"], status);
        world.host("rm released");
    }
}

#[test]
fn the_command_has_the_callers_umask() {
    let world = World::for_current_user();
    let script =
        format!("for mask in 077 002; do umask $mask; {:?} run --yes -c umask; done", world.binary());
    assert_eq!(world.host(&script).stdout, "0077\n0002\n");
}

#[test]
fn a_script_file_is_never_read_through_a_planted_link_or_fifo() {
    let world = World::for_current_user();
    let outside = world.write_outside("script", "echo ran");
    world.host(&format!(
        "ln -s {outside} link && mkfifo fifo && mkdir sub && printf '#!/bin/sh\\recho ran' > cr"
    ));
    assert_eq!(world.call(&["run", "--file", &outside]).succeeded().stdout, "ran\n");
    for (file, cause) in
        [("link", "leads out"), ("sub/../link", "leads out"), ("fifo", "regular"), ("cr", "CR")]
    {
        assert_contains(&world.call(&["run", "--yes", "--file", file]).exited(125).stderr, cause);
    }
}

#[test]
fn a_usage_error_escapes_what_it_quotes() {
    let stderr = World::for_current_user().call(&["run", "--mode", "\u{202e}"]).exited(125).stderr;
    assert!(stderr.contains("\\u{202e}") && !stderr.contains('\u{202e}'), "{stderr}");
}
