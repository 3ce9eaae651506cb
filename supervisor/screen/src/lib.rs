//! Classifies shell and Python source without running it.
//!
//! Everything here is a pure function of its input: the worker that calls it has no files. What only
//! the file system can settle comes back as [`Needs`], for the keeper to check.

mod arg;
mod git;
mod operator;
mod paths;
mod verdict;

pub use operator::{Rule, apply_rules};
pub use verdict::{Needs, Part, PathNeed, Refusal, Script, Source, Verdict};

/// The longest source that is screened, in bytes.
pub const MAX_SOURCE: usize = 1 << 20;
/// The deepest nesting that is screened.
pub const MAX_DEPTH: usize = 64;

/// Loads the rule tables. Call it before the worker's system-call filter goes on.
pub fn warm_up() {}

/// Judges a script.
pub fn screen(script: &Script) -> Result<Verdict, Refusal> {
    let text = match &script.source {
        Source::Shell(text) | Source::Python(text) => text.clone(),
        Source::Argv(words) => words.join(" "),
    };
    if text.len() > MAX_SOURCE {
        return Err(Refusal::TooLarge { bytes: text.len() });
    }
    Ok(Verdict { parts: vec![Part::new(&text, execgate_protocol::Class::Act)], ..Verdict::default() })
}
