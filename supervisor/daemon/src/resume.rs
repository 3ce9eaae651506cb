//! Coming back to a request, by its id or by its idempotency key. Nothing here runs a request a second time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use execgate_filter::filter_all;
use execgate_protocol::{Event, Hint, Outcome, Status, Streams};
use sandbox_profiles::{Error, Result, Step};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::admission::Case;
use crate::connection::Connection;
use crate::history::{self, Row};
use crate::pipeline::grounds;
use crate::relay::KINDS;
use crate::server::Peer;
use crate::{Supervisor, output};

/// The keys that a call is using.
#[derive(Default)]
pub struct Turns(RefCell<HashMap<Vec<u8>, Weak<Mutex<()>>>>);

/// A request as the ledger has it, with its kept output.
pub struct Recorded(Row, Vec<u8>);

impl Supervisor {
    /// Waits until no other call is using this request's key.
    pub async fn turn_of_key(&self, case: &Case, client: &Connection) -> Result<Option<OwnedMutexGuard<()>>> {
        let Some(name) = case.key_name() else { return Ok(None) };
        let lock = {
            let mut turns = self.turns.0.borrow_mut();
            turns.retain(|_, lock| lock.strong_count() > 0);
            let lock = turns.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name, Arc::downgrade(&lock));
            lock
        };
        tokio::select! {
            biased;
            turn = lock.lock_owned() => Ok(Some(turn)),
            reason = client.given_up() => Err(Error(reason.into())),
        }
    }

    pub async fn first_with_key(&self, case: &Case) -> Result<Option<Recorded>> {
        let Some(subject) = case.key_name().map(|name| self.record.named(&name)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let Recorded(row, kept) = self.recorded(subject.to_string()).await?;
        let request = &case.request;
        let rights = row.get("rights").and_then(|rights| Deserialize::deserialize(rights).ok());
        let fields = [
            ("source", json!(request.command)),
            ("cwd", json!(request.cwd)),
            ("workspace", json!(request.place.workspace)),
        ];
        let is_same = fields.iter().all(|(name, value)| row.get(*name) == Some(value))
            && rights.as_ref() == Some(&request.rights);
        if !is_same && !row.contains_key("pruned") {
            let error = Error(format!(
                "this key was used for request {}, with another command, folder or rights",
                history::id_of(&row)
            ));
            return Err(error.cure("Give each request a key of its own"));
        }
        Ok(Some(Recorded(row, kept)))
    }

    async fn recorded(&self, id: String) -> Result<Recorded> {
        self.record.pay()?;
        self.read_ledger(move |reader| {
            history::with_output(reader, &id).map(|(row, kept)| Recorded(row, kept))
        })
        .await
    }

    pub async fn attach(
        self: &Rc<Self>,
        id: &str,
        name: &str,
        streams: Streams,
        client: &Connection,
        peer: &Peer,
    ) -> Result<Outcome> {
        let fields = [
            ("id", json!(id)),
            ("uid", json!(peer.uid)),
            ("client", json!(peer.client(name))),
            ("kind", json!("request")),
        ];
        let is_own =
            |Recorded(row, _): &Recorded| fields.iter().all(|(name, value)| row.get(*name) == Some(value));
        let recorded = self.recorded(id.into()).await.ok().filter(is_own);
        let recorded = recorded.ok_or_else(|| Error(format!("this client has no request {id}")))?;
        if recorded.0.get("status") == Some(&json!(Status::Running)) {
            return Err(Error(format!("request {id} is running already")));
        }
        self.resume(recorded, streams, client, peer).await
    }

    /// Takes up a request that is at the gate, or tells how it ended.
    pub async fn resume(
        self: &Rc<Self>,
        Recorded(row, kept): Recorded,
        streams: Streams,
        client: &Connection,
        peer: &Peer,
    ) -> Result<Outcome> {
        let id = history::id_of(&row);
        if let Some(held) = self.gate.get(id) {
            // Input could be code, and the card did not say that there would be any.
            let stdin = streams.stdin && (held.case.has_stdin || grounds(&held.case, &[]).is_understood());
            return self.await_answer(held, Streams { stdin, ..streams }, client).await;
        }
        if row.contains_key("pruned") {
            return Ok(Outcome::new(
                Status::Unknown,
                Some("it was asked for before, and its record has been pruned".into()),
            ));
        }
        let mut outcome = Outcome::deserialize(&row).step("read the recorded outcome")?;
        match outcome.status {
            Status::NeedsApproval => {
                return Err(Error(format!("another client has just taken request {id} up")));
            }
            Status::Exited | Status::Signaled => {
                outcome.reason = Some("it has run already, and this is its record".into())
            }
            _ => {}
        }
        if memchr::memmem::find(&kept, b" bytes dropped]\n").is_some() {
            let message = "The ledger kept only the start and end of this output. A line marks the gap.";
            outcome.hints.push(Hint::new("output-cut", message));
        }
        if !kept.is_empty() {
            client.queue(&Event::Started {
                id: id.into(),
                terminal: false,
                kept_bytes: 2 * kept.len() as u64,
            });
            let settings = output::settings(streams.output, peer, &*self.policy()?);
            for (kind, bytes) in KINDS.into_iter().zip(output::split_kept(&kept)) {
                let filtered = settings.map(|settings| filter_all(&self.secrets.finder(), settings, bytes));
                client.queue_with(kind, |body| body.extend(filtered.as_deref().unwrap_or(bytes)));
            }
        }
        Ok(outcome)
    }
}
