//! The command line, defined once for the parser, the help, the man pages and the completions.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use execgate_client::options::{self, CeilingOptions, Mode};
use execgate_protocol::Lasts;

/// Screens, gates, jails and records the commands that an AI assistant asks to run.
#[derive(Parser)]
#[command(name = "execgate", version, defer = true)]
pub enum Action {
    /// Run a shell script, or a program with no shell, in the jail
    Run(Run),
    /// Run Python in the jail, with the interpreter on PATH
    Python(Python),
    /// Say what the screen makes of a script, and why; runs nothing
    Check(Check),
    /// Show the cards of the requests that wait for an answer
    Pending(Json),
    /// Let a waiting request run, once
    Approve {
        id: String,
        /// Also save a grant, as worded on the card
        #[arg(long, value_name = "KIND")]
        always: Option<GrantKind>,
        /// How long the grant lasts: `session`, or a time such as 8h or 30d [default: 7d]
        #[arg(long = "for", value_name = "TIME", requires = "always", value_parser = lasts)]
        lasts: Option<Lasts>,
        #[command(flatten)]
        json: Json,
    },
    /// Refuse a waiting request
    Deny {
        id: String,
        /// What to tell its client
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
        #[command(flatten)]
        json: Json,
    },
    /// Come back to a request that needed approval, and run it once it has it
    Attach {
        id: String,
        #[command(flatten)]
        attending: Attending,
        /// The name that the request was made under
        #[arg(long, value_name = "NAME", default_value = "cli")]
        client: String,
    },
    /// Run a waiting request on a throwaway copy, and show its card with what it changed
    Preview {
        id: String,
        #[command(flatten)]
        json: Json,
    },
    /// Show the changes that sessions in review mode hold
    Diff(crate::review::Show),
    /// Make held changes in the real workspace
    Apply(crate::review::Apply),
    /// Drop held changes
    Discard(crate::review::Chosen),
    /// Reverse the last apply, and hold its changes again
    Undo(crate::review::Which),
    /// Answer cards, and watch jobs and history, on a full screen
    Console,
    /// Answer cards, review changes and search the ledger in a browser
    Web(execgate_web::Options),
    /// What runs in the background
    #[command(subcommand)]
    Jobs(Jobs),
    /// The operator's standing answers
    #[command(subcommand)]
    Grants(Grants),
    /// Serve an assistant's tools over MCP, on stdin and stdout
    Mcp(execgate_mcp::Options),
    /// Pair an assistant, send its commands through execgate and turn its own shell off
    Setup(execgate_setup::Options),
    /// Pair a host that only lets you name a shell, and make a bash and a python3 for it
    Shim {
        /// The folder to put them in, outside the workspace
        folder: PathBuf,
        /// The client's name
        #[arg(long, default_value = "shim")]
        name: String,
        /// The host reads output as bytes: redact secrets, and change nothing else
        #[arg(long)]
        binary: bool,
        #[command(flatten)]
        ceiling: CeilingOptions,
    },
    /// Make a token for an assistant or a program, with a ceiling on what it may ask for
    Pair {
        name: String,
        #[command(flatten)]
        ceiling: CeilingOptions,
        /// Let it work in any folder [default: only in this workspace]
        #[arg(long, conflicts_with = "workspace")]
        anywhere: bool,
        #[command(flatten)]
        json: Json,
    },
    /// The paired clients
    #[command(subcommand)]
    Clients(Clients),
    /// Start the supervisor if need be, and print the path of the socket that takes requests
    Socket,
    /// Protected files that a command made
    #[command(subcommand)]
    Quarantine(Quarantine),
    /// What jails may see and use
    #[command(subcommand)]
    Profile(Profile),
    /// The record of what was asked, decided and run
    #[command(subcommand)]
    Ledger(crate::ledger::Action),
    /// Values that a command can ask for, and that are redacted from output
    #[command(subcommand)]
    Secret(crate::secrets::Action),
    /// Run the supervisor in the foreground
    Serve {
        /// Serve every user, each as themselves; start as root
        #[arg(long)]
        system: bool,
        /// The user that the service runs as
        #[arg(long, requires = "system", default_value = "execgate")]
        user: String,
        /// The group whose members answer cards and read the ledger
        #[arg(long, value_name = "GROUP", requires = "system", default_value = "execgate-operators")]
        operators: String,
    },
    /// Say whether the supervisor runs, and what it holds
    Status(Json),
    /// End the supervisor and every jailed process
    Stop(Json),
    /// Try each layer for real, and say what to do about one that fails
    Doctor(Json),
    /// Write the man pages, and completions for bash, zsh and fish
    Manual(crate::manual::Options),
}

#[derive(Args, Clone, Copy)]
pub struct Json {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub options: Options,
    /// A script for bash
    #[arg(short = 'c', value_name = "SCRIPT", allow_hyphen_values = true, group = "command")]
    pub script: Option<OsString>,
    /// A file that holds the script
    #[arg(long, value_name = "PATH", group = "command")]
    pub file: Option<PathBuf>,
    /// A program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, group = "command", required_unless_present_any = ["script", "file"])]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub struct Python {
    #[command(flatten)]
    pub options: Options,
    /// The code
    #[arg(short = 'c', value_name = "CODE", allow_hyphen_values = true)]
    pub code: Option<OsString>,
    /// A file, unless there is -c, and then the arguments
    #[arg(value_name = "FILE", trailing_var_arg = true, required_unless_present = "code")]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub context: Context,
    /// The text is Python
    #[arg(long)]
    pub python: bool,
    /// The text
    #[arg(short = 'c', value_name = "TEXT", allow_hyphen_values = true, required_unless_present = "file")]
    pub text: Option<OsString>,
    /// A file that holds the text
    #[arg(long, value_name = "PATH", conflicts_with = "text")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub json: Json,
}

#[derive(Args)]
pub struct Where {
    /// The project's folder [default: the enclosing git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Requests of one session share /tmp, loopback and background jobs
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub session: String,
    /// Who is asking, for the card and the ledger
    #[arg(long, value_name = "NAME", default_value = "cli")]
    pub client: String,
}

#[derive(Args)]
pub struct Context {
    #[command(flatten)]
    pub place: Where,
    /// A profile from the policy
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// When to ask [default: the policy's, else ask]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Ask to read a path that the jail does not show
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// Ask to write a path that the jail cannot
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Ask for a stored secret, as the variable of that name
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Ask to connect to a host or *.DOMAIN; with no port, to 80 and 443
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Ask to connect to a service on this machine's loopback
    #[arg(long, value_name = "PORT")]
    pub allow_port: Vec<u16>,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub context: Context,
    #[command(flatten)]
    pub attending: Attending,
    /// End the command and all it started after this long; 0 means never [default: 600, or 0 with --background]
    #[arg(long, value_name = "SECS", value_parser = milliseconds)]
    pub timeout: Option<u64>,
    /// Approve this one request, as its operator
    #[arg(long)]
    pub yes: bool,
    /// A later request with this key gets this one's outcome, and does not run
    #[arg(long, allow_hyphen_values = true)]
    pub key: Option<String>,
    /// Start it as a job, and print its id
    #[arg(long, conflicts_with = "tty")]
    pub background: bool,
    /// Give it a private terminal
    #[arg(long)]
    pub tty: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Attending {
    /// How long to wait for an answer; 0 returns at once
    #[arg(long, value_name = "SECS", default_value = "180", value_parser = milliseconds)]
    pub wait: u64,
    /// Print one JSON object, with the output in it
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GrantKind {
    /// This very script; for a connection, its host and port
    Exact,
    /// Its program and subcommand
    Family,
}

#[derive(Subcommand)]
pub enum Jobs {
    /// List the running jobs
    List {
        /// Also those that have ended lately
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        json: Json,
    },
    /// Print what a job has written
    Logs { id: String },
    /// End a job and all it started
    Kill { id: String },
    /// Make a job's port reachable on this machine's loopback, until the job ends
    Publish {
        id: String,
        port: u16,
        /// The port to listen on; 0 picks a free one [default: the same]
        #[arg(long, value_name = "PORT")]
        on: Option<u16>,
    },
}

#[derive(Subcommand)]
pub enum Grants {
    /// List the grants in force
    List(Json),
    /// End a grant at once
    Revoke { id: String },
}

#[derive(Subcommand)]
pub enum Clients {
    /// List the paired clients, with their ceilings
    List(Json),
    /// End a client's token, its waiting requests and its jobs
    Revoke { name: String },
}

#[derive(Subcommand)]
pub enum Quarantine {
    /// List what is in this workspace's quarantine
    List {
        #[command(flatten)]
        place: Where,
        #[command(flatten)]
        json: Json,
    },
    /// Put a file back where the command made it
    Release {
        id: String,
        #[command(flatten)]
        place: Where,
    },
}

#[derive(Subcommand)]
pub enum Profile {
    /// List the profiles
    List(Json),
    /// Print a profile, with all that it extends
    Show {
        name: Option<String>,
        #[command(flatten)]
        json: Json,
    },
}

fn milliseconds(seconds: &str) -> Result<u64, &'static str> {
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| (0.0..=1e8).contains(seconds));
    seconds
        .map(|seconds| (seconds * 1000.0).ceil() as u64)
        .ok_or("give a number of seconds from 0 to 100000000")
}

fn lasts(text: &str) -> Result<Lasts, &'static str> {
    if text == "session" {
        return Ok(Lasts::Session);
    }
    options::seconds(text).map(Lasts::Seconds).map_err(|_| "give `session`, or a time such as 90s, 8h or 30d")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        <super::Action as clap::CommandFactory>::command().debug_assert();
    }
}
