//! `execgate`: the command line of operators.

fn main() -> std::process::ExitCode {
    execgate::main()
}
