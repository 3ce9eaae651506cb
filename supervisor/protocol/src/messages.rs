//! The calls on the request socket, and their answers: the protocol that `docs/protocol.md` publishes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Board, Card, Class, ClientInfo, Finding, Mode, Outcome, Request, Status, Streams, Text, Window};

/// The first message of a call. Its shape is the same in every version.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Opening<C> {
    pub protocol: u32,
    /// Given by a client that can start a supervisor of its own build. An idle one of another build makes way.
    pub build: Option<String>,
    /// From `execgate pair`. It names the client, and sets its ceiling.
    pub token: Option<String>,
    pub call: C,
}

/// What the request socket takes.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// Replies with `Welcome`.
    Hello,
    Run {
        request: Box<Request>,
        #[serde(default)]
        streams: Streams,
    },
    Check {
        request: Box<Request>,
    },
    Attach {
        id: String,
        /// The name that the request was made under. A token overrides it.
        #[serde(default)]
        client: String,
        #[serde(default)]
        streams: Streams,
    },
    /// With `all`, also those that have ended.
    Jobs {
        all: bool,
    },
    JobLogs {
        id: String,
    },
    JobKill {
        id: String,
    },
    Profiles,
    Profile {
        name: Option<String>,
    },
    Status,
}

/// What a client sends after its opening, besides frames of input.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The answer to `NeedEnv`.
    Env(BTreeMap<String, Text>),
    StdinEnd,
    Resize(Window),
    /// Ends the request, whether it waits or runs. `Done` follows.
    Cancel,
}

/// What the supervisor sends, besides frames of output.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The profile passes these variables too.
    NeedEnv(Vec<String>),
    Waiting(Box<Card>),
    /// From here the client may send one frame of input, and one more after each `MoreStdin`.
    Started {
        id: String,
        terminal: bool,
        kept_bytes: u64,
    },
    MoreStdin,
    #[schemars(skip)]
    Board(Board),
    /// How many of how many entries have been checked.
    #[schemars(skip)]
    Progress(u64, u64),
    /// The supervisor is on its way out, and has done nothing with the call. Start another and repeat it.
    Retiring,
    Done(Box<Outcome>),
    /// The answer to any call but `Run` and `Attach`; the call decides its type.
    Reply(serde_json::Value),
    Error(String),
}

/// The reply to `Hello`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Welcome {
    pub version: String,
    /// The variables to send with a request. A final `*` matches any ending.
    pub variables: Vec<String>,
    /// Present if the call had a token.
    pub client: Option<ClientInfo>,
    /// A request that names no mode works on the session's copy of the workspace.
    #[serde(default)]
    pub is_in_review: bool,
}

/// The reply to `Check`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    pub class: Class,
    pub labels: Vec<String>,
    pub findings: Vec<Finding>,
    /// The parts that keep it from being a plain read.
    pub because: Vec<String>,
    /// `runs`, `asks` or `blocked`, under the mode, rules and grants as they are now.
    pub decision: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// That of the request that started it.
    pub id: String,
    pub command: String,
    pub client: String,
    pub workspace: String,
    pub session: String,
    pub started_ms: u64,
    /// `running` while any of its processes lives.
    pub status: Status,
    pub exit_code: Option<i32>,
    /// The ports of the host's loopback that lead to it.
    #[serde(default)]
    pub published: Vec<u16>,
}

/// The reply to `Status`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub pid: u32,
    pub version: String,
    pub system: bool,
    pub uptime_secs: u64,
    /// Absent while no policy is in force.
    pub mode: Option<Mode>,
    pub policy_error: Option<String>,
    #[serde(default)]
    pub airgap: bool,
    /// Jails have Landlock and seccomp, and no namespaces.
    #[serde(default)]
    pub reduced: bool,
    pub sessions: usize,
    pub pending: usize,
    pub jobs: usize,
}
