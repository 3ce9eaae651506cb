//! `execgate run` on a real terminal: its own prompt, and the private terminal of `--tty`.

use rustix::process::{Pid, Signal, kill_process};

use crate::process::wait_until;
use crate::tmux::Tmux;
use crate::user::User;
use crate::world::World;

const PROMPT: &str = "Approve? y = once";

#[test]
fn run_shows_the_card_and_takes_y() {
    World::for_each_user(|world| {
        let tmux = Tmux::start(world, "execgate run -c 'touch made'");
        tmux.shows(&["│ touch made", "folder", PROMPT]);
        assert_eq!(world.read("made"), None);
        tmux.type_text("y\r");
        tmux.ends_cleanly(0);
        assert!(world.read("made").is_some());
    });
}

#[test]
fn run_takes_a_denial_with_its_reason() {
    let world = World::new(User::current());
    let tmux = Tmux::start(&world, "execgate run -c 'touch made'");
    tmux.shows(&[PROMPT]);
    tmux.type_text("n not today\r");
    tmux.shows(&["denied: not today"]);
    tmux.ends_cleanly(126);
    assert_eq!(world.read("made"), None);
}

#[test]
fn run_ignores_what_was_typed_before_its_card() {
    // Either would approve if it were kept: the first as it is, the second with the next Enter.
    for early in ["y\r", "y"] {
        let world = World::new(User::current());
        let tmux = Tmux::start(&world, "until [ -e go ]; do sleep 0.02; done; execgate run -c 'touch made'");
        tmux.type_text(early);
        tmux.shows(&["y"]);
        world.write("go", "");
        tmux.shows(&[PROMPT]);
        tmux.type_text("\r");
        wait_until("the question to be put again", || tmux.screen().matches(PROMPT).count() == 2);
        tmux.type_text("n too early\r");
        tmux.shows(&["denied: too early"]);
        assert_eq!(world.read("made"), None);
    }
}

#[test]
fn tty_gives_a_terminal_that_is_not_the_callers() {
    World::for_each_user(|world| {
        // Each devpts numbers its terminals from 0, so only the file system tells two of them apart.
        world.write(
            "identify",
            "for fd in 0 1 2; do test -t $fd && stat -L -c %d:%i /proc/$$/fd/$fd >> $1 || exit; done",
        );
        let tmux =
            Tmux::start(world, "bash identify caller && execgate run --yes --tty -- bash identify jail");
        tmux.ends_cleanly(0);
        let [caller, jail] = ["caller", "jail"].map(|name| world.read(name).unwrap());
        assert_eq!(jail.lines().count(), 3);
        assert!(jail.lines().all(|terminal| !caller.lines().any(|own| own == terminal)), "{caller} {jail}");
    });
}

#[test]
fn tty_follows_a_resize() {
    let world = World::new(User::current());
    world.write(
        "sizes",
        "trap 'echo size $(stty size)' WINCH; echo size $(stty size); while sleep 0.05; do :; done",
    );
    let tmux = Tmux::start(&world, "execgate run --yes --tty -- bash sizes");
    tmux.shows(&["size 24 80"]);
    tmux.resize(100, 30);
    tmux.shows(&["size 30 100"]);
}

#[test]
fn tty_passes_keys_and_ctrl_c_to_the_command() {
    let world = World::new(User::current());
    world.write(
        "listen",
        "trap 'echo caught; exit 7' INT; echo ready; read word; echo got $word; while :; do sleep 0.05; done",
    );
    let tmux = Tmux::start(&world, "execgate run --yes --tty -- bash listen");
    tmux.shows(&["ready"]);
    tmux.type_text("hello\r");
    tmux.shows(&["got hello"]);
    tmux.press("C-c");
    tmux.shows(&["caught"]);
    tmux.ends_cleanly(7);
}

#[test]
fn tty_restores_the_terminal_when_the_client_is_terminated() {
    let world = World::new(User::current());
    world.write("client", "echo $$ > pid; exec execgate run --yes --tty -c 'echo ready; sleep 100'");
    let tmux = Tmux::start(&world, "bash client");
    tmux.shows(&["ready"]);
    let settings = world.host(&format!("stty -a -F {}", tmux.fact("pane_tty"))).stdout;
    assert!(settings.contains("-icanon"), "there is nothing to restore: {settings}");
    let pid = world.read("pid").unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    tmux.ends_cleanly(143);
}
