//! Size, depth, and scripts that stand for far more than their size.

use execgate_protocol::Class;
use execgate_screen::{MAX_DEPTH, MAX_SOURCE, Refusal, Source, Verdict};

use crate::{has_label, python, shell, try_screen};

const NESTINGS: [(&str, &str); 13] = [
    ("case a in a) ", "; esac"),
    ("( ", " )"),
    ("{ ", "; }"),
    ("echo $(", ")"),
    ("echo \"$(", ")\""),
    ("cat <(", ")"),
    ("echo ${x:-", "}"),
    ("if true; then ", "; fi"),
    ("for x in a b; do ", "; done"),
    ("f() { ", "; }"),
    ("nice ", ""),
    ("eval ", ""),
    ("coproc ", ""),
];

fn nest((open, close): (&str, &str), levels: usize) -> String {
    format!("{}ls{}", open.repeat(levels), close.repeat(levels))
}

fn size(verdict: &Verdict) -> usize {
    let words =
        verdict.parts.iter().flat_map(|part| &part.words).map(|word| word.as_ref().map_or(1, String::len));
    words.chain(verdict.parts.iter().map(|part| part.text.len() + 1)).sum()
}

#[test]
fn source_is_refused_just_past_the_size_limit() {
    assert_eq!(shell(&"#".repeat(MAX_SOURCE)).class(), Class::Read);
    let long = "#".repeat(MAX_SOURCE + 1);
    for source in [Source::Shell(long.clone()), Source::Python(long.clone()), Source::Argv(vec![long])] {
        assert_eq!(try_screen(source), Err(Refusal::TooLarge { bytes: MAX_SOURCE + 1 }));
    }
}

#[test]
fn shell_is_refused_just_past_the_depth_limit() {
    for nesting in NESTINGS {
        assert!(!has_label(&shell(&nest(nesting, MAX_DEPTH)), "unparsed"), "{nesting:?}");
        for levels in [MAX_DEPTH + 1, 500] {
            assert_eq!(
                try_screen(Source::Shell(nest(nesting, levels))).err(),
                Some(Refusal::TooDeep),
                "{nesting:?}"
            );
        }
    }
    for nesting in [
        ("(", ")"),
        ("{ ", "; }"),
        ("$(", ")"),
        ("$((", "))"),
        ("a=(", ")"),
        ("case a in a) ", " ;; esac"),
        ("$[", "]"),
    ] {
        assert_eq!(
            try_screen(Source::Shell(nest(nesting, 20_000))).err(),
            Some(Refusal::TooDeep),
            "{nesting:?}"
        );
    }
}

#[test]
fn an_error_deep_inside_cases_is_found_without_backtracking() {
    let text = format!("{}ls | | ls{}", "case a in a) ".repeat(MAX_DEPTH), "; esac".repeat(MAX_DEPTH));
    assert_eq!(shell(&text).labels(), ["unparsed"]);
}

#[test]
fn python_is_refused_when_its_tree_would_be_too_tall() {
    for nesting in [
        ("(", ")"),
        ("1+", ""),
        ("", ".a"),
        ("", "()"),
        ("-", ""),
        ("lambda a, b: ", ""),
        ("a if b else ", ""),
    ] {
        assert_eq!(python(&nest(nesting, 60)).class(), Class::Act, "{nesting:?}");
        assert_eq!(
            try_screen(Source::Python(nest(nesting, 20_000))).err(),
            Some(Refusal::TooDeep),
            "{nesting:?}"
        );
    }
    assert_eq!(python(&nest(("1+", ""), 990)).class(), Class::Act);
    assert_eq!(python(&format!("x = [{}]", "f(1) + 2, ".repeat(5000))).class(), Class::Act);
}

#[test]
fn a_long_flat_script_is_judged_to_its_end() {
    for line in ["ls -l src | wc -l\n", "a;", "true && ", "cat a | ", "rm -r a > b\n"] {
        let verdict = shell(&format!("{}reboot", line.repeat(10_000)));
        assert!(has_label(&verdict, "power-control") && !has_label(&verdict, "unparsed"), "{line}");
    }
}

#[test]
fn a_script_that_multiplies_itself_gets_a_small_verdict_and_is_no_read() {
    let calls: String = (1..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}\n", n - 1)).collect();
    for text in [
        format!("a=aaaa; {} echo $a", "a=$a$a; ".repeat(60)),
        format!("echo {}", "{a,b}".repeat(60)),
        "echo {1..9999999999}".into(),
        format!("a=ls; {} eval \"$a\"", "a=\"$a;$a\"; ".repeat(60)),
        format!("f0() {{ ls; }}\n{calls} f39"),
        nest(("for x in 1 2 3 4 5 6 7 8; do ", "; touch $x; done"), 30),
    ] {
        let verdict = shell(&text);
        assert!(verdict.class() > Class::Read && size(&verdict) < 1 << 20, "{text}");
    }
    assert!(has_label(&python(&format!("a = 'aaaa'\n{}", "a = a + a\n".repeat(60))), "unparsed"));
}

#[test]
fn a_long_text_is_cut_short() {
    let part = &shell(&format!("echo {}", "é".repeat(5000))).parts[0];
    assert!(part.text.len() < 300 && part.text.ends_with('…'));
}
