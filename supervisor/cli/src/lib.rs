//! The command line of operators. It is a library so that `execgated` can write its manual.

mod arguments;
mod attend;
mod commands;
mod doctor;
mod held_source;
mod ledger;
mod listings;
pub mod manual;
mod output;
mod pairing;
mod progress;
mod prompt;
mod request;
mod review;
mod secrets;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

const BUILD: &str = env!("EXECGATE_BUILD");
/// execgate itself failed.
const FAILED: u8 = 125;

pub fn main() -> ExitCode {
    let result =
        execgate_shim::this_shim().map_or_else(follow_arguments, |shim| commands::act_as_shim(&shim));
    ExitCode::from(result.unwrap_or_else(|error| {
        output::say(&error.0);
        FAILED
    }))
}

fn follow_arguments() -> execgate_client::Result<u8> {
    match arguments::Action::try_parse() {
        Ok(action) => commands::perform(action),
        Err(usage) => {
            if usage.use_stderr() {
                // It quotes the arguments.
                let lines: String = usage
                    .render()
                    .to_string()
                    .lines()
                    .map(|line| execgate_protocol::escape::line(line) + "\n")
                    .collect();
                let _ = output::write(rustix::stdio::stderr(), lines.as_bytes());
            } else {
                let _ = usage.print();
            }
            // Where the exit status is otherwise a command's, a mistake must not pass for one.
            let runs = std::env::args_os()
                .nth(1)
                .is_some_and(|word| ["run", "python", "attach"].iter().any(|name| word == *name));
            Ok(if runs && usage.use_stderr() { FAILED } else { usage.exit_code() as u8 })
        }
    }
}
