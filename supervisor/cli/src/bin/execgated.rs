//! The supervisor, its helper processes, and the subcommands that are large or stay up. They are kept out of
//! `execgate`, which must start quickly.

use std::process::ExitCode;

use clap::Parser;
use execgate_client::Client;

const BUILD: &str = env!("EXECGATE_BUILD");

/// `execgate` has parsed these arguments once already, and has reported any mistake.
#[derive(Parser)]
enum Front {
    Console,
    Web(execgate_web::Options),
    Mcp(execgate_mcp::Options),
    Setup(execgate_setup::Options),
    Manual(execgate::manual::Options),
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_none_or(|role| role != "front") {
        return execgate_daemon::main(BUILD);
    }
    let client = Client::find(BUILD);
    let result = match Front::parse_from(std::env::args_os().skip(1)) {
        Front::Console => return execgate_console::main(client),
        Front::Manual(options) => execgate::manual::write(options),
        Front::Web(options) => client.and_then(|client| execgate_web::perform(client, options)),
        Front::Mcp(options) => client.and_then(|client| execgate_mcp::perform(client, options)),
        Front::Setup(options) => client.and_then(|client| execgate_setup::perform(client, options)),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!(
            "execgate: {}",
            error.0.lines().map(execgate_protocol::escape::line).collect::<Vec<_>>().join("\n    ")
        );
        125
    }))
}
