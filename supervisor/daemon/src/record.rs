//! What the supervisor writes into the ledger. Each payload is one JSON object.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use execgate_ledger::{Kind, Ledger, Syncer};
use execgate_protocol::{Class, Command, Mode, Outcome, Recent, Rights, Status, escape, now_ms};
use sandbox_profiles::{Error, Result, Step};
use serde::Serialize;
use serde_json::json;

use crate::admission::Case;

/// Leaves half of the promised 100 ms for the disk.
const SYNC_DELAY: Duration = Duration::from_millis(50);
const RECENT: usize = 50;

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
}

pub struct Record {
    ledger: RefCell<Ledger>,
    syncer: Syncer,
    is_sync_due: Rc<Cell<bool>>,
    recent: RefCell<VecDeque<Recent>>,
}

pub fn random_letters(count: usize) -> String {
    const LETTERS: &[u8; 16] = b"bcdfghjkmnpqrstx";
    let mut bytes = vec![0; count];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
        .expect("the kernel has random bytes");
    bytes.iter().map(|byte| char::from(LETTERS[usize::from(byte % 16)])).collect()
}

fn failure(error: execgate_ledger::Error) -> Error {
    Error(error.to_string())
}

impl Record {
    /// Closes the requests that the last supervisor left open. None of them is ever run again.
    pub fn open(path: &Path) -> Result<Self> {
        let ledger = Ledger::open(path).map_err(failure)?;
        let unfinished = ledger.unfinished().map_err(failure)?;
        let record = Self {
            syncer: ledger.syncer(),
            ledger: RefCell::new(ledger),
            is_sync_due: Rc::default(),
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
        let payload = serde_json::to_vec(payload).step("encode a ledger entry")?;
        let seq = self.ledger.borrow_mut().append(kind, subject, &payload).map_err(failure)?;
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
        let id = format!("{}{}", self.ledger.borrow().next_seq(), random_letters(3));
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
        };
        let subject = self.append(kind, None, &opened)?;
        Ok(Ticket { id, subject })
    }

    pub fn add(&self, kind: Kind, ticket: &Ticket, payload: &impl Serialize) -> Result<()> {
        self.append(kind, Some(ticket.subject), payload).map(drop)
    }

    pub fn close_request(&self, ticket: &Ticket, case: &Case, outcome: &Outcome) -> Result<()> {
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
        self.add(Kind::Outcome, ticket, outcome)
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
