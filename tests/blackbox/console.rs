//! `execgate console`, in a real terminal.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::process::{Running, wait_for, wait_until};
use crate::tmux::Tmux;
use crate::user::User;
use crate::world::World;

/// What the card shows once it takes an answer.
const READY: &str = "Approve?";
const EMPTY: &str = "Nothing is waiting";

fn listed(world: &World, args: &[&str]) -> Vec<Value> {
    world.call(&[args, &["--json"]].concat()).succeeded().json().as_array().unwrap().clone()
}

/// Makes a request, and returns its client and its id once its card is up.
fn request(world: &World, script: &str) -> (Running, String) {
    let client = world.start(&["run", "--json", "-c", script]);
    let card = wait_for("the card", || {
        listed(world, &["pending"]).into_iter().find(|card| card["command"] == script)
    });
    (client, card["id"].as_str().unwrap().to_owned())
}

fn console(world: &World) -> Tmux<'_> {
    let tmux = Tmux::start(world, "execgate console");
    tmux.shows(&["Queue"]);
    tmux
}

#[test]
fn y_approves_a_card_that_arrives_and_q_restores_the_terminal() {
    World::for_each_user(|world| {
        let tmux = console(world);
        let (client, id) = request(world, "touch made");
        tmux.shows(&["│ touch made", READY]);
        assert_eq!(world.read("made"), None);
        tmux.press("y");
        assert_eq!(client.finish().succeeded().json()["decided_by"], "operator");
        assert!(world.read("made").is_some());
        tmux.shows(&[&format!("Approved {id}."), EMPTY, "exit 0"]);
        tmux.press("q");
        tmux.ends_cleanly(0);
    });
}

#[test]
fn the_reason_for_a_denial_reaches_the_client() {
    let world = World::new(User::current());
    let (client, id) = request(&world, "touch made");
    let tmux = console(&world);
    tmux.shows(&[READY]);
    tmux.press("n");
    tmux.shows(&[&format!("Deny {id}")]);
    tmux.type_text("ask me another day");
    tmux.press("Enter");
    let outcome = client.finish().exited(126).json();
    assert_eq!([&outcome["status"], &outcome["reason"]], ["denied", "ask me another day"]);
    assert_eq!(world.read("made"), None);
}

#[test]
fn always_saves_a_grant_only_once_its_wording_is_confirmed() {
    let world = World::new(User::current());
    let (client, _) = request(&world, "touch one");
    let tmux = console(&world);
    tmux.shows(&[READY]);
    tmux.press("f");
    tmux.shows(&["Allow `touch` with any harmless arguments", "[this session]"]);
    tmux.press("Right");
    tmux.shows(&["[1 hour]", "Save?"]);
    assert!(listed(&world, &["grants", "list"]).is_empty());
    tmux.press("Enter");
    client.finish().succeeded();
    let grant = &listed(&world, &["grants", "list"])[0];
    assert!(grant["kind"] == "family" && grant["expires_ms"].is_u64(), "{grant}");
    let again = world.call(&["run", "--json", "--wait", "0", "-c", "touch two"]);
    assert_eq!(again.succeeded().json()["decided_by"], "grant");
}

#[test]
fn keys_typed_ahead_or_pasted_answer_nothing() {
    let world = World::new(User::current());
    let (client, _) = request(&world, "touch made");
    let tmux = Tmux::start(&world, "until [ -e go ]; do sleep 0.02; done; execgate console");
    tmux.press("y");
    tmux.shows(&["y"]);
    world.write("go", "");
    tmux.shows(&[READY]);
    tmux.paste("y");
    tmux.shows(&["Pasted text is ignored", READY]);
    tmux.type_text("yes\r");
    tmux.press("Tab");
    tmux.shows(&["x kill"]);
    assert_eq!(listed(&world, &["pending"]).len(), 1);

    // The control: the same key, at the right time.
    tmux.press("BTab");
    tmux.shows(&[READY]);
    tmux.press("y");
    client.finish().succeeded();
}

#[test]
fn a_repeating_key_answers_one_card_only() {
    let world = World::new(User::current());
    let [(first, _), (second, id)] = ["touch one", "touch two"].map(|script| request(&world, script));
    let tmux = console(&world);
    tmux.shows(&["│ touch one", READY]);
    wait_until("the repeats to meet the second card", || {
        tmux.press("y");
        let screen = tmux.screen();
        screen.contains(&format!("Request {id}")) && screen.contains("too soon")
    });
    first.finish().succeeded();
    tmux.shows(&["│ touch two", READY]);
    assert_eq!(world.read("two"), None);
    tmux.press("a");
    second.finish().succeeded();
}

#[test]
fn a_reason_whose_request_was_answered_elsewhere_reaches_no_other() {
    let world = World::new(User::current());
    let [(_first, id), (second, _)] = ["touch one", "touch two"].map(|script| request(&world, script));
    let tmux = console(&world);
    tmux.shows(&[READY]);
    tmux.press("d");
    tmux.shows(&[&format!("Deny {id}")]);
    world.call(&["deny", &id]).succeeded();
    tmux.shows(&["no longer waiting", "│ touch two"]);
    tmux.press("y");
    tmux.press("Enter");
    tmux.shows(&["│ touch two", READY]);
    assert_eq!(world.read("two"), None);
    tmux.press("y");
    second.finish().succeeded();
}

#[test]
fn a_long_card_is_approved_only_after_its_end_was_on_screen() {
    let world = World::new(User::current());
    let (client, _) = request(&world, &format!("{}touch last", "true\n".repeat(200)));
    let tmux = console(&world);
    tmux.shows(&["more lines below"]);
    wait_until("the console to ask for a scroll", || {
        // Nothing on screen marks the end of the pause for a card that cannot be approved yet.
        std::thread::sleep(std::time::Duration::from_millis(800));
        tmux.press("y");
        tmux.shows(&[", then "]).contains("Scroll to the end")
    });
    tmux.press("End");
    tmux.shows(&["│ touch last", READY]);
    assert_eq!(world.read("last"), None);
    tmux.press("y");
    client.finish().succeeded();
}

#[test]
fn hostile_characters_are_shown_escaped_in_the_queue_the_card_and_the_history() {
    let world = World::new(User::current());
    let (_client, id) = request(&world, "touch 'a\x1b]2;owned\x07\r\u{202e}b\u{200b}'");
    let escaped = r"touch 'a\x1b]2;owned\x07\r\u{202e}b\u{200b}'";
    let tmux = console(&world);
    tmux.shows(&[&format!("act  {escaped}"), &format!("│ {escaped}")]);
    world.call(&["deny", &id]).succeeded();
    tmux.shows(&[&format!("denied  {escaped}")]);
    assert_ne!(tmux.fact("pane_title"), "owned");
}

#[test]
fn a_job_is_killed_only_on_confirmation_and_joins_the_history() {
    let world = World::new(User::current());
    world.jail("exit 3").exited(3);
    world.call(&["run", "--yes", "--background", "-c", "sleep 100"]).succeeded();
    let tmux = console(&world);
    tmux.shows(&["running  sleep 100", "exit 3  exit 3"]);
    tmux.press("Tab");
    for answer in ["n", "y"] {
        tmux.shows(&["x kill"]);
        tmux.press("x");
        tmux.shows(&["Kill job"]);
        assert_eq!(listed(&world, &["jobs", "list"]).len(), 1);
        tmux.press(answer);
    }
    tmux.shows(&["Killed job", "No job is running", "cancelled  sleep 100"]);
    assert!(listed(&world, &["jobs", "list"]).is_empty());
}

#[test]
fn it_leaves_a_stopped_supervisor_stopped_and_joins_the_next() {
    let world = World::new(User::current());
    let tmux = console(&world);
    world.call(&["stop"]).succeeded();
    tmux.shows(&["Disconnected"]);
    tmux.resize(20, 3);
    tmux.shows(&["execgate needs"]);
    tmux.resize(160, 45);
    tmux.shows(&["Disconnected"]);
    assert!(!world.execgate_home.join("run/operator.sock").exists());
    let (client, _) = request(&world, "touch made");
    assert!(!tmux.shows(&["│ touch made", READY]).contains("Disconnected"));
    tmux.press("y");
    client.finish().succeeded();
}

#[test]
fn sigterm_restores_the_terminal() {
    let world = World::new(User::current());
    let tmux = Tmux::start(&world, "bash -c 'echo $$ > pid; exec execgate console'");
    tmux.shows(&[EMPTY]);
    assert_eq!(tmux.fact("alternate_on"), "1");
    let pid = world.read("pid").unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    tmux.ends_cleanly(143);
}

#[test]
fn no_color_turns_the_colours_off() {
    for (value, has_colour) in [("", true), ("1", false)] {
        let mut world = World::new(User::current());
        world.set_env("NO_COLOR", value);
        let tmux = console(&world);
        let screen = tmux.styled_screen();
        assert_eq!(screen.contains("\x1b[38;") || screen.contains("\x1b[36m"), has_colour, "{screen:?}");
    }
}

#[test]
fn without_a_terminal_it_names_the_alternative() {
    let output = World::new(User::current()).call(&["console"]).exited(125);
    assert!(
        output.stderr.contains("needs a terminal") && output.stderr.contains("execgate pending"),
        "{output:?}"
    );
    assert_eq!(output.stdout, "");
}
