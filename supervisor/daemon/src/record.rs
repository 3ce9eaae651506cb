//! What the supervisor writes into the ledger. Each payload is one JSON object.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use execgate_ledger::{Extras, Head, Keys, Kind, Ledger, Syncer, hex};
use execgate_protocol::{Class, Command, Mode, Outcome, Recent, Rights, Status, escape, now_ms};
use sandbox_profiles::{Error, Result, Step};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::admission::Case;

/// Leaves half of the promised 100 ms for the disk.
const SYNC_DELAY: Duration = Duration::from_millis(50);
const REFUSALS_A_MINUTE: u64 = 120;
const RECENT: usize = 50;
/// The note that holds the digest of the policy that was last recorded.
const POLICY_NOTE: &str = "policy";

/// A request's place in the ledger.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// The number of its first entry and three letters, so that a slip of the finger names no other request.
    pub id: String,
    subject: u64,
}

/// The payload of a request's first entry.
#[derive(Serialize)]
struct Opened<'a> {
    id: &'a str,
    uid: u32,
    pid: Option<i32>,
    client: &'a str,
    session: &'a str,
    workspace: &'a str,
    cwd: &'a str,
    source: &'a Command,
    profile: &'a str,
    mode: Mode,
    rights: &'a Rights,
    background: bool,
    class: Class,
    labels: Vec<String>,
    script_files: Vec<(&'a String, &'a String)>,
    decided_by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a String>,
}

/// The payload of its last.
#[derive(Serialize)]
struct Closed<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    output_sha256: String,
}

/// An outcome that has yet to be written.
struct Owed {
    subject: u64,
    payload: Vec<u8>,
    output: Vec<u8>,
}

pub struct Record {
    ledger: RefCell<Ledger>,
    pub syncer: Syncer,
    /// The number of the last entry.
    pub last: watch::Sender<u64>,
    /// These go first once the ledger can be written again.
    owed: RefCell<VecDeque<Owed>>,
    is_sync_due: Rc<Cell<bool>>,
    /// The minute of the last refusal, how many it has had, and how many have not been recorded since one was.
    refusals: Cell<(u64, u64, u64)>,
    recent: RefCell<VecDeque<Recent>>,
}

pub fn random_letters(count: usize) -> String {
    const LETTERS: &[u8; 16] = b"bcdfghjkmnpqrstx";
    let mut bytes = vec![0; count];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
        .expect("the kernel has random bytes");
    bytes.iter().map(|byte| char::from(LETTERS[usize::from(byte % 16)])).collect()
}

pub fn failure(error: execgate_ledger::Error) -> Error {
    Error(error.to_string())
}

/// An export prints a payload as it is, so it must be safe on a terminal.
fn encode(payload: &impl Serialize) -> Vec<u8> {
    let plain = serde_json::to_vec(payload).expect("a payload is plain data");
    if plain.iter().all(|byte| *byte < 0x7f) { plain } else { escape::json(payload).into_bytes() }
}

impl Record {
    /// Closes the requests that the last supervisor left open. None of them is ever run again.
    pub fn open(path: &Path, keys: &Arc<Keys>) -> Result<Self> {
        let ledger = Ledger::open(path, keys.clone()).map_err(failure)?;
        let unfinished = ledger.unfinished().map_err(failure)?;
        let record = Self {
            syncer: ledger.syncer(),
            last: watch::Sender::new(ledger.next_seq() - 1),
            owed: RefCell::default(),
            ledger: RefCell::new(ledger),
            is_sync_due: Rc::default(),
            refusals: Cell::default(),
            recent: RefCell::default(),
        };
        for request in unfinished {
            let (status, reason) = match request.had_intent {
                true => (Status::Unknown, "the supervisor died after starting it"),
                false => (Status::Cancelled, "the supervisor died before it was started"),
            };
            record.append(
                Kind::Outcome,
                Some(request.subject),
                &json!({ "status": status, "reason": reason }),
            )?;
        }
        Ok(record)
    }

    fn append(&self, kind: Kind, subject: Option<u64>, payload: &impl Serialize) -> Result<u64> {
        self.pay()?;
        self.write(kind, subject, &encode(payload), Extras::default())
    }

    pub fn pay(&self) -> Result<()> {
        let mut owed = self.owed.borrow_mut();
        while let Some(Owed { subject, payload, output }) = owed.front() {
            self.write(Kind::Outcome, Some(*subject), payload, Extras { output, name: None })?;
            owed.pop_front();
        }
        Ok(())
    }

    fn write(&self, kind: Kind, subject: Option<u64>, payload: &[u8], extras: Extras) -> Result<u64> {
        let seq = self.ledger.borrow_mut().append_with(kind, subject, payload, extras).map_err(failure)?;
        self.last.send_replace(seq);
        if !self.is_sync_due.replace(true) {
            let (is_due, syncer) = (self.is_sync_due.clone(), self.syncer.clone());
            tokio::task::spawn_local(async move {
                tokio::time::sleep(SYNC_DELAY).await;
                is_due.set(false);
                tokio::task::spawn_blocking(move || {
                    syncer.tidy().unwrap_or_else(|error| tracing::error!("{error}"))
                });
            });
        }
        Ok(seq)
    }

    /// Returns once all that has been written is on disk.
    pub async fn sync(&self) -> Result<()> {
        let syncer = self.syncer.clone();
        tokio::task::spawn_blocking(move || syncer.sync()).await.step("sync the ledger")?.map_err(failure)
    }

    pub fn open_request(&self, kind: Kind, case: &Case, decided_by: Option<&str>) -> Result<Ticket> {
        self.pay()?;
        let id = self.next_id();
        let (request, place) = (&case.request, &case.request.place);
        let opened = Opened {
            id: &id,
            uid: case.peer.uid,
            pid: case.peer.pid,
            client: &place.client,
            session: &place.session,
            workspace: &place.workspace,
            cwd: &request.cwd,
            source: &request.command,
            profile: &case.key.profile,
            mode: case.mode,
            rights: &request.rights,
            background: request.background,
            class: case.class(),
            labels: case.verdict.labels(),
            script_files: case.verdict.script_files.iter().zip(case.digests.iter().skip(1)).collect(),
            decided_by,
            key: request.key.as_ref(),
        };
        let name = case.key_name();
        let subject =
            self.write(kind, None, &encode(&opened), Extras { output: &[], name: name.as_deref() })?;
        Ok(Ticket { id, subject })
    }

    /// Opens the record of a connection that a process of `case`'s jail makes or is offered.
    pub fn open_connection(&self, case: &Case, mut fields: serde_json::Value) -> Result<Ticket> {
        self.pay()?;
        let (id, place) = (self.next_id(), &case.request.place);
        for (name, text) in [
            ("id", &id),
            ("client", &place.client),
            ("session", &place.session),
            ("workspace", &place.workspace),
        ] {
            fields[name] = text.clone().into();
        }
        fields["uid"] = case.peer.uid.into();
        Ok(Ticket { subject: self.write(Kind::Connection, None, &encode(&fields), Extras::default())?, id })
    }

    pub fn close_connection(&self, ticket: &Ticket, fields: &serde_json::Value) {
        self.owed.borrow_mut().push_back(Owed {
            subject: ticket.subject,
            payload: encode(fields),
            output: Vec::new(),
        });
        self.pay().unwrap_or_else(|error| tracing::error!(ticket.id, "{error}"));
    }

    fn next_id(&self) -> String {
        format!("{}{}", self.ledger.borrow().next_seq(), random_letters(3))
    }

    pub fn add(&self, kind: Kind, ticket: &Ticket, payload: &impl Serialize) -> Result<()> {
        self.append(kind, Some(ticket.subject), payload).map(drop)
    }

    pub fn close_request(
        &self,
        ticket: &Ticket,
        case: &Case,
        outcome: &Outcome,
        output: Vec<u8>,
    ) -> Result<()> {
        let command = escape::start_of(&case.request.command.shown(), 200);
        let mut recent = self.recent.borrow_mut();
        recent.truncate(RECENT - 1);
        recent.push_front(Recent {
            id: ticket.id.clone(),
            command,
            time_ms: now_ms(),
            status: outcome.status,
            exit_code: outcome.exit_code,
        });
        let payload = encode(&Closed { outcome, output_sha256: hex(&Sha256::digest(&output)) });
        self.owed.borrow_mut().push_back(Owed { subject: ticket.subject, payload, output });
        self.pay()
    }

    /// The request that was recorded under an idempotency key's name.
    pub fn named(&self, name: &[u8]) -> Result<Option<u64>> {
        self.ledger.borrow().named(name).map_err(failure)
    }

    /// Records the policy's text, unless it is what was last recorded. No file counts as an empty one.
    pub fn policy(&self, text: &[u8]) -> Result<()> {
        let (digest, known) =
            (Sha256::digest(text), self.ledger.borrow().note(POLICY_NOTE).map_err(failure)?);
        if known.map_or(text.is_empty(), |known| known == digest[..]) {
            return Ok(());
        }
        let policy = json!({ "sha256": hex(&digest), "text": String::from_utf8_lossy(text) });
        self.append(Kind::Policy, None, &json!({ "act": "changed", "policy": policy }))?;
        self.ledger.borrow().set_note(POLICY_NOTE, &digest).map_err(failure)
    }

    /// Has the policy recorded again when it is next read.
    pub fn forget_policy(&self) -> Result<()> {
        self.ledger.borrow().set_note(POLICY_NOTE, &[]).map_err(failure)
    }

    /// Records a request that failed before it had a verdict. These cost their client nothing, not even its budget, so
    /// a flood of them is only counted.
    pub fn refusal(&self, mut fields: serde_json::Value) {
        let (minute, (known, count, skipped)) = (now_ms() / 60_000, self.refusals.get());
        let count = if minute == known { count } else { 0 };
        fields["unrecorded_before"] = skipped.into();
        let is_recorded = count < REFUSALS_A_MINUTE && self.append(Kind::Refusal, None, &fields).is_ok();
        self.refusals.set((minute, count + 1, if is_recorded { 0 } else { skipped + 1 }));
    }

    /// Signs the last entry, and returns once that is on disk.
    pub async fn head(&self) -> Result<Head> {
        let head = self.ledger.borrow().head().map_err(failure)?;
        self.sync().await.map(|()| head)
    }

    /// Records something that is not a request: `act` was done to `what` by the user `uid`.
    pub fn act(&self, kind: Kind, act: &str, uid: u32, what: &impl Serialize) -> Result<()> {
        self.append(kind, None, &json!({ "act": act, "uid": uid, kind.name(): what })).map(drop)
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Recent> {
        self.recent.borrow().iter().cloned().collect()
    }
}
