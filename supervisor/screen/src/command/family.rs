//! The family of a command: its program and subcommand.

use crate::arg::Arg;
use crate::tables::PROGRAMS;

pub(super) fn of(program: &str, args: &[Arg]) -> Option<String> {
    if !is_word(program) {
        return None;
    }
    if !PROGRAMS.subcommands.has(program) {
        return Some(program.into());
    }
    // An option before the subcommand may take a value, or change what the subcommand runs.
    let word = |at: usize| args.get(at)?.literal().filter(|word| is_word(word));
    let subcommand = word(0)?;
    if PROGRAMS.groups.matches(&format!("{program}:{subcommand}")) {
        Some(format!("{program} {subcommand} {}", word(1)?))
    } else {
        Some(format!("{program} {subcommand}"))
    }
}

/// Whether it is a name, and not an option, a path or something that would blur into the next word.
fn is_word(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:+".contains(c))
}
