//! Turns the arguments of `bash` or `python3` into a command. An unusual form runs as that very program, and the
//! screen judges it as one.

use execgate_protocol::{Command, Text};

fn verbatim(program: &str, words: Vec<Text>) -> Command {
    Command::Argv([program.into()].into_iter().chain(words).collect())
}

/// The host's start-up files are not in the jail, so the options about them change nothing.
pub fn bash(mut words: Vec<Text>) -> Command {
    let Some((script, options)) = words.split_last() else { return verbatim("bash", words) };
    let takes_script = |option: &Text| match &option.0[..] {
        b"--login" | b"--norc" | b"--noprofile" | b"--" => Some(false),
        [b'-', letters @ ..]
            if !letters.is_empty() && letters.iter().all(|letter| b"cl".contains(letter)) =>
        {
            Some(letters.contains(&b'c'))
        }
        _ => None,
    };
    match options.iter().map(takes_script).collect::<Option<Vec<_>>>() {
        Some(options) if options.contains(&true) && !script.0.starts_with(b"-") => {
            Command::Shell(words.remove(options.len()))
        }
        _ => verbatim("bash", words),
    }
}

/// A script's path is the model's to choose, so it is opened in the jail and never here.
pub fn python(words: Vec<Text>) -> Command {
    match &words[..] {
        [option, code, args @ ..] if option.0 == b"-c" => {
            Command::Python { code: code.clone(), file: None, args: args.into() }
        }
        _ => verbatim("python3", words),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_script_is_taken_out_of_its_options() {
        let of = |line: &str| bash(line.split(' ').map(Text::from).collect());
        for line in ["-c ls", "-lc ls", "-c -l ls", "--noprofile --norc -c ls", "-c -- ls"] {
            assert_eq!(of(line), Command::Shell("ls".into()), "{line}");
        }
        for line in ["-ec ls", "-c ls name", "ls", "-l ls", "-c -l", "--version"] {
            assert_eq!(of(line).shown(), format!("bash {line}"));
        }
    }
}
