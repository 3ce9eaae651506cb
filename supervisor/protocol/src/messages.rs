//! The calls on each socket, and their answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Card, Class, Finding, Mode, Outcome, Place, Request, Status, Streams, Text, Window};

/// The first message on a connection. Its shape is the same in every version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening<C> {
    pub protocol: u32,
    /// Given by a client that can start a supervisor of its own build. An idle one of another build makes way.
    pub build: Option<String>,
    pub call: C,
}

/// What the request socket takes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    Run {
        request: Box<Request>,
        streams: Streams,
    },
    Check {
        request: Box<Request>,
    },
    Attach {
        id: String,
        client: String,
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

/// What the operator socket takes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OperatorCall {
    /// A call with the operator's authority: any mode, and everyone's jobs.
    Call(Call),
    /// A request that is approved as it is made.
    RunApproved {
        request: Box<Request>,
        streams: Streams,
    },
    Pending,
    Card {
        id: String,
    },
    Approve {
        id: String,
        always: Option<Always>,
    },
    Deny {
        id: String,
        reason: Option<String>,
    },
    Grants,
    Revoke {
        id: String,
    },
    Quarantine {
        place: Place,
    },
    Release {
        place: Place,
        id: String,
    },
    LedgerList {
        limit: usize,
    },
    LedgerShow {
        id: String,
    },
    LedgerVerify,
    /// A `Board` now, and another after each change.
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Always {
    pub kind: GrantKind,
    pub lasts: Lasts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    Exact,
    Family,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lasts {
    Session,
    Seconds(u64),
}

impl Default for Lasts {
    fn default() -> Self {
        Self::Seconds(7 * 24 * 60 * 60)
    }
}

impl std::fmt::Display for Lasts {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Session => write!(out, "for this session"),
            Self::Seconds(seconds) => write!(out, "for {}", crate::format_duration(*seconds)),
        }
    }
}

/// What a client sends after its opening, besides frames of input.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The answer to `NeedEnv`.
    Env(BTreeMap<String, Text>),
    StdinEnd,
    Resize(Window),
}

/// What the supervisor sends, besides frames of output.
#[derive(Debug, Serialize, Deserialize)]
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
    Board(Board),
    /// The supervisor is on its way out, and has done nothing with the call. Start another and repeat it.
    Retiring,
    Done(Box<Outcome>),
    /// The answer to any call but `Run` and `Attach`; the call decides its type.
    Reply(serde_json::Value),
    Error(String),
}

/// The reply to `Check`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked {
    pub class: Class,
    pub labels: Vec<String>,
    pub findings: Vec<Finding>,
    /// The parts that keep it from being a plain read.
    pub because: Vec<String>,
    /// `runs`, `asks` or `blocked`, under the mode, rules and grants as they are now.
    pub decision: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// That of the request that started it.
    pub id: String,
    pub command: String,
    pub workspace: String,
    pub session: String,
    pub started_ms: u64,
    /// `running` while any of its processes lives.
    pub status: Status,
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantInfo {
    pub id: String,
    pub kind: GrantKind,
    pub workspace: String,
    pub wording: String,
    /// Set if the grant ends with this session.
    pub session: Option<String>,
    pub expires_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantined {
    pub id: String,
    /// Where the jail put it.
    pub path: String,
    pub time_ms: u64,
    pub reason: String,
    /// Where its content lies now.
    pub stored_at: String,
}

/// One line of the console's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recent {
    pub id: String,
    pub command: String,
    pub time_ms: u64,
    pub status: Status,
    pub exit_code: Option<i32>,
}

/// All that the console shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Board {
    /// Every waiting request, in the order in which to answer them.
    pub waiting: Vec<Queued>,
    pub jobs: Vec<Job>,
    /// Newest first.
    pub recent: Vec<Recent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub id: String,
    pub class: Class,
    /// The start of it.
    pub command: String,
}

/// The reply to `Status`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub pid: u32,
    pub version: String,
    pub system: bool,
    pub uptime_secs: u64,
    /// Absent while the policy is broken.
    pub mode: Option<Mode>,
    pub policy_error: Option<String>,
    pub sessions: usize,
    pub pending: usize,
    pub jobs: usize,
}
