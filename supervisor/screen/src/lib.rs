//! Classifies shell and Python source without running it.
//!
//! Everything here is a pure function of its input: the worker that calls it has no files. What only
//! the file system can settle comes back as [`Needs`], for the keeper to check.
//!
//! `syntax` parses bash. `shell` follows the script as bash would, expanding each word as far as it
//! can be known, and hands each command to `command`, which judges it by the tables in `rules/`.
//! `python` does the same for Python. All of them write to one `Judge`.

#![forbid(unsafe_code)]

mod arg;
mod command;
mod judge;
mod operator;
mod options;
mod paths;
mod places;
mod python;
mod shell;
mod syntax;
mod tables;
mod verdict;

use execgate_protocol::Class;

use crate::arg::{Arg, HOLE};
use crate::command::Call;
use crate::judge::Judge;
pub use crate::operator::{Rule, apply_rules};
pub use crate::verdict::{Needs, Part, PathNeed, Refusal, Script, Source, Verdict};

/// The longest source that is screened, in bytes.
pub const MAX_SOURCE: usize = 1 << 20;
/// The deepest nesting that is screened.
pub const MAX_DEPTH: usize = 64;

/// Loads the rule tables. Call it on the screening thread, before its system-call filter goes on:
/// the Python parser looks up the bounds of the stack once, which reads `/proc/self/maps`.
pub fn warm_up() {
    tables::load_all();
    python::find_stack_bounds();
}

/// Judges a script. One that cannot be parsed is not refused: it is `danger`, labelled `unparsed`.
pub fn screen(script: &Script) -> Result<Verdict, Refusal> {
    let texts = match &script.source {
        Source::Shell(text) | Source::Python(text) => std::slice::from_ref(text),
        Source::Argv(words) => words,
    };
    let bytes = texts.iter().map(String::len).sum::<usize>() + texts.len().saturating_sub(1);
    if bytes > MAX_SOURCE {
        return Err(Refusal::TooLarge { bytes });
    }
    if texts.iter().any(|text| text.contains(HOLE)) {
        return Ok(Verdict::unparsed("it holds a NUL byte"));
    }
    let mut judge = Judge::new(script, bytes);
    match &script.source {
        Source::Shell(text) => judge.shell_source(&Arg::new(text)),
        Source::Argv(words) => {
            let args: Vec<_> = words.iter().map(Arg::new).collect();
            judge.run(Call::external(&words.join(" "), &args));
        }
        Source::Python(text) => {
            judge.push(Part::new(text, Class::Act));
            judge.python_source(&Arg::new(text));
        }
    }
    judge.finish()
}
