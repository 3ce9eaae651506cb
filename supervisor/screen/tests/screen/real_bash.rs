//! Builds scripts from stand-in programs and runs them with bash. Every stand-in that runs must be a
//! part of the verdict, unless the verdict says that the script is not understood.
//!
//! The scripts name only the stand-ins, builtins and a few wrappers, all on a `PATH` of their own,
//! and have no loop or recursion that can fail to end.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use execgate_screen::{Script, Source, screen};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{has_label, seeded_runner};

const STAND_INS: usize = 24;
const REAL_PROGRAMS: [&str; 8] = ["bash", "sh", "env", "timeout", "nice", "xargs", "find", "cat"];

/// Ways to run the stand-in `@`.
const COMMANDS: &[&str] = &[
    "@",
    "@ a 'b c'",
    "\\@",
    "\"@\"",
    "''@",
    "$'@'",
    "{@,a}",
    "A=1 @",
    "2>/dev/null @",
    "<&-@",
    "! @",
    "time -p @",
    "command @",
    "env A=1 @",
    "env -u A -- @",
    "env -S '@ a'",
    "timeout -s KILL 9 nice -n 1 @",
    "echo a | xargs @",
    "echo a | xargs -I{} @ {}",
    "find . -maxdepth 0 -exec @ {} \\;",
    "(exec @)",
    "v=@; $v",
    "v=@; \"${v}\" a",
    "v='@ a'; $v",
    "${unset:-@}",
    "$(echo @)",
    "v=@; (v=true); $v",
    "v=@; v=true | true; $v",
    "v=@; false && v=true; $v",
    "v=true; true && v=@; $v",
    "v=@; v=true true; $v",
    "v=true; v=@ eval '$v'",
    "v=true; read v <<< @; $v",
    "v=true; printf -v v @; $v",
    "v=true; g() { v=@; }; g; $v",
    "v=true; for i in 1 2; do $v; v=@; done",
    "for v in true @; do $v; done",
    "v=@; { v=true; } < missing; $v",
    "set -- @; \"$@\"",
    "v=@; g() { local v=true; }; g; $v",
    "v=true; declare v=@; $v",
    "v=; : ${v:=@}; $v",
    "v=true; eval v=@; $v",
    "v=(@ a); \"${v[0]}\"",
    "v='a[$(@)]'; : $((v))",
    "v='a[$(@)]'; [[ v -eq 1 ]]",
    "test -v 'a[$(@)]'",
    "v='$(@)'; : \"${v@P}\"",
    "a[$(@)]=1",
    "a[ #]=1; @",
    "let 'a[$(@)]'",
    "v='a[$(@)]'; : ${PWD:v}",
    "v='a[$(@)]'; : ${!v}",
    "declare -i w; w='a[$(@)]'",
    "read 'a[$(@)]' <<< 1",
    ": \"${unset:-'$(@)'}\"",
    ": ${unset:-<(@)}; wait",
    ": $\\\n(@)",
    ": \\$'\\'; @ #'",
    ": $(: # )\n@)",
    ": a#b; @",
    ": \"a\\\\\"; @",
    "cat <<E\n$(@)\nE\n:",
    "cat <<E\nE\\\n\n@\n:",
    ": $(cat <<E\nE)\n@",
    "cat <<E; @\n'\nE\n:",
    "cat <<A <<'B'\n`@`\nA\n'\nB\n:",
    "PS4='$(@)'; set -x; :; set +x",
    "mapfile -C @ -c 1 <<< a",
    "[[ a =~ (a|$(@)) ]]",
    "case $(@) in *) ;; esac",
    "!(@)",
    "((@) )",
];

/// Ways to run the script `@`.
const CONTEXTS: &[&str] = &[
    "( @ )",
    "{ @; }",
    ": $( @ )",
    ": \"a$( @ )\"",
    "x=$( @ )",
    "cat <( @ )",
    "cat < <( @ )",
    ": ${unset:-$( @ )}",
    ": <<< $( @ )",
    "if true; then @; fi",
    "if false; then :; elif @; then :; fi",
    "for n in 1 2; do @; done",
    "while read l; do @; done <<< a",
    "case a in b) ;; a) @;; esac",
    "case a in (a) @; esac",
    "{ @; } & wait",
    "{ @; } 2>&1 | cat",
    "[[ -n $( @ ) ]]",
    "# '\n@",
    "for ((k = 0; k < 1; k++)); do @; done",
    "y=(a $( @ ))",
    ": $(( $( @ ) + 1 ))",
];

/// Ways to run the script `@`, given as one quoted word.
const QUOTED_CONTEXTS: &[&str] = &[
    "eval @",
    "bash -c @",
    "sh -c @",
    "bash <<< @",
    "echo @ | bash",
    "printf %s @ | sh",
    "(trap @ EXIT)",
    "s=@; eval \"$s\"",
    "source <(echo @)",
    "env bash -ec @ a",
    "builtin eval -- @",
];

/// A script in which `§` stands for a stand-in.
fn scripts() -> impl Strategy<Value = String> {
    let command =
        select(COMMANDS).prop_map(|form| form.replace('@', "§").replace("$§", "$@").replace("v§P", "v@P"));
    command.prop_recursive(3, 8, 2, |inner| {
        let quote = |script: &str| format!("'{}'", script.replace('\'', "'\\''"));
        let backquote = |script: &str| script.replace('\\', "\\\\").replace('`', "\\`").replace('$', "\\$");
        prop_oneof![
            4 => (select(CONTEXTS), inner.clone()).prop_map(|(form, script)| form.replace('@', &script)),
            2 => (select(QUOTED_CONTEXTS), inner.clone()).prop_map(move |(form, script)| form.replace('@', &quote(&script))),
            2 => (inner.clone(), select(&["; ", "\n", " && ", " || ", " | "][..]), inner.clone()).prop_map(|(a, op, b)| a + op + &b),
            1 => inner.clone().prop_map(move |script| format!(": `{}`", backquote(&script))),
            // An enclosing function is longer, so no two that nest share a name.
            1 => inner.prop_map(|script| format!("f{0}() {{ {script}; }}; f{0}", script.len())),
        ]
    })
}

/// Gives each use of a stand-in a name of its own, so that seeing one does not excuse missing another.
fn number_stand_ins(script: &str) -> String {
    let mut pieces = script.split('§');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.enumerate().fold(first, |text, (index, piece)| format!("{text}p{}{piece}", index % STAND_INS))
}

fn install(bin: &Path, log: &Path) {
    fs::create_dir(bin).unwrap();
    for index in 0..STAND_INS {
        let file = bin.join(format!("p{index}"));
        fs::write(&file, format!("#!/bin/sh\necho p{index} >> '{}'\n", log.display())).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    for name in REAL_PROGRAMS {
        let real =
            ["/usr/bin", "/bin"].iter().map(|folder| Path::new(folder).join(name)).find(|path| path.exists());
        symlink(real.unwrap_or_else(|| panic!("{name} is not installed")), bin.join(name)).unwrap();
    }
}

#[test]
fn no_program_runs_unseen() {
    let folder = tempfile::tempdir().unwrap();
    let (bin, log, workspace) =
        (folder.path().join("bin"), folder.path().join("log"), folder.path().join("work"));
    install(&bin, &log);
    fs::create_dir(&workspace).unwrap();
    let (cases, proven) = (Cell::new(0), Cell::new(0));

    let outcome = seeded_runner(400).run(&scripts(), |script| {
        let text = number_stand_ins(&script);
        fs::write(&log, "").unwrap();
        let mut bash = Command::new(bin.join("timeout"));
        bash.args(["-s", "KILL", "10", "bash", "-c", &text])
            .env_clear()
            .env("PATH", &bin)
            .env("HOME", folder.path());
        // Reading both pipes to their end also waits for whatever the script left running.
        bash.current_dir(&workspace).stdin(Stdio::null()).output().unwrap();
        let ran = fs::read_to_string(&log).unwrap();

        let path = |path: &Path| path.to_str().unwrap().to_owned();
        let source = Source::Shell(text.clone());
        let script =
            Script { source, workspace: path(&workspace), cwd: path(&workspace), home: path(folder.path()) };
        let verdict = screen(&script).unwrap();
        cases.set(cases.get() + 1);
        if has_label(&verdict, "not-understood") || has_label(&verdict, "unparsed") {
            return Ok(());
        }
        proven.set(proven.get() + usize::from(!ran.is_empty()));
        for name in ran.lines() {
            let is_seen =
                verdict.parts.iter().any(|part| part.words.first().and_then(Option::as_deref) == Some(name));
            prop_assert!(is_seen, "{name} ran unseen in:\n{text}");
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    // A screen that understood nothing would pass the check above.
    assert!(
        proven.get() * 3 > cases.get(),
        "only {} of {} scripts ran and were understood",
        proven.get(),
        cases.get()
    );
}
