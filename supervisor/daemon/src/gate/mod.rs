//! Requests that wait for the operator. An answer is for one request, is used once, and expires.

mod card;
mod queue;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use execgate_ledger::Kind;
use execgate_protocol::{Always, Card, Event, GrantInfo, GrantKind, Outcome, Preview, Status, now_ms};
use sandbox_profiles::{Error, Result};
use serde_json::json;
use tokio::sync::watch;

pub use self::card::bound_files;
pub use self::queue::Gate;
use crate::admission::Case;
use crate::connection::Connection;
use crate::pipeline::grounds;
use crate::policy::Policy;
use crate::record::Ticket;
use crate::server::Peer;
use crate::sessions::Lease;
use crate::{Supervisor, grants};

#[derive(Clone)]
enum State {
    Waiting,
    Approved,
    Over(Outcome),
}

pub struct Held {
    pub case: Rc<Case>,
    pub ticket: Ticket,
    /// As its client sees it.
    pub card: Card,
    pub preview: RefCell<Option<Preview>>,
    families: Option<Vec<String>>,
    state: watch::Sender<State>,
    lifetime: Duration,
    /// By the wall clock, which also runs while the machine sleeps.
    expires_ms: Cell<u64>,
    is_attended: Cell<bool>,
    /// The card is for a connection, whose command runs already.
    pub is_connection: bool,
    _session: Option<Lease>,
}

impl Held {
    pub fn card_for_operator(&self) -> Card {
        Card { preview: self.preview.borrow().clone(), ..self.card.clone() }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(*self.state.borrow(), State::Waiting)
    }

    pub fn is_denied(&self) -> bool {
        matches!(&*self.state.borrow(), State::Over(outcome) if outcome.status == Status::Denied)
    }

    /// Waits for the answer to a connection's card. The error is how the card ended instead.
    pub async fn approval(&self) -> std::result::Result<(), Box<Outcome>> {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Waiting)).await;
        if let State::Over(outcome) = &*self.state.borrow() { Err(outcome.clone().into()) } else { Ok(()) }
    }
}

pub enum Waited {
    /// The request has left the gate, and is the caller's to run.
    Approved,
    Over(Outcome),
}

impl Supervisor {
    /// Records the request and puts its card up.
    pub fn hold(self: &Rc<Self>, case: Case, session: Lease, policy: &Policy) -> Result<Rc<Held>> {
        if *self.stopping.borrow() {
            return Err(Error("the supervisor is stopping".into()));
        }
        case.check_pairing()?;
        self.gate.check_room(&case.key)?;
        let ticket = self.record.open_request(Kind::Request, &case, None)?;
        Ok(self.put_up(case, ticket, Some(session), policy))
    }

    /// Puts up a card for the one host in `case`'s rights. `fields` are the connection's in the ledger.
    pub fn hold_connection(self: &Rc<Self>, case: Case, fields: serde_json::Value) -> Result<Rc<Held>> {
        self.gate.check_room(&case.key)?;
        let policy = self.policy()?;
        let ticket = self.record.open_connection(&case, fields)?;
        Ok(self.put_up(case, ticket, None, &policy))
    }

    fn put_up(
        self: &Rc<Self>,
        case: Case,
        ticket: Ticket,
        session: Option<Lease>,
        policy: &Policy,
    ) -> Rc<Held> {
        let is_connection = session.is_none();
        let granted = self.grants.families(&case.key);
        let grounds = grounds(&case, &granted);
        let families = grounds.families_on_offer();
        let expires_ms = now_ms() + policy.card_expiry.as_millis() as u64;
        let card = card::for_request(&ticket.id, &case, &grounds, expires_ms);
        let card = if is_connection { card::for_connection(card, &case) } else { card };
        self.notifier.announce(&policy.notify, &card);
        let held = Rc::new(Held {
            expires_ms: Cell::new(card.expires_ms),
            lifetime: policy.card_expiry,
            state: watch::Sender::new(State::Waiting),
            // No client can take a connection's card up.
            is_attended: Cell::new(is_connection),
            is_connection,
            case: Rc::new(case),
            _session: session,
            preview: RefCell::default(),
            ticket,
            card,
            families,
        });
        self.gate.add(held.clone());
        self.changed.send_replace(());
        tokio::task::spawn_local(self.clone().expire(held.ticket.id.clone(), held.state.subscribe()));
        held
    }

    async fn expire(self: Rc<Self>, id: String, mut state: watch::Receiver<State>) {
        while let Some(left) = self.unexpired(&id).map(|held| held.expires_ms.get().saturating_sub(now_ms()))
        {
            let _ = tokio::time::timeout(Duration::from_millis(left), state.changed()).await;
        }
    }

    /// The held request `id`. One whose time is up is closed here and now.
    fn unexpired(&self, id: &str) -> Option<Rc<Held>> {
        let held = self.gate.get(id)?;
        if now_ms() < held.expires_ms.get() {
            return Some(held);
        }
        let is_approved = matches!(*held.state.borrow(), State::Approved);
        let reason =
            if is_approved { "its client did not come back in time" } else { "nobody answered in time" };
        self.close_card(id, Status::Expired, None, Some(reason.into()));
        None
    }

    pub fn close_card(
        &self,
        id: &str,
        status: Status,
        decided_by: Option<&str>,
        reason: Option<String>,
    ) -> Option<Outcome> {
        let held = self.gate.remove(id)?;
        let mut outcome = held.case.outcome(id, status, decided_by, reason);
        if held.is_connection {
            self.record
                .close_connection(&held.ticket, &json!({ "status": status, "reason": outcome.reason }));
            self.changed.send_replace(());
        } else {
            outcome = self.conclude(&held.ticket, &held.case, outcome);
        }
        held.state.send_replace(State::Over(outcome.clone()));
        Some(outcome)
    }

    pub fn waiting_card(&self, id: &str) -> Result<Rc<Held>> {
        let held = self.unexpired(id).filter(|held| held.is_waiting());
        held.ok_or_else(|| {
            Error(format!("no request {id} is waiting: it was answered, cancelled or has expired"))
                .cure("`execgate pending` lists those that are")
        })
    }

    pub fn approve(&self, id: &str, always: Option<Always>, operator: &Peer) -> Result<Option<GrantInfo>> {
        let held = self.waiting_card(id)?;
        if always.is_some_and(|always| always.kind == GrantKind::Host) && !held.is_connection {
            return Err(Error("only a connection's card offers a host".into()));
        }
        let grant = always
            .map(
                |always| if held.is_connection { Always { kind: GrantKind::Host, ..always } } else { always },
            )
            .map(|always| grants::draft(&held.case, &held.card, held.families.as_deref(), always))
            .transpose()?;
        let info = grant.as_ref().map(|grant| grant.info.clone());
        if let Some(grant) = grant {
            self.record.act(Kind::Grant, "granted", operator.uid, &grant.info)?;
            self.grants
                .add(grant)
                .inspect_err(|_| _ = self.record.act(Kind::Grant, "revoked", operator.uid, &info))?;
        }
        self.record.add(
            Kind::Decision,
            &held.ticket,
            &json!({ "answer": "approved", "operator_uid": operator.uid }),
        )?;
        held.expires_ms.set(now_ms() + held.lifetime.as_millis() as u64);
        held.state.send_replace(State::Approved);
        if held.is_connection {
            self.gate.remove(id);
            self.record.close_connection(&held.ticket, &json!({ "status": "approved" }));
        }
        self.changed.send_replace(());
        Ok(info)
    }

    /// Also withdraws an approval that has not been used yet.
    pub fn deny(&self, id: &str, reason: Option<String>, operator: &Peer) -> Result<()> {
        let held = self.unexpired(id).map_or_else(|| self.waiting_card(id), Ok)?;
        let recorded = self.record.add(
            Kind::Decision,
            &held.ticket,
            &json!({ "answer": "denied", "operator_uid": operator.uid }),
        );
        self.close_card(id, Status::Denied, Some("operator"), reason);
        recorded
    }

    /// Attends a held request until it is answered, `wait_ms` have passed or the client goes.
    pub async fn wait_at_gate(&self, held: &Held, wait_ms: u64, client: &Connection) -> Result<Waited> {
        let id = &held.ticket.id;
        if held.is_attended.replace(true) {
            return Err(Error(format!("another client is attached to request {id}")));
        }
        let mut state = held.state.subscribe();
        let attend = async {
            if held.is_waiting() {
                let _ = client.send(&Event::Waiting(Box::new(held.card.clone()))).await;
            }
            client.given_up().await
        };
        let given_up = tokio::select! {
            biased;
            reason = attend => Some(reason),
            _ = state.wait_for(|state| !matches!(state, State::Waiting)) => None,
            () = tokio::time::sleep(Duration::from_millis(wait_ms)) => None,
        };
        held.is_attended.set(false);
        if let Some(reason) = given_up {
            self.close_card(id, Status::Cancelled, None, Some(reason.into()));
        }
        self.unexpired(id);
        let state = held.state.borrow().clone();
        Ok(match state {
            State::Over(outcome) => Waited::Over(outcome),
            State::Waiting => Waited::Over(held.case.outcome(id, Status::NeedsApproval, None, None)),
            State::Approved => {
                self.gate.remove(id);
                held.state.send_modify(|_| ());
                Waited::Approved
            }
        })
    }
}
