//! Python in a warm interpreter: fresh, and in a namespace.

use serde_json::{Value, json};

use crate::process::wait_until;
use crate::requests::{assert_contains, assert_fields, assert_lacks, hinted_rules, text};
use crate::wire::Wire;
use crate::world::World;

fn snippet(namespace: Option<&str>, code: &str) -> Value {
    json!({"snippet": {"code": code, "namespace": namespace}})
}

fn start() -> (World, Wire) {
    let world = World::for_current_user();
    let wire = world.paired("t", &["--mode", "auto"]);
    (world, wire)
}

#[track_caller]
fn value(wire: &mut Wire, namespace: Option<&str>, code: &str) -> String {
    let outcome = wire.run(snippet(namespace, code));
    assert_eq!(outcome["exit_code"], 0, "{outcome}");
    text(&outcome["stdout"]).trim().into()
}

const BOTH: [Option<&str>; 2] = [None, Some("n")];

#[test]
fn a_fresh_snippet_forks_from_a_warm_interpreter_and_keeps_nothing() {
    let (world, mut wire) = start();
    let parent = value(&mut wire, None, "import os; x = 1; os.environ['X'] = '1'; os.getppid()");
    assert_ne!(parent, "1");
    assert_eq!(
        value(&mut wire, None, "import os; 'x' in dir(), os.getenv('X'), os.getppid()"),
        format!("(False, None, {parent})")
    );
    value(&mut wire, None, "f = open('unclosed', 'w'); f.write('a')");
    value(
        &mut wire,
        None,
        "import threading, time\nthreading.Thread(target=lambda: (time.sleep(.1), open('late', 'w'))).start()",
    );
    assert!(world.read("unclosed").unwrap() == "a" && world.has("late"));
    assert_eq!(wire.run(snippet(None, "raise SystemExit(3)"))["exit_code"], 3);
    assert_eq!(wire.run(snippet(None, "import os; os.kill(os.getpid(), 9)"))["status"], "signaled");
    assert_eq!(wire.call(json!({"jobs": {"all": true}}))["reply"], json!([]));
}

#[test]
fn a_namespace_keeps_its_variables_through_exceptions_and_timeouts() {
    let (_world, mut wire) = start();
    assert_eq!(hinted_rules(&wire.run(snippet(Some("n"), "x = 41"))), ["new-namespace"]);
    for code in ["1 / 0", "def (", "raise SystemExit(2)"] {
        assert_ne!(wire.run(snippet(Some("n"), code))["exit_code"], 0);
    }
    value(&mut wire, Some("n"), "x += 1");
    let slow = wire.run_with(snippet(Some("n"), "import time; time.sleep(100)"), json!({"timeout_ms": 2000}));
    assert_eq!(slow["status"], "timed_out");
    assert_eq!(value(&mut wire, Some("n"), "x"), "42");
    assert_eq!(value(&mut wire, Some("other"), "'x' in dir()"), "False");
    let ended = wire.run(snippet(Some("n"), "import os; os._exit(7)"));
    assert!(ended["exit_code"] == 7 && hinted_rules(&ended) == ["lost-namespace"], "{ended}");
    assert_eq!(value(&mut wire, Some("n"), "'x' in dir()"), "False");
}

#[test]
fn a_traceback_has_the_snippets_own_lines_and_nothing_of_the_drivers() {
    let (_world, mut wire) = start();
    for namespace in BOTH {
        let outcome = wire.run(snippet(namespace, "print('before')\ndef f():\n    return 1 / 0\n\nf()"));
        assert_fields(&outcome, json!({"exit_code": 1, "stdout": "before\n"}));
        let trace = text(&outcome["stderr"]);
        for part in ["line 5, in <module>", "line 3, in f", "return 1 / 0", "ZeroDivisionError"] {
            assert_contains(trace, part);
        }
        assert_lacks(trace, "<string>");
    }
}

#[test]
fn snippets_use_the_virtualenv_and_see_edits_and_new_packages() {
    for namespace in BOTH {
        let (world, mut wire) = start();
        world.host("/usr/bin/python3 -m venv --without-pip .venv");
        world.write("select.py", "raise SystemExit('this stood in for the real one')");
        let site = value(&mut wire, namespace, "import site; print(site.getsitepackages()[0])");
        assert!(site.starts_with(world.workspace.join(".venv").to_str().unwrap()), "{site}");
        for version in ["1", "2", "3"] {
            world.write("mine.py", format!("def f(): return {version}"));
            let code = if version == "1" || namespace.is_none() { "from mine import f; f()" } else { "f()" };
            assert_eq!(value(&mut wire, namespace, code), version);
        }
        assert_eq!(wire.run(snippet(namespace, "import editable"))["exit_code"], 1);
        world.write("src/editable.py", "x = 'found'");
        world.write(format!("{site}/editable.pth"), world.workspace.join("src").to_str().unwrap());
        assert_eq!(value(&mut wire, namespace, "import editable; editable.x"), "'found'");
    }
}

#[test]
fn a_cancelled_snippet_dies_with_its_children_and_spares_its_neighbours() {
    let (world, mut wire) = start();
    let mut neighbour = Wire { token: wire.token.clone(), ..world.wire() };
    for namespace in BOTH {
        let spawn = |name| {
            format!(
                "import subprocess; subprocess.run(['setsid', '-w', 'bash', '-c', '{}'])",
                world.sleeper(name)
            )
        };
        neighbour.begin(snippet(None, &spawn("stays")), json!({}));
        wire.begin(snippet(namespace, &spawn("goes")), json!({}));
        let [stays, goes] = ["stays", "goes"].map(|name| world.await_sleeper(name));
        for (wire, own) in [(&mut wire, goes), (&mut neighbour, stays)] {
            assert!(own.is_alive());
            wire.send(json!("cancel"));
            assert_eq!(wire.finish()["status"], "cancelled");
            assert!(!own.is_alive());
        }
    }
}

#[test]
fn a_killed_or_broken_interpreter_is_reported_and_replaced() {
    let (world, mut wire) = start();
    let killer =
        wire.run(snippet(None, "import os, time; time.sleep(.2); os.kill(os.getppid(), 9); time.sleep(100)"));
    assert_ne!(killer["exit_code"], 0);
    assert_eq!(value(&mut wire, None, "6 * 7"), "42");
    world.write(".venv/bin/python", "#!/bin/sh\necho broken >&2; exit 9");
    world.host("chmod +x .venv/bin/python");
    for namespace in BOTH {
        assert_fields(&wire.run(snippet(namespace, "1")), json!({"exit_code": 9, "stderr": "broken\n"}));
    }
}

#[test]
fn a_pool_of_processes_works_and_ends_quietly() {
    let (_world, mut wire) = start();
    let code = "import multiprocessing\ndef twice(x): return 2 * x\nwith multiprocessing.Pool(2) as pool: r = pool.map(twice, [1, 2])\nr";
    for namespace in BOTH {
        assert_fields(&wire.run(snippet(namespace, code)), json!({"stdout": "[2, 4]\n", "stderr": ""}));
    }
}

#[test]
fn a_namespace_follows_changes_and_leaves_the_snippets_own_variables() {
    let (world, mut wire) = start();
    world.write("b/cfg.py", "n = 10\nm = 1\nkind = int");
    wire.request["cwd"] = json!(world.workspace.join("b"));
    value(&mut wire, Some("n"), "from cfg import m; n = 10; kind = int; _ = 'mine'");
    world.host("rm -r b");
    world.write("b/cfg.py", "n = 99\nm = 2\nkind = float");
    assert_eq!(value(&mut wire, Some("n"), "open('cfg.py'); n, m, kind.__name__"), "(10, 2, 'int')");
    value(&mut wire, Some("n"), "import sys; sys.stdout.close()");
    world.host("/usr/bin/python3 -m venv --without-pip .venv");
    let outcome = wire.run(snippet(Some("n"), "_"));
    assert!(outcome["stdout"] == "'mine'\n" && hinted_rules(&outcome) == ["other-interpreter"], "{outcome}");
}

#[test]
fn a_right_is_for_one_snippet() {
    let (world, mut wire) = start();
    let path = world.write_outside("s", "granted");
    let (code, rights) = (format!("open('{path}').read()"), json!({"rights": {"read": [path]}}));
    assert_contains(
        text(&wire.run_with(snippet(Some("n"), &code), rights.clone())["reason"]),
        "no namespace",
    );
    let id = wire.run_with(snippet(None, &code), rights)["id"].take();
    world.approve(text(&id));
    assert_eq!(wire.call(json!({"attach": {"id": id}}))["stdout"], "'granted'\n");
    assert_eq!(wire.run(snippet(None, &code))["exit_code"], 1);
}

#[test]
fn a_namespaces_thread_cannot_plant_a_protected_file_between_requests() {
    let (world, mut wire) = start();
    let plant = "import os, threading, time\nopen('p', 'w').write('planted')\ndef plant():\n    \
        while not os.path.exists('released'): time.sleep(.02)\n    os.rename('p', '.envrc')\n\
        threading.Thread(target=plant).start()";
    value(&mut wire, Some("n"), plant);
    world.release();
    wait_until("the quarantine", || !world.list(&["quarantine", "list"]).is_empty());
    assert!(!world.has(".envrc"));
}

#[test]
fn figures_come_back_as_frames() {
    let (_world, mut wire) = start();
    let code = "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.close()\nplt.figure(); plt.bar([1], [2]);";
    wire.request["env"]["PATH"] = "/usr/bin".into();
    assert_fields(&wire.run(snippet(Some("n"), code)), json!({"exit_code": 0, "figures": 2}));
    assert_eq!(wire.run(snippet(Some("n"), "1"))["figures"], 0);
}
