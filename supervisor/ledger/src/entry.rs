//! What the ledger holds, as its callers see it.

/// What an entry records. A request is `Intent, Outcome` or `Request, [Decision], [Intent], Outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A request that does not run at once.
    Request,
    /// The answer to a request.
    Decision,
    /// A command is about to start.
    Intent,
    /// How a request ended.
    Outcome,
    /// A standing permission changed. It belongs to no request.
    Grant,
    /// A file entered or left quarantine. It belongs to no request.
    Quarantine,
    /// A client was paired or revoked. It belongs to no request.
    Pairing,
    /// The policy's text changed.
    Policy,
    /// A secret was stored or removed.
    Secret,
    /// The ledger was exported.
    Export,
    /// Old content was removed. This entry's own never is.
    Prune,
    /// The ledger was taken over from an older format.
    Upgrade,
    /// A connection through the proxy was asked for. An `Outcome` follows.
    Connection,
    /// Held changes were applied, discarded or undone.
    Review,
    /// A request failed before it had a verdict.
    Refusal,
}

impl Kind {
    /// Every kind that this version writes.
    pub const ALL: [Self; 15] = [
        Self::Request,
        Self::Decision,
        Self::Intent,
        Self::Outcome,
        Self::Grant,
        Self::Quarantine,
        Self::Pairing,
        Self::Policy,
        Self::Secret,
        Self::Export,
        Self::Prune,
        Self::Upgrade,
        Self::Connection,
        Self::Review,
        Self::Refusal,
    ];

    /// The name that is stored and hashed, so a released one never changes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Decision => "decision",
            Self::Intent => "intent",
            Self::Outcome => "outcome",
            Self::Grant => "grant",
            Self::Quarantine => "quarantine",
            Self::Pairing => "pairing",
            Self::Policy => "policy",
            Self::Secret => "secret",
            Self::Export => "export",
            Self::Prune => "prune",
            Self::Upgrade => "upgrade",
            Self::Connection => "connection",
            Self::Review => "review",
            Self::Refusal => "refusal",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// One entry with its payload, as stored. Only [`Reader::verify`](crate::Reader::verify) checks hashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the ledger, from 1.
    pub seq: u64,
    /// Milliseconds since the Unix epoch, by the host's clock.
    pub time_ms: u64,
    pub kind: Kind,
    /// The sequence number of the first entry of the same request.
    pub subject: u64,
    /// Its hash in the chain, in hex.
    pub hash: String,
    /// Absent if it was pruned.
    pub payload: Option<Vec<u8>>,
}

/// What is stored with a new entry besides its payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras<'a> {
    /// What a command printed. The payload is to hold its digest.
    pub output: &'a [u8],
    /// A name by which [`Ledger::named`](crate::Ledger::named) finds the entry from now on.
    pub name: Option<&'a [u8]>,
}

/// A request with no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub subject: u64,
    /// Whether its command may have started.
    pub had_intent: bool,
}
