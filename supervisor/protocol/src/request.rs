//! What a client asks to have run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FileCommand, Text};

/// Variables that tell the keeper where the caller's own settings are. They never reach a jail.
pub const LOOKUP_VARIABLES: [&str; 3] = ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "GIT_CONFIG_GLOBAL"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub command: Command,
    pub place: Place,
    /// Absolute, and inside the workspace.
    pub cwd: String,
    #[serde(default)]
    pub env: BTreeMap<String, Text>,
    #[serde(default = "usual_umask")]
    pub umask: u32,
    /// The policy's, if absent.
    pub profile: Option<String>,
    /// The policy's, if absent. Only an operator may ask for a looser one.
    pub mode: Option<Mode>,
    #[serde(default)]
    pub rights: Rights,
    /// No limit, if absent.
    pub timeout_ms: Option<u64>,
    #[serde(default)]
    pub background: bool,
    /// The size of a private terminal to run on, in place of pipes.
    pub terminal: Option<Window>,
    /// Asks for a shell script's `final_cwd`.
    #[serde(default)]
    pub report_cwd: bool,
    /// A later request of this client with the same key gets this one's outcome, and does not run.
    pub key: Option<String>,
}

fn usual_umask() -> u32 {
    0o022
}

impl Request {
    /// With no variable, right or time limit.
    pub fn new(command: Command, place: Place, cwd: String) -> Self {
        let (env, profile, mode, rights, timeout_ms, background, terminal, report_cwd, key) =
            Default::default();
        let umask = usual_umask();
        Self {
            command,
            place,
            cwd,
            env,
            umask,
            profile,
            mode,
            rights,
            timeout_ms,
            background,
            terminal,
            report_cwd,
            key,
        }
    }
}

/// With the calling user, this names a session.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// A token overrides it.
    pub client: String,
    /// Absolute, with no link in it.
    pub workspace: String,
    /// The caller's home folder.
    pub home: String,
    pub session: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// A script for bash.
    Shell(Text),
    /// A program and its arguments.
    Argv(Vec<Text>),
    /// `file` is the name that the code was read from. The code runs as sent, whatever the file holds by then.
    Python {
        code: Text,
        file: Option<String>,
        #[serde(default)]
        args: Vec<Text>,
    },
    /// Python as in a notebook's cell, in a warm interpreter of the project's virtualenv. The last expression's
    /// value is printed. Snippets that name the same `namespace` share their variables.
    Snippet {
        code: Text,
        namespace: Option<String>,
    },
    File(FileCommand),
}

impl Command {
    pub fn language(&self) -> &'static str {
        match self {
            Self::Shell(_) => "bash",
            Self::Argv(_) => "argv",
            Self::Python { .. } | Self::Snippet { .. } => "python",
            Self::File(_) => "file",
        }
    }

    /// The whole command, for people. It still needs escaping.
    pub fn shown(&self) -> String {
        let line =
            |words: &[Text]| words.iter().map(|word| quote(&word.spelled())).collect::<Vec<_>>().join(" ");
        match self {
            Self::Shell(script) => script.spelled().into_owned(),
            Self::Argv(argv) => line(argv),
            Self::Python { code, file: None, args } if args.is_empty() => code.spelled().into_owned(),
            Self::Snippet { code, namespace: None } => code.spelled().into_owned(),
            Self::Snippet { code, namespace: Some(name) } => {
                format!("# in the namespace {}\n{}", quote(name), code.spelled())
            }
            Self::File(file) => file.shown(),
            Self::Python { code, file, args } => {
                let call = format!("# python {} {}", quote(file.as_deref().unwrap_or("-c")), line(args));
                format!("{}\n{}", call.trim_end(), code.spelled())
            }
        }
    }

    /// The command's script and arguments.
    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        let (first, rest): (_, &[Text]) = match self {
            Self::Shell(script) => (Some(script), &[]),
            Self::Snippet { code, .. } => (Some(code), &[]),
            Self::File(file) => (Some(&file.path), &[]),
            Self::Argv(argv) => (None, argv),
            Self::Python { code, args, .. } => (Some(code), args),
        };
        first.into_iter().chain(rest)
    }
}

/// A word as it would be typed into a shell.
pub(crate) fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// From strictest to loosest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    None,
    #[default]
    Ask,
    Review,
    Auto,
}

impl std::fmt::Display for Mode {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RightKind {
    Read,
    Write,
    Secret,
    Host,
    Port,
}

impl std::fmt::Display for RightKind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// What a request asks for beyond its profile. Paths are absolute, with no link in them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rights {
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Stored secrets, each of which becomes the variable of its name.
    pub secrets: Vec<String>,
    /// `HOST[:PORT]` or `*.DOMAIN[:PORT]`. With no port, that is 80 and 443.
    pub hosts: Vec<String>,
    /// Of the host's loopback.
    pub ports: Vec<u16>,
}

impl Rights {
    /// Each right, with what it names.
    pub fn each(&self) -> impl Iterator<Item = (RightKind, String)> {
        let lists = [
            (RightKind::Read, &self.read),
            (RightKind::Write, &self.write),
            (RightKind::Secret, &self.secrets),
            (RightKind::Host, &self.hosts),
        ];
        let named =
            lists.into_iter().flat_map(|(kind, list)| list.iter().map(move |name| (kind, name.clone())));
        named.chain(self.ports.iter().map(|port| (RightKind::Port, port.to_string())))
    }

    /// Whether it asks for any way to the network.
    pub fn has_door(&self) -> bool {
        !self.hosts.is_empty() || !self.ports.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.each().next().is_none()
    }

    /// Each right in words.
    pub fn worded(&self) -> Vec<String> {
        let word = |(kind, name): (RightKind, String)| match kind {
            RightKind::Read => format!("read {}", quote(&name)),
            RightKind::Write => format!("read and write {}", quote(&name)),
            RightKind::Secret => format!("use the secret {}", quote(&name)),
            RightKind::Host => format!("connect to {name}"),
            RightKind::Port => format!("connect to port {name} of this machine"),
        };
        self.each().map(word).collect()
    }
}

/// How one connection attends a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Streams {
    /// The client will send input. Otherwise the command's input is empty.
    pub stdin: bool,
    /// The command's stderr shares its stdout's pipe, which keeps their order.
    pub merge: bool,
    /// How long to wait for the operator before answering `needs_approval`.
    pub wait_ms: u64,
    pub output: Filtering,
}

/// What is done to a command's output on its way to the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filtering {
    /// For a model: secrets are redacted, escapes neutralised and orders flagged.
    #[default]
    Text,
    /// For a program: secrets are redacted, and nothing else is changed.
    Binary,
    /// Only the request's own secrets are redacted. With a token, this means `binary`.
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}
