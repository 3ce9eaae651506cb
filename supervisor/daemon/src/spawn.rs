//! Spells a request out as a program, its arguments and its environment.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;

use execgate_keeper::{Run, Runner};
use execgate_protocol::Command;
use sandbox_profiles::channel::memory_file;
use sandbox_profiles::{Result, Spawn, Step};

use crate::admission::Case;
use crate::afterword::Afterword;
use crate::network::WayOut;

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The kernel's limit on one argument, with its final NUL. Longer code travels on descriptor 3.
const MAX_ARGUMENT: usize = 128 << 10;
/// Never one that a command could have put on `PATH`, if the host has one of these.
const SHELLS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];

/// bash reads this before a script whose last folder is wanted. A script's own exit trap replaces it.
const REPORT_FOLDER: &[u8] = b"unset BASH_ENV; exec {_execgate}>&4 3<&- 4>&-
trap '{ builtin pwd -P >&$_execgate || :; } 2>/dev/null' EXIT";

/// The trap costs a fork, so a script that cannot move is spared it.
fn may_move(script: &[u8]) -> bool {
    ["cd", "pushd", "source", ". "]
        .iter()
        .any(|word| script.windows(word.len()).any(|part| part == word.as_bytes()))
}

pub struct Description<'a> {
    pub run: Run,
    /// For descriptor 3.
    pub code: Option<&'a [u8]>,
    /// For descriptor 4.
    pub afterword: Option<Afterword>,
}

pub fn describe<'a>(
    case: &'a Case,
    tag: u64,
    secrets: &[(String, Vec<u8>)],
    way_out: Option<WayOut>,
) -> Result<Description<'a>> {
    let request = &case.request;
    let blank = || memory_file(&[]).step("make a memory file");
    let (mut afterword, mut builtin) = (None, None);
    let (mut argv, code): (Vec<&[u8]>, _) = match &request.command {
        Command::Argv(_) => (Vec::new(), None),
        Command::Shell(script) if script.0.len() < MAX_ARGUMENT => {
            afterword =
                (request.report_cwd && may_move(&script.0)).then(blank).transpose()?.map(Afterword::Folder);
            (vec![b"bash", b"-c", b"--", &script.0], afterword.as_ref().map(|_| REPORT_FOLDER))
        }
        Command::Shell(script) => {
            (vec![b"bash", b"-c", br#"eval -- "$(</dev/fd/3)" 3<&-"#], Some(&*script.0))
        }
        Command::Python { code, file: None, .. } if code.0.len() < MAX_ARGUMENT => {
            (vec![b"python3", b"-c", &code.0], None)
        }
        Command::Python { code, file, .. } => (
            vec![
                b"python3",
                b"-c",
                include_bytes!("run_python.py"),
                file.as_deref().unwrap_or("-c").as_bytes(),
            ],
            Some(&*code.0),
        ),
        Command::Snippet { code, .. } => {
            afterword = Some(Afterword::Figures(blank()?));
            (vec![b"python3"], Some(&*code.0))
        }
        Command::File(file) => {
            builtin = Some(serde_json::to_vec(file).step("pass the command on")?);
            (vec![b"file"], None)
        }
    };
    if let Command::Argv(words) | Command::Python { args: words, .. } = &request.command {
        argv.extend(words.iter().map(|word| &*word.0));
    }
    let (program, runner) = match &request.command {
        Command::Shell(_) => (
            SHELLS.into_iter().find(|shell| Path::new(shell).exists()).unwrap_or("bash").as_bytes(),
            Runner::AsGiven,
        ),
        Command::Argv(_) | Command::File(_) => (argv[0], Runner::AsGiven),
        Command::Python { .. } => (argv[0], Runner::Python),
        Command::Snippet { namespace, .. } => (argv[0], Runner::Snippet(namespace.clone())),
    };

    let passed = request.env.iter().filter(|(name, _)| case.passes(name));
    let mut env: BTreeMap<&str, &[u8]> = passed.map(|(name, value)| (&**name, &*value.0)).collect();
    env.entry("PATH").or_insert(DEFAULT_PATH.as_bytes());
    env.extend([("HOME", request.place.home.as_bytes()), ("PWD", request.cwd.as_bytes())]);
    let (variables, files) = way_out.map(|way| (way.variables, way.files)).unwrap_or_default();
    env.extend(variables.iter().map(|(name, value)| (&**name, value.as_bytes())));
    env.extend(secrets.iter().map(|(name, value)| (&**name, &**value)));
    if let Some(Afterword::Folder(_)) = afterword {
        env.insert("BASH_ENV", b"/dev/fd/3");
    }
    let string = |bytes: &[u8]| CString::new(bytes).step("pass the command on");
    let spawn = Spawn {
        tag,
        program: string(program)?,
        argv: argv.into_iter().map(string).collect::<Result<_>>()?,
        env: env
            .into_iter()
            .map(|(name, value)| string(&[name.as_bytes(), b"=", value].concat()))
            .collect::<Result<_>>()?,
        cwd: request.cwd.clone(),
        umask: request.umask & 0o777,
        terminal: request.terminal.is_some(),
        builtin,
    };
    let window = request.terminal.map(|window| (window.rows, window.columns));
    Ok(Description {
        run: Run { spawn, setup: case.setup(), runner, files, window, is_planned: case.is_planned },
        code,
        afterword,
    })
}
