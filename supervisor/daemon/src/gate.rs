//! Requests that wait for the operator. An answer is for one request, is used once, and expires.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use execgate_ledger::Kind;
use execgate_protocol::{
    Always, Card, Event, GrantInfo, GrantKind, Outcome, Preview, Queued, Status, escape, now_ms,
};
use sandbox_profiles::{Error, Result};
use serde_json::json;
use tokio::sync::watch;

use crate::admission::Case;
use crate::connection::Connection;
use crate::pipeline::{grounds, texts};
use crate::policy::Policy;
use crate::record::Ticket;
use crate::server::Peer;
use crate::sessions::{Lease, SessionKey};
use crate::{Supervisor, grants};

/// How many cards one session, one client in one workspace, and one client may have. Nobody else's count.
const MAX_CARDS: [(usize, &str); 3] = [(64, "session"), (128, "workspace"), (512, "client")];

/// A card keeps its session open, and one client must not use those up.
const MAX_WAITING_SESSIONS: usize = 32;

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

/// In order of arrival.
#[derive(Default)]
pub struct Gate(RefCell<Vec<Rc<Held>>>);

impl Gate {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn ids(&self, wanted: impl Fn(&Held) -> bool) -> Vec<String> {
        self.0.borrow().iter().filter(|held| wanted(held)).map(|held| held.ticket.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<Rc<Held>> {
        self.0.borrow().iter().find(|held| held.ticket.id == id).cloned()
    }

    fn remove(&self, id: &str) -> Option<Rc<Held>> {
        self.0.borrow_mut().extract_if(.., |held| held.ticket.id == id).next()
    }

    /// The unanswered cards. Clients and workspaces take turns, so that a flood from one buries no other's.
    pub fn waiting(&self) -> Vec<Rc<Held>> {
        let (all, mut turns) = (self.0.borrow(), HashMap::new());
        let mut waiting: Vec<_> = all
            .iter()
            .filter(|held| held.is_waiting())
            .map(|held| {
                let SessionKey { uid, place, .. } = &held.case.key;
                (
                    *turns
                        .entry((uid, &place.client, &place.workspace, &place.session))
                        .and_modify(|turn| *turn += 1)
                        .or_insert(0),
                    held.clone(),
                )
            })
            .collect();
        waiting.sort_by_key(|(turn, _)| *turn);
        waiting.into_iter().map(|(_, held)| held).collect()
    }

    pub fn queue(&self) -> Vec<Queued> {
        let row = |held: Rc<Held>| Queued {
            id: held.card.id.clone(),
            class: held.card.class,
            is_previewed: held.preview.borrow().is_some(),
            command: escape::start_of(&held.card.command, 200),
        };
        self.waiting().into_iter().map(row).collect()
    }

    fn check_room(&self, key: &SessionKey) -> Result<()> {
        let (mut counts, mut sessions) = ([0; 3], HashSet::from([key.clone()]));
        for other in self.0.borrow().iter().map(|held| &held.case.key) {
            let client = other.uid == key.uid && other.place.client == key.place.client;
            sessions.extend(client.then(|| other.clone()));
            let workspace = client && other.place.workspace == key.place.workspace;
            for (count, is_shared) in counts.iter_mut().zip([
                workspace && other.place.session == key.place.session,
                workspace,
                client,
            ]) {
                *count += usize::from(is_shared);
            }
        }
        if sessions.len() > MAX_WAITING_SESSIONS {
            let error =
                Error(format!("this client has requests waiting in {MAX_WAITING_SESSIONS} sessions already"));
            return Err(error.cure("Have those answered first"));
        }
        match counts.into_iter().zip(MAX_CARDS).find(|(count, (most, _))| count >= most) {
            Some((_, (most, whose))) => {
                Err(Error(format!("this {whose} has {most} requests waiting already"))
                    .cure("Have those answered first"))
            }
            None => Ok(()),
        }
    }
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
        let (request, families) = (&case.request, grounds.families_on_offer());
        let mut card = Card {
            id: ticket.id.clone(),
            command: request.command.shown(),
            language: request.command.language().into(),
            cwd: request.cwd.clone(),
            workspace: request.place.workspace.clone(),
            client: request.place.client.clone(),
            uid: case.peer.uid,
            session: request.place.session.clone(),
            profile: case.key.profile.clone(),
            manner: [
                (case.on_copy, "on the session's copy of the workspace"),
                (case.is_reduced, "in the reduced tier"),
                (request.background, "in the background"),
                (request.terminal.is_some(), "on a terminal"),
                (request.timeout_ms.is_none(), "with no time limit"),
                (case.has_stdin && !grounds.is_understood(), "with input that is not shown here"),
            ]
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, words)| words.to_owned())
            .collect(),
            class: case.class(),
            labels: case.verdict.labels(),
            findings: case.verdict.findings(),
            because: texts(grounds.causes()),
            rights: request.rights.clone(),
            script_files: bound_files(&case),
            expires_ms: now_ms() + policy.card_expiry.as_millis() as u64,
            exact: grounds
                .admits_exact_grant()
                .then(|| grants::word_exact(&case, "this very command", "this folder")),
            family: families.as_deref().map(|families| grants::word_families(families, "this workspace")),
            preview: None,
        };
        if is_connection {
            card.manner = vec!["already, and a connection waits for the answer".into()];
            (card.because, card.findings, card.script_files) = Default::default();
            (card.exact, card.family) = (Some(grants::word_hosts(&case, "this workspace")), None);
        }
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
        self.gate.0.borrow_mut().push(held.clone());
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

/// The script files that exist, and so show on the card.
pub fn bound_files(case: &Case) -> Vec<String> {
    let files = case.verdict.script_files.iter().zip(case.digests.iter().skip(1));
    files.filter(|(_, digest)| *digest != "absent").map(|(file, _)| file.clone()).collect()
}
