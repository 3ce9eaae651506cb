//! The user's own edits are never overwritten, and seldom in the way.

use execgate_protocol::Settlement;

use super::fixture::{Fixture, apply, discard, open, sh};
use super::in_namespace;

const TREE: &str = "mkdir d; echo old | tee f d/f";

#[test]
fn what_the_user_does_after_the_session_is_a_conflict() {
    in_namespace(|| {
        for (session, user, conflict) in [
            ("echo held > f", "echo new > f", "f (you changed it"),
            ("echo held > f", "cp -p f ../f; echo new > f; touch -r ../f f", "f (you changed it"),
            ("echo held > f", "chmod 600 f", "f (you changed it"),
            ("echo held > f", "rm f", "f (you deleted it"),
            ("echo held > d/f", "rm -r d", "d/f (you deleted it"),
            ("rm f", "echo mine > f", "f (you changed it"),
            ("mv f g", "echo mine > f", "f (you changed it"),
            ("echo held > g", "echo mine > g", "g (you "),
            ("mkdir n; echo held > n/g", "mkdir n; echo mine > n/g", "n/g (you "),
            ("rm -r d", "echo mine > d/f", "d/f (you changed it"),
            ("rm -r d", "echo mine > d/g", "d/g (you "),
            ("rm -r d; mkdir d", "echo mine > d/g", "d/g (you "),
            ("chmod 700 d", "chmod 750 d", "d (you changed it"),
        ] {
            for is_during in [false, true] {
                println!("{session}, then {user}, during the command: {is_during}");
                let mut fixture = Fixture::new(TREE);
                if is_during {
                    fixture.session(&format!("{session}; cd ../real; {user}"));
                } else {
                    fixture.session(session);
                    fixture.user(user);
                }
                fixture.session("echo held > other");
                fixture.held = open(&fixture.top);
                fixture.assert_refuses(&apply(&[]), conflict);
                fixture.perform(&discard(&[conflict.split(' ').next().unwrap()])).unwrap();
                fixture.perform(&apply(&[])).unwrap();
                assert_eq!(fixture.user("cat other"), "held");
            }
        }
    });
}

#[test]
fn what_the_user_does_before_or_beside_it_is_not() {
    in_namespace(|| {
        let mut fixture = Fixture::on_disk(TREE);
        fixture.session("echo held > d/g; echo x > brief; mkdir n; echo held > n/a");
        fixture.session("rm brief");
        fixture.user("echo mine | tee -a f brief d/h; chmod 750 d; mkdir -m 700 n; echo mine > n/b");
        fixture.session("echo held | tee -a f brief n/b; mv d/f d/moved; echo mine > ../real/d/i");
        fixture.perform(&apply(&[])).unwrap();
        assert_eq!(
            fixture.user("echo $(cat f brief n/a n/b; ls d; stat -c %a d n)"),
            "old mine held mine held held mine held g h i moved 750 700"
        );
    });
}

#[test]
fn the_start_of_a_command_survives_a_crash() {
    in_namespace(|| {
        let mut fixture = Fixture::new(TREE);
        fixture.held.begin().unwrap();
        fixture.mounted(0, |view, _| sh(view, "echo held | tee f d/f"));
        fixture.user("echo mine > f");
        fixture.held = open(&fixture.top);
        fixture.session("true");
        assert_eq!(
            fixture.lines(),
            ["changed d/f (+1 -1)", "changed CONFLICT f (+1 -1, you changed it meanwhile)"]
        );
    });
}

#[test]
fn a_mere_copy_is_no_change_and_gives_way_to_the_users_edit() {
    in_namespace(|| {
        let mut fixture = Fixture::new(TREE);
        fixture.session(": >> d/f");
        assert!(fixture.held.is_empty());
        fixture.session("touch -d @5 f d/f");
        assert_eq!(fixture.session("stat -c %Y f"), "5");
        fixture.user("echo mine > f");
        assert!(fixture.lines().is_empty());
        fixture.held.settle(true).unwrap();
        assert_eq!(fixture.session("cat f; echo new > g; touch -d @7 g"), "mine");
        fixture.diff();
        fixture.perform(&apply(&[])).unwrap();
        assert_eq!(fixture.user("cat f; stat -c %Y d/f g"), "mine\n5\n7");
    });
}

#[test]
fn undo_overwrites_nothing_of_the_users() {
    in_namespace(|| {
        for (user, conflict, repair) in [
            ("echo mine > f", "f (you changed it", "echo held > f"),
            ("mv f ../f", "f (you deleted it", "mv ../f f"),
            ("echo mine > d/f", "d/f (you made it", "rm d/f"),
            ("rmdir d", "d/f (you removed its folder", "mkdir d"),
        ] {
            let mut fixture = Fixture::new(TREE);
            fixture.assert_refuses(&Settlement::Undo, "no apply to undo");
            fixture.session("echo held > f; rm d/f; mkdir n; echo held > n/a");
            fixture.perform(&apply(&[])).unwrap();
            fixture.user(&format!("echo mine > n/b; {user}"));
            fixture.assert_refuses(&Settlement::Undo, conflict);
            fixture.user(repair);
            assert_eq!(fixture.perform(&Settlement::Undo).unwrap().count, 3);
            assert_eq!(fixture.user("cat f d/f; ls n"), "old\nold\nb");
            assert_eq!(fixture.lines(), ["deleted d/f (+0 -1)", "changed f (+1 -1)", "added n/a (+1 -0)"]);
        }
    });
}
