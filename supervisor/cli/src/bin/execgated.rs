//! The supervisor and its helper processes. They are kept out of `execgate`, which must start quickly.

fn main() -> std::process::ExitCode {
    execgate_daemon::main(env!("EXECGATE_BUILD"))
}
