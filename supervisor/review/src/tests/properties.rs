//! Whatever a session does, an apply gives the tree that doing it directly gives.

use std::fs;

use execgate_protocol::{Node, Settlement, Text};

use super::fixture::{Fixture, Tree, apply, sh, tree};
use super::in_namespace;
use super::operations::Random;

fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("PROPTEST_CASES").map_or(count, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

/// A fixture with held changes, the tree before them, and the tree that they give without an overlay.
pub fn changed(random: &mut Random) -> (Fixture, Tree, Tree) {
    let mut fixture = Fixture::new("");
    let direct = fixture.top.join("store/direct");
    fs::create_dir(&direct).unwrap();
    random.clone().fill(&direct);
    random.fill(&fixture.real);
    let original = tree(&fixture.real);
    for _ in 0..2 {
        random.clone().change(&direct, 7);
        fixture.command(|view| random.change(view, 7));
    }
    let expected = tree(&direct);
    assert_eq!((&tree(&fixture.real), &fixture.view()), (&original, &expected));
    (fixture, original, expected)
}

/// Some of the changed paths, and never none unless nothing has changed.
pub fn some_paths(fixture: &mut Fixture, random: &mut Random) -> Vec<Text> {
    let all: Vec<_> = fixture.diff().changes.into_iter().map(|change| change.path).collect();
    (0..all.len().min(2)).map(|_| random.pick(&all)).collect()
}

#[track_caller]
fn assert_state(fixture: &mut Fixture, real: &Tree, view: &Tree) {
    assert_eq!(&tree(&fixture.real), real);
    assert_eq!(&fixture.view(), view);
    let changes = fixture.diff().changes;
    assert!(changes.iter().all(|change| change.conflict.is_none()), "{changes:#?}");
    assert_eq!(changes.is_empty(), real == view, "{changes:#?}");
}

#[test]
fn apply_gives_the_direct_tree_and_undo_the_original() {
    in_namespace(|| {
        for seed in seeds(20) {
            let (mut fixture, original, expected) = changed(&mut Random(seed));
            let before = fixture.diff();
            for _ in (0..2).filter(|_| original != expected) {
                fixture.perform(&apply(&[])).unwrap();
                assert_state(&mut fixture, &expected, &expected);
                assert!(fixture.held.is_empty());
                fixture.perform(&Settlement::Undo).unwrap();
                assert_state(&mut fixture, &original, &expected);
                assert_eq!(fixture.diff(), before);
            }
        }
    });
}

#[test]
fn chosen_paths_are_applied_undone_and_discarded_and_the_rest_stays() {
    in_namespace(|| {
        for seed in seeds(20) {
            let mut random = Random(seed + 1000);
            let (mut fixture, mut real, mut view) = changed(&mut random);
            while real != view {
                let paths = some_paths(&mut fixture, &mut random);
                let is_chosen = |path: &Text| {
                    paths.iter().any(|it| path == it || path.0.starts_with(&[&it.0[..], b"/"].concat()))
                };
                let before = fixture.diff().changes;
                let renames =
                    before.iter().filter_map(|change| Some([change.from.clone()?, change.path.clone()]));
                let halves: Vec<_> = renames.filter(|pair| pair.iter().any(is_chosen)).flatten().collect();
                let part = |tree: &Tree, wanted: bool| -> Tree {
                    let is_wanted = |path: Text, is_folder: bool| {
                        let leads_to = |it: &Text| it.0.starts_with(&[&path.0[..], b"/"].concat());
                        let is_taken = is_chosen(&path) || halves.contains(&path);
                        let may_come_along = is_folder || paths.iter().chain(&halves).any(leads_to);
                        if wanted { is_taken } else { !is_taken && !may_come_along }
                    };
                    let mut tree = tree.clone();
                    tree.retain(|path, (mode, _)| {
                        is_wanted(path.clone().into_os_string().into(), mode.starts_with('4'))
                    });
                    tree
                };

                if random.below(3) == 0 {
                    if let Err(error) = fixture.perform(&Settlement::Discard { paths: paths.clone() }) {
                        assert!(error.0.contains("a held file stands where"), "{error}");
                        continue;
                    }
                    let after = fixture.view();
                    assert_eq!(
                        (part(&after, true), part(&after, false)),
                        (part(&real, true), part(&view, false))
                    );
                    view = after;
                } else {
                    fixture
                        .perform(&Settlement::Apply { paths: paths.clone(), token: None, protected: false })
                        .unwrap();
                    let after = tree(&fixture.real);
                    assert_eq!(
                        (part(&after, true), part(&after, false)),
                        (part(&view, true), part(&real, false))
                    );
                    if random.below(3) == 0 {
                        fixture.perform(&Settlement::Undo).unwrap();
                    } else {
                        real = after;
                    }
                }
                assert_state(&mut fixture, &real, &view);
            }
        }
    });
}

#[test]
fn undo_keeps_what_the_session_did_after_the_apply() {
    in_namespace(|| {
        for seed in seeds(20) {
            let mut random = Random(seed + 2000);
            let (mut fixture, original, _) = changed(&mut random);
            if fixture.perform(&apply(&[])).unwrap().count == 0 {
                continue;
            }
            fixture.command(|view| random.change(view, 5));
            let newest = fixture.view();
            fixture.perform(&Settlement::Undo).unwrap();
            assert_state(&mut fixture, &original, &newest);
            fixture.perform(&apply(&[])).unwrap();
            assert_state(&mut fixture, &newest, &newest);
        }
    });
}

#[test]
fn git_applies_the_patch_to_the_same_effect() {
    in_namespace(|| {
        for seed in seeds(12) {
            let (mut fixture, _, expected) = changed(&mut Random(seed + 3000));
            let diff = fixture.diff();
            // A patch cannot remove the empty folders that stand in such a file's way.
            let is_folder = |node: &Option<Node>| matches!(node, Some(Node::Folder { .. }));
            if diff.changes.iter().any(|it| is_folder(&it.old) && it.new.is_some() && !is_folder(&it.new)) {
                continue;
            }
            fs::write(fixture.top.join("patch"), diff.to_patch()).unwrap();
            sh(
                &fixture.real,
                "HOME=/nonexistent git apply --allow-empty ../patch || { cat ../patch >&2; false; }",
            );
            let as_git_sees = |tree: Tree| -> Vec<_> {
                let files = tree.into_iter().filter(|(_, (mode, _))| !mode.starts_with('4'));
                files
                    .map(|(path, (mode, content))| {
                        (path, mode.starts_with("12"), &mode[3..4] == "7", content)
                    })
                    .collect()
            };
            assert_eq!(as_git_sees(tree(&fixture.real)), as_git_sees(expected));
        }
    });
}
