//! The supervisor, its helper processes and the console. They are kept out of `execgate`, which must
//! start quickly.

use execgate_client::Client;

const BUILD: &str = env!("EXECGATE_BUILD");

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|role| role == "console") {
        return execgate_console::main(Client::find(BUILD));
    }
    execgate_daemon::main(BUILD)
}
