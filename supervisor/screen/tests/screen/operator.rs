//! The operator's allow, ask and deny rules.

use execgate_protocol::Class;
use execgate_screen::{Rule, Source, Verdict, apply_rules};

use crate::{has_label, try_screen};

const DENY_PUSH: &str =
    "action = 'deny'\nprogram = 'git'\nargs = ['push']\nreason = 'Pushes go through review.'";

fn judge(rules: &[&str], source: Source) -> Verdict {
    let rules: Vec<Rule> = rules.iter().map(|rule| toml::from_str(rule).unwrap()).collect();
    let mut verdict = try_screen(source.clone()).unwrap();
    apply_rules(&mut verdict, &rules, &source);
    verdict
}

fn shell(rules: &[&str], text: &str) -> Verdict {
    judge(rules, Source::Shell(text.into()))
}

fn runs_unasked(verdict: &Verdict) -> bool {
    verdict.parts.iter().all(|part| part.class == Class::Read || part.allowed)
}

#[test]
fn a_deny_is_hard_to_dodge() {
    for text in [
        "git push",
        "/usr/bin/git push origin",
        "./git push",
        "git -C x push",
        "git -c a=b --no-pager push",
        "g\\it 'push'",
        "env A=1 timeout 5 git push",
        "sh -c 'ls; git push'",
        "echo $(git push)",
        "x=push; git $x",
        "ls | xargs git push",
        "git -c alias.p=push p",
        "echo git push | sh",
        "git push; echo 'unterminated",
        "python3 -c 'import os; os.system(\"git push\")'",
    ] {
        let verdict = shell(&[DENY_PUSH], text);
        assert_eq!(verdict.class(), Class::Block, "{text}");
        assert_eq!(verdict.findings()[0].reason, "Pushes go through review.");
    }
}

#[test]
fn a_deny_leaves_other_commands_alone() {
    for text in
        ["git status", "git commit -m push", "git stash push", "echo git push", "git commit -m \"$m\""]
    {
        assert!(shell(&[DENY_PUSH], text).class() <= Class::Act, "{text}");
    }
}

#[test]
fn a_deny_that_may_match_asks() {
    for text in ["git $(cat a.txt)", "$x push", "eval \"$x\""] {
        let verdict = shell(&[DENY_PUSH], text);
        assert!(verdict.class() == Class::Danger && has_label(&verdict, "operator-ask"), "{text}");
    }
}

#[test]
fn options_match_in_any_order_and_spelling() {
    let rule = "action = 'ask'\nprogram = 'cp'\nargs = ['-rf', '--verbose']";
    assert!(has_label(&shell(&[rule], "cp a --verb -f -ar b"), "operator-ask"));
    assert_eq!(shell(&[rule], "cp --verbose -r a b").class(), Class::Act);
}

#[test]
fn a_regex_sees_the_words_and_the_whole_source() {
    let deny = |regex: &str, source| judge(&[&format!("action = 'deny'\nregex = '{regex}'")], source).class();
    assert_eq!(deny("^npm publish", Source::Shell("ls && /usr/bin/npm  'publish'".into())), Class::Block);
    assert_eq!(deny(r"ls \| wc", Source::Shell("ls | wc".into())), Class::Block);
    assert_eq!(
        deny("prod-db", Source::Python(format!("{}connect('prod-db')", "x = 1\n".repeat(99)))),
        Class::Block
    );
    assert_eq!(deny("prod-db", Source::Shell("ls".into())), Class::Read);
}

#[test]
fn an_allow_lowers_a_label_to_act_and_never_to_read() {
    let verdict = shell(
        &["action = 'allow'\nprogram = 'rm'\nargs = ['-rf', 'build']"],
        "ls && timeout 5 /bin/rm -rf build",
    );
    assert!(runs_unasked(&verdict));
    assert_eq!(verdict.class(), Class::Act);
    assert_eq!(shell(&["action = 'allow'\nprogram = 'mkfs.ext4'"], "mkfs.ext4 a.img").class(), Class::Act);
}

#[test]
fn an_allow_is_narrow() {
    for rule in ["action = 'allow'\nprogram = 'git'", "action = 'allow'\nregex = 'git .*'"] {
        assert!(runs_unasked(&shell(&[rule], "git commit -m x")));
        for text in [
            "./git commit",
            "LD_PRELOAD=x git commit",
            "env LD_PRELOAD=x git commit",
            "PATH=.; git commit",
            "git log > out",
            "git commit; touch x",
            "git commit -m $(touch x)",
            "git commit\necho 'x",
            "git() { touch x; }; git a",
            "sudo git commit",
            "git -c core.pager=x log",
            "touch git commit",
        ] {
            assert!(!runs_unasked(&shell(&[rule], text)), "{rule}: {text}");
        }
    }
}

#[test]
fn deny_beats_ask_and_ask_beats_allow_in_any_order() {
    let (allow, ask) = ("action = 'allow'\nprogram = 'git'", "action = 'ask'\nprogram = 'git'");
    for rules in [[allow, ask, DENY_PUSH], [DENY_PUSH, ask, allow]] {
        assert_eq!(shell(&rules, "git push").labels(), ["operator-deny"]);
        let verdict = shell(&rules, "git status");
        assert!(verdict.class() == Class::Danger && !runs_unasked(&verdict));
    }
    assert_eq!(shell(&["action = 'ask'\nprogram = 'mkswap'"], "mkswap a.img").class(), Class::Danger);
}

#[test]
fn a_bad_rule_says_what_is_wrong() {
    for (rule, message) in [
        ("action = 'deny'", "needs a `program` or a `regex`"),
        ("action = 'deny'\nregex = '('", "`regex` is not valid"),
        ("action = 'deny'\nregex = 'a'\nprogram = 'a'", "not both"),
        ("action = 'deny'\nargs = ['a']", "needs a `program`"),
        ("action = 'deny'\nprogram = 'git push'", "one word"),
        ("action = 'deny'\nprogramme = 'a'", "unknown field"),
        ("action = 'forbid'\nprogram = 'a'", "unknown variant"),
    ] {
        let error = toml::from_str::<Rule>(rule).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
