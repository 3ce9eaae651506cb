//! The drop-in `bash` and `python3`.

use std::process::Command;

use crate::process::Launch;
use crate::requests::{assert_contains, assert_lacks, text};
use crate::world::{SYSTEM_PATH, World};

fn install(world: &World, options: &[&str]) {
    world.call(&[&["shim", world.outside.to_str().unwrap()], options].concat()).succeeded();
}

fn shim(world: &World, program: &str, args: &[&str]) -> Command {
    let mut command = world.command(world.outside.join(program));
    command.args(args).env("PATH", format!("{}:{SYSTEM_PATH}", world.outside.display()));
    command
}

#[test]
fn the_shims_run_what_they_are_given_in_the_jail() {
    World::for_each_user(|world| {
        install(world, &["--mode", "auto"]);
        world.write("../secret", "canary");
        world.write("t.py", "import sys; print(sys.argv[1:], open('/proc/1/comm').read())");
        world.write("t.sh", "echo $0 $1; cat");
        for options in [&["-c"][..], &["-lc"], &["-c", "-l"], &["-euc"]] {
            let script =
                format!("bash -c 'echo in'; cat ../secret {}/shim.json || exit 7", world.outside.display());
            assert_eq!(shim(world, "bash", options).arg(script).finish().exited(7).stdout, "in\n");
        }
        assert_eq!(shim(world, "bash", &["t.sh", "a"]).input("fed").finish().stdout, "t.sh a\nfed");
        assert_eq!(shim(world, "python3", &["t.py", "a"]).finish().stdout, "['a'] execgate-jail\n\n");
        assert_eq!(shim(world, "python3", &["-c", "print(6 * 7)"]).finish().stdout, "42\n");
        assert_eq!(shim(world, "python3", &["-m", "t"]).finish().stdout, "[] execgate-jail\n\n");
        assert_lacks(&shim(world, "python3", &["../secret"]).finish().exited(2).stderr, "canary");
        let peek = format!("python3 -c 'print(1)'; cat {}/shim.json", world.outside.display());
        let path = format!("{}:{SYSTEM_PATH}", world.outside.display());
        assert_eq!(
            world.execgate(&["run", "--yes", "-c", &peek]).env("PATH", path).finish().exited(1).stdout,
            "1\n"
        );
        install(world, &["--budget", "9"]);
        assert_contains(text(&world.list(&["clients", "list"])[0]["wording"]), "in mode auto");
        shim(world, "bash", &["-c", "true"]).finish().succeeded();
        assert_eq!(world.list(&["ledger", "list"]).last().unwrap()["client"], "shim");
    });
}

#[test]
fn a_shim_never_runs_unconfined_or_in_another_workspace() {
    let world = World::for_current_user();
    install(&world, &["--mode", "auto"]);
    let touch = || shim(&world, "bash", &["-c", "touch f"]);
    assert_contains(&touch().current_dir(&world.home).finish().exited(125).stderr, "outside");
    world.policy("nonsense");
    touch().env("EXECGATE_HOME", world.home.join("other")).finish().exited(125);
    world.policy("");
    world.call(&["clients", "revoke", "shim"]).succeeded();
    assert_contains(&touch().finish().exited(125).stderr, "revoked");
    assert!(!world.has("f") && !world.has("../f"));
    install(&world, &["--mode", "auto"]);
    world.stop();
    touch().env_clear().finish().succeeded();
    std::fs::remove_file(world.workspace.join("f")).unwrap();
    std::fs::remove_file(world.outside.join("shim.json")).unwrap();
    touch().finish().exited(125);
    assert!(!world.has("f"));
    assert_contains(&world.call(&["shim", "tools"]).exited(125).stderr, "in the workspace");
}

#[test]
fn a_shim_on_a_terminal_waits_for_the_operator_and_takes_no_answer_there() {
    let world = World::for_current_user();
    install(&world, &[]);
    let line = format!("{}/bash -c 'touch f'", world.outside.display());
    let mut client = world
        .command("script")
        .args(["-qec", &line, "/dev/null"])
        .stdin(std::process::Stdio::piped())
        .start();
    let (id, mut keys) = (world.first_card()["id"].clone(), client.take_stdin());
    crate::process::wait_until("its notice", || client.stdout().contains("waits for the operator"));
    std::io::Write::write_all(&mut keys, b"y\n").unwrap();
    world.call(&["deny", text(&id), "--reason", "not now"]).succeeded();
    let shown = client.finish().exited(126).stdout;
    assert_contains(&shown, "not now");
    assert_lacks(&shown, "Approve?");
    assert!(!world.has("f"));
}
