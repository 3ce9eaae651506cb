//! Held changes and previews in `execgate console`.

use crate::requests::assert_lacks;
use crate::tmux::Tmux;
use crate::world::World;

fn changes(world: &World) -> Tmux<'_> {
    let tmux = Tmux::start(world, "execgate console");
    tmux.shows(&["Changes"]);
    tmux.press("BTab");
    tmux
}

/// Answers the question once it takes an answer.
#[track_caller]
fn answer(tmux: &Tmux, question: &str, key: &str) {
    println!("{}", tmux.shows(&[question, "Sure?"]));
    tmux.press(key);
}

#[test]
fn a_diff_is_read_applied_in_part_undone_and_discarded() {
    let world = World::for_current_user();
    world.write("b", "one\n");
    world.on_copy(r"seq 100 > a; printf 'two \033[2J\n' >> b; touch c");
    let tmux = changes(&world);
    println!("{}", tmux.shows(&["▸ [ ] added    a", "3 changes, +101 -0", "+1 ", "more lines below"]));
    tmux.press("Down");
    tmux.press("m");
    println!("{}", tmux.shows(&["▸ [x] changed  b", r"+two \x1b[2J"]));
    tmux.press("a");
    answer(&tmux, "Apply the 1 marked of 3?", "y");
    tmux.shows(&["Applied 1 change.", "2 changes"]);
    assert!(world.read("b").unwrap().contains("two") && !world.has("a"));

    tmux.press("u");
    answer(&tmux, "Undo", "y");
    tmux.shows(&["Reversed 1 change.", "3 changes"]);
    assert_eq!(world.read("b").unwrap(), "one\n");
    tmux.press("x");
    answer(&tmux, "Discard all that is held?", "n");
    assert_eq!(world.held().len(), 3);
    tmux.press("x");
    answer(&tmux, "Discard all that is held?", "y");
    tmux.shows(&["Discarded 3 changes.", "No changes."]);
    world.on_copy("touch later");
    tmux.resize(40, 12);
    println!("{}", tmux.shows(&["added    later", "Changes"]));
}

#[test]
fn protected_files_take_a_second_answer_with_another_key() {
    let world = World::for_current_user();
    world.on_copy("echo x | tee .envrc plain");
    let tmux = changes(&world);
    tmux.shows(&["PROTECTED .envrc"]);
    tmux.press("a");
    answer(&tmux, "Apply all that is held?", "y");
    answer(&tmux, "Apply 1 protected file too?", "y");
    answer(&tmux, "Apply 1 protected file too?", "n");
    assert!(!world.has("plain") && !world.has(".envrc"));
    tmux.press("a");
    answer(&tmux, "Apply all that is held?", "y");
    answer(&tmux, "Apply 1 protected file too?", "P");
    tmux.shows(&["Applied 2 changes."]);
    assert!(world.has("plain") && world.has(".envrc"));
}

#[test]
fn only_the_diff_on_screen_is_applied() {
    let world = World::for_current_user();
    world.on_copy("echo shown > f");
    world.jail_with(&["--mode", "review", "--session", "second"], "touch other").succeeded();
    let tmux = changes(&world);
    tmux.shows(&["+shown", "1 of 2"]);
    tmux.press("a");
    tmux.shows(&["Apply all"]);
    world.on_copy("echo swapped > f");
    assert_lacks(&tmux.shows(&["Changed since"]), "swapped");
    // The console's own look in the background has shown nobody anything.
    world.call(&["apply", "--session", "default"]).exited(125);
    world.held();
    answer(&tmux, "Apply all", "y");
    println!("{}", tmux.shows(&["nothing was applied", "+swapped"]));
    assert!(!world.has("f"));

    tmux.press("s");
    tmux.shows(&["session second", "added    other"]);
    tmux.press("a");
    answer(&tmux, "Apply all", "y");
    tmux.shows(&["Applied 1 change."]);
    assert!(world.has("other") && !world.has("f"));
}

#[test]
fn a_preview_leaves_the_screen_alive_and_its_card_must_be_read_again() {
    let world = World::for_current_user();
    let id = world.hold(&[], &format!("{}; seq 40 > made", world.sleeper("slow")));
    let tmux = Tmux::start(&world, "execgate console");
    tmux.shows(&["Approve?"]);
    tmux.press("p");
    println!("{}", tmux.shows(&["Previewing…"]));
    tmux.press("Tab");
    tmux.shows(&["x kill"]);
    tmux.press("BTab");
    world.await_sleeper("slow").kill();
    assert_lacks(&tmux.shows(&["throwaway copy", "┊ +1 ", "Space, End"]), "Approve?");
    assert!(!world.has("made"));
    tmux.press("End");
    tmux.shows(&["┊ added    made", "Approve?"]);
    tmux.press("y");
    tmux.shows(&[&format!("Approved {id}.")]);
}
