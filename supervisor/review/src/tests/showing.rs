//! What a diff shows, and that an apply takes exactly that.

use execgate_protocol::{Detail, Settlement};

use super::fixture::{Fixture, apply, discard, is_protected, open, sh, texts};
use super::in_namespace;
use crate::{Held, Root};

#[test]
fn each_kind_of_change_has_its_line() {
    in_namespace(|| {
        let mut fixture =
            Fixture::new("mkdir pkg void; seq 20 > text; echo a > pkg/a; touch pkg/b run turn; ln -s a link");
        fixture.session(
            r"sed -i 's/^9$/nine/' text; mv pkg lib; rmdir void; mkdir empty; chmod +x run; ln -sf b link
            printf '\0' > bin; rm turn; mkdir turn; seq 300000 > long",
        );
        let expected = [
            "added bin (binary, 1 byte)",
            "added empty/",
            "renamed pkg/a -> lib/a",
            "renamed pkg/b -> lib/b",
            "changed link (link to b, was a link to a)",
            "added long (text over 1 MiB is not shown)",
            "changed run (mode 644 -> 755)",
            "changed text (+1 -1)",
            "changed turn/ (was a file)",
            "deleted void/",
        ];
        assert_eq!(fixture.lines(), expected);
        let detail = Detail { is_glance: false, patch: true, all: false, paths: texts(&["./lib/../text"]) };
        let changes = fixture.held.diff(&detail, &is_protected).unwrap().changes;
        let patches: Vec<_> = changes.into_iter().map(|change| change.patch).collect();
        assert_eq!(patches, [Some("@@ -6,7 +6,7 @@\n 6\n 7\n 8\n-9\n+nine\n 10\n 11\n 12\n".into())]);

        fixture.assert_refuses(&apply(&["text", "tex", ""]), "no change is held for: `tex`, ``");
        assert_eq!(fixture.perform(&apply(&["pkg/a"])).unwrap().paths, texts(&["lib/a"]));
        assert_eq!(fixture.user("echo lib/* pkg/*"), "lib/a pkg/b");
    });
}

#[test]
fn only_the_real_rules_fold_and_never_a_protected_file_or_a_conflict() {
    in_namespace(|| {
        let mut fixture = Fixture::new(
            r"mkdir -p .git/info src; printf 'out/\n*.log\n' > .gitignore; echo '!keep.log' > src/.gitignore
            echo '/mine' > .git/info/exclude; echo text > moved",
        );
        fixture.session(
            "mkdir -p out/x .git/objects/ab .git/hooks; echo '*' >> .gitignore; mv moved out/moved
            touch out/x/1 out/2 out/.envrc src/a.log src/keep.log mine hidden
            touch .git/index .git/objects/ab/c .git/hooks/pre-commit .git/stowaway",
        );
        fixture.user("echo mine > src/a.log");
        let expected = [
            "added PROTECTED .git/hooks/pre-commit",
            "added .git/stowaway",
            "changed .gitignore (+1 -0)",
            "added hidden",
            "deleted moved (+0 -1)",
            "added PROTECTED out/.envrc",
            "changed CONFLICT src/a.log (+0 -1, you made it meanwhile)",
            "added src/keep.log",
            "git .git (2 files, 0 bytes)",
            "ignored mine (1 file, 0 bytes)",
            "ignored out (3 files, 5 bytes)",
        ];
        assert_eq!(fixture.lines(), expected);
        let all = fixture.held.diff(&Detail { all: true, ..Detail::default() }, &is_protected).unwrap();
        assert_eq!((all.changes.len(), all.folded.len(), all.token), (14, 0, fixture.diff().token));

        fixture.assert_refuses(&apply(&["out"]), "protected files later: out/.envrc");
        let settled = fixture
            .perform(&Settlement::Apply { paths: texts(&["out"]), token: None, protected: true })
            .unwrap();
        assert_eq!((settled.count, settled.paths), (4, texts(&["out/.envrc"])));
    });
}

#[test]
fn an_apply_takes_only_what_was_shown() {
    in_namespace(|| {
        let mut fixture = Fixture::new("");
        let with = |token: &str, paths| Settlement::Apply {
            paths: texts(paths),
            token: Some(token.into()),
            protected: false,
        };
        fixture.session("echo 1 | tee a b c d");
        for change in ["echo 2 > a", "chmod +x a", "touch e", "rm e"] {
            let token = fixture.diff().token;
            fixture.session(change);
            fixture.held = open(&fixture.top);
            fixture.assert_refuses(&apply(&[]), "Look again");
            fixture.diff();
            fixture.assert_refuses(&with(&token, &["a"]), "Look again");
        }
        let token = fixture.diff().token;
        fixture.perform(&with(&token, &["a"])).unwrap();
        fixture.perform(&discard(&["b"])).unwrap();
        fixture.perform(&with(&token, &["c"])).unwrap();
        fixture.session("echo 2 > d; touch e");
        fixture.perform(&discard(&["e"])).unwrap();
        fixture.assert_refuses(&with(&token, &[]), "Look again");
        assert_eq!(fixture.user("echo *"), "a c");
    });
}

#[test]
fn a_second_root_is_named_in_full_and_keeps_its_changes_while_it_is_not_given() {
    in_namespace(|| {
        let mut fixture = Fixture::new("mkdir -p ../common/info; echo x > ../common/info/exclude");
        let (store, common) = (fixture.top.join("store"), fixture.top.join("common"));
        let roots = [&fixture.real, &common].map(|path| Root { path: path.clone(), lower: path.clone() });
        fixture.held = Held::open(&store, roots.to_vec()).unwrap();
        fixture.session("touch x");
        fixture.held.begin().unwrap();
        let summary = fixture.mounted(1, |view, held| {
            sh(view, "mkdir refs; touch refs/main config");
            held.diff(&Detail::default(), &is_protected).unwrap().summary()
        });
        assert_eq!(summary[0].1, format!("added    {}/config", common.display()));
        assert_eq!(summary[2].1, format!("git      {}  (1 file, 0 bytes)", common.display()));

        fixture.held = open(&fixture.top);
        assert_eq!(fixture.lines(), ["added x"]);
        fixture.perform(&discard(&[])).unwrap();
        fixture.held = Held::open(&store, roots.to_vec()).unwrap();
        assert_eq!(fixture.perform(&apply(&[])).unwrap().count, 2);
        assert_eq!(sh(&common, "echo $(ls -A . refs)"), ".: config info refs refs: main");
    });
}

#[test]
fn what_a_diff_has_no_room_for_is_counted_and_hides_no_protected_file() {
    in_namespace(|| {
        let mut fixture = Fixture::new("");
        fixture.session("mkdir a z; (cd a; seq 10050 | xargs touch); touch z/.envrc z/last");
        let diff = fixture.diff();
        assert_eq!((diff.changes.len(), diff.folded[0].files), (10_001, 51));
        assert!(diff.changes[10_000].is_protected);
        assert!(fixture.lines()[10_001].starts_with("more . (51 files"));
        let detail = Detail { paths: texts(&["z"]), ..Detail::default() };
        assert_eq!(fixture.held.diff(&detail, &is_protected).unwrap().changes.len(), 2);

        fixture.perform(&discard(&[])).unwrap();
        fixture.session("for n in $(seq 300); do ln -s $(printf %04000d 0) $n; done");
        assert!(fixture.diff().changes.len() < 270);
        assert_eq!(fixture.perform(&apply(&[])).unwrap().count, 300);
    });
}
