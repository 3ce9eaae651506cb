//! Checks a chain from its first entry to its last, whether it comes from the ledger or from an export.

use serde::{Deserialize, Serialize};

use crate::chain::{self, ENTRY_VERSION, GENESIS, Hash, Link, Salt, hex};
use crate::entry::Kind;
use crate::head::{CHECKPOINT_EVERY, Claim, Head, PublicKey, Signature};

pub(crate) const MISSING: &str = "it is missing";
const NO_PAYLOAD: &str = "its payload is missing";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// How many entries are sound, counted from the first.
    pub entries: u64,
    /// The hash of the last sound entry in hex, or zeros if there is none.
    pub head: String,
    /// The entries up to this one have had their content pruned.
    pub pruned: u64,
    /// What the signatures were checked with.
    pub key: PublicKey,
    pub fault: Option<Fault>,
}

/// The first place where the ledger is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The bad or missing entry. 0 stands for any row numbered below 1, and for the ledger as a whole.
    pub seq: u64,
    /// A clause such as "its payload is missing".
    pub what: String,
}

/// An entry as it is found, with its content decrypted.
pub(crate) struct Found<'a> {
    pub seq: u64,
    pub version: u64,
    pub time_ms: u64,
    pub kind: &'a str,
    pub subject: u64,
    pub digest: Hash,
    pub hash: Hash,
    pub content: Option<(Salt, &'a [u8])>,
    pub checkpoint: Option<Signature>,
}

/// The part of the chain that has been found sound.
pub(crate) struct Walk {
    pub entries: u64,
    pub hash: Hash,
    key: PublicKey,
    /// A head that was kept elsewhere, which the chain must pass through.
    kept: Option<Head>,
    /// The last entry that a signature covers.
    signed: u64,
    /// Pruning takes content from the start, so none may be missing after some has been seen.
    has_content: bool,
    last_bare: u64,
    /// How far the prune entries say that they went.
    prunable: u64,
}

impl Walk {
    pub fn new(key: PublicKey, kept: Option<Head>) -> Self {
        Self {
            entries: 0,
            hash: GENESIS,
            key,
            kept,
            signed: 0,
            has_content: false,
            last_bare: 0,
            prunable: 0,
        }
    }

    pub fn fault_in_next(&self, what: impl Into<String>) -> Fault {
        Fault { seq: self.entries + 1, what: what.into() }
    }

    pub fn extend(&mut self, found: &Found) -> Result<(), Fault> {
        self.check(found).map_err(|what| self.fault_in_next(what))?;
        let Found { seq, hash, .. } = *found;
        match found.checkpoint {
            Some(signature) => {
                self.note_signature(seq, Claim::Checkpoint.holds(&self.key, seq, &hash, &signature))?
            }
            None if seq.is_multiple_of(CHECKPOINT_EVERY) => {
                return Err(self.fault_in_next("its signature is missing"));
            }
            None => {}
        }
        if self.kept.is_some_and(|kept| kept.seq == seq && kept.hash != hash) {
            return Err(self.fault_in_next(
                "it is not the entry that the head names: the ledger was cut back and went on",
            ));
        }
        (self.entries, self.hash) = (seq, hash);
        Ok(())
    }

    fn check(&mut self, found: &Found) -> Result<(), String> {
        let Found { seq, version, time_ms, subject, kind, .. } = *found;
        if seq != self.entries + 1 {
            return Err(MISSING.into());
        }
        if version != u64::from(ENTRY_VERSION) {
            return Err(format!("its version, {version}, is unknown"));
        }
        let link = Link {
            seq,
            time_ms,
            subject,
            previous: &self.hash,
            digest: &found.digest,
            kind: kind.as_bytes(),
        };
        if link.hash() != found.hash {
            return Err("its hash does not match its fields and the entry before it".into());
        }
        let is_prune = kind == Kind::Prune.name();
        match found.content {
            Some((salt, payload)) if chain::digest(&salt, payload) != found.digest => {
                return Err("its payload does not match its digest".into());
            }
            Some((_, payload)) if is_prune => {
                let payload = serde_json::from_slice::<serde_json::Value>(payload).unwrap_or_default();
                self.prunable = self.prunable.max(payload["prune"]["through"].as_u64().unwrap_or(0));
            }
            Some(_) => self.has_content = true,
            None if is_prune || self.has_content => return Err(NO_PAYLOAD.into()),
            None => self.last_bare = seq,
        }
        Ok(())
    }

    /// A chain that was hashed anew fits together, so any entry since the last signature may be the bad one.
    fn note_signature(&mut self, seq: u64, holds: bool) -> Result<(), Fault> {
        if !holds {
            let what = format!("the signature at entry {seq} does not cover the entries from here to there");
            return Err(Fault { seq: (self.signed + 1).min(seq), what });
        }
        self.signed = seq;
        Ok(())
    }

    /// Checks that the chain ends at `head`.
    pub fn end_at(&mut self, head: &Head) -> Result<(), Fault> {
        if head.is_signed_by(&self.key) && head.seq != self.entries {
            let what = if head.seq > self.entries { MISSING } else { "it comes after the signed end" };
            return Err(Fault { seq: head.seq.min(self.entries) + 1, what: what.into() });
        }
        self.note_signature(self.entries, head.hash == self.hash && head.is_signed_by(&self.key))
    }

    pub fn finish(self, walked: Result<(), Fault>) -> Verification {
        let fault = match self.kept {
            Some(kept) if !kept.is_signed_by(&self.key) => {
                Some(Fault { seq: 0, what: "the head was not signed with this ledger's key".into() })
            }
            _ if walked.is_err() => walked.err(),
            _ if self.last_bare > self.prunable => {
                Some(Fault { seq: self.prunable + 1, what: NO_PAYLOAD.into() })
            }
            Some(kept) if kept.seq > self.entries => Some(
                self.fault_in_next(format!("it is missing, and the head shows that there were {}", kept.seq)),
            ),
            _ => None,
        };
        Verification {
            entries: self.entries,
            head: hex(&self.hash),
            pruned: self.last_bare,
            key: self.key,
            fault,
        }
    }
}
