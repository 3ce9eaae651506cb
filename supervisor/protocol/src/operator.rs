//! The calls on the operator's socket, and their answers. They may change from one version to the next.

use serde::{Deserialize, Serialize};

use crate::{Call, Ceiling, Class, Detail, Job, Place, Request, Review, Settlement, Status, Streams, Text};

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
    /// Replies with the port of the host's loopback that leads to a job's `inner_port`.
    Publish {
        id: String,
        port: u16,
        inner_port: u16,
    },
    /// Replies with why the supervisor cannot connect to this port of the loopback, or with null. It tries only under
    /// the air-gap.
    Probe {
        port: u16,
    },
    /// Runs a waiting request on a throwaway copy, and replies with its card.
    Preview {
        id: String,
    },
    Reviews,
    Diff {
        review: String,
        detail: Detail,
    },
    Settle {
        review: String,
        settlement: Settlement,
    },
    Grants,
    Revoke {
        id: String,
    },
    /// Replies with `Paired`. With `replace`, a client of the same name is revoked.
    Pair {
        name: String,
        ceiling: Ceiling,
        replace: bool,
    },
    Clients,
    Unpair {
        name: String,
    },
    Quarantine {
        place: Place,
    },
    Release {
        place: Place,
        id: String,
    },
    SecretSet {
        name: String,
        value: Text,
        hosts: Vec<String>,
    },
    Secrets,
    SecretRemove {
        name: String,
    },
    /// Replies with `Rows`: the latest, or with `after` those that entries after that one settle, once there are any.
    LedgerList {
        limit: usize,
        filter: LedgerFilter,
        after: Option<u64>,
    },
    LedgerShow {
        id: String,
    },
    LedgerVerify {
        head: Option<String>,
    },
    /// The export comes as frames of output, and the reply is its verification.
    LedgerExport,
    LedgerHead,
    LedgerKey,
    LedgerPrune {
        before_ms: u64,
    },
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
    /// Connections to one host and port.
    Host,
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
    /// The sessions that may hold changes.
    pub reviews: Vec<Review>,
    /// Newest first.
    pub recent: Vec<Recent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub id: String,
    pub class: Class,
    /// Its card has gained a preview.
    pub is_previewed: bool,
    /// The start of it.
    pub command: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LedgerFilter {
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
    pub client: Option<String>,
    /// This folder, or one beneath it.
    pub workspace: Option<String>,
    pub status: Option<Status>,
    pub text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rows {
    /// Oldest first.
    pub rows: Vec<serde_json::Value>,
    /// The last entry that was looked at.
    pub last: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: String,
    pub set_ms: u64,
    /// If there are any, the proxy sends it to these, and a command gets only a stand-in.
    pub hosts: Vec<String>,
}
