//! One session, as the supervisor speaks with its keeper.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use execgate_keeper::{Answer, Credentials, Notice, Order, Question};
use execgate_ledger::Kind;
use sandbox_profiles::{Error, Profile, Result, Step};
use tokio::sync::{Mutex, mpsc, watch};

use super::SessionKey;
use crate::Supervisor;
use crate::helpers::{Link, is_hang_up};
use crate::network::Doors;

type Delivery = (Notice, Vec<OwnedFd>);
pub type Notices = mpsc::UnboundedReceiver<Delivery>;

pub struct Session {
    pub(super) link: Link,
    /// Who waits for the notices that carry each number.
    listeners: RefCell<HashMap<u64, mpsc::UnboundedSender<Delivery>>>,
    numbers: Cell<u64>,
    profile: Mutex<Option<Rc<Profile>>>,
    /// Why the keeper is gone, once it is.
    pub(super) ended: watch::Sender<Option<Error>>,
    pub(super) last_used: Cell<Instant>,
    /// Held while a script is screened, so that one session cannot occupy every worker.
    pub screening: Mutex<()>,
    pub doors: Doors,
    /// Whom its keeper runs as, and whether in the reduced tier.
    pub(super) footing: (Credentials, bool),
}

impl Session {
    pub(super) fn new(link: Link, footing: (Credentials, bool)) -> Self {
        Self {
            link,
            listeners: RefCell::default(),
            numbers: Cell::new(0),
            profile: Mutex::new(None),
            ended: watch::Sender::new(None),
            last_used: Cell::new(Instant::now()),
            screening: Mutex::new(()),
            doors: Doors::default(),
            footing,
        }
    }

    /// A new number, and the notices about it.
    pub fn listen(&self) -> (u64, Notices) {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.numbers.set(self.numbers.get() + 1);
        if self.ended.borrow().is_none() {
            self.listeners.borrow_mut().insert(self.numbers.get(), sender);
        }
        (self.numbers.get(), receiver)
    }

    /// If the keeper is gone, that shows as the end of its notices.
    pub async fn order(&self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        match self.link.send(order, descriptors).await {
            Err(error) if !is_hang_up(&error) => Err(error).step("reach the session's keeper"),
            _ => Ok(()),
        }
    }

    pub fn loss(&self) -> Error {
        self.ended.borrow().clone().unwrap_or_else(|| Error("the session's keeper was killed".into()))
    }

    pub async fn ask(&self, question: Question) -> Result<Answer> {
        self.ask_for_descriptors(question).await.map(|(answer, _)| answer)
    }

    pub async fn ask_for_descriptors(&self, question: Question) -> Result<(Answer, Vec<OwnedFd>)> {
        let (number, mut notices) = self.listen();
        self.order(&Order::Ask(number, Box::new(question)), &[]).await?;
        match notices.recv().await {
            Some((Notice::Answer(_, answer), descriptors)) => Ok((answer?, descriptors)),
            _ => Err(self.loss()),
        }
    }

    pub(super) async fn use_profile(&self, profile: &Rc<Profile>) -> Result<()> {
        let mut current = self.profile.lock().await;
        if !current.as_ref().is_some_and(|current| Rc::ptr_eq(current, profile)) {
            self.order(&Order::UseProfile(Box::new(Profile::clone(profile))), &[]).await?;
            *current = Some(profile.clone());
        }
        Ok(())
    }
}

/// A request's hold on its session, which is not retired while one exists.
#[derive(Clone)]
pub struct Lease(pub(super) Rc<Session>);

impl std::ops::Deref for Lease {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.last_used.set(Instant::now());
    }
}

impl Supervisor {
    /// Passes each of a keeper's notices to whoever waits for it, until the keeper is gone.
    pub(super) async fn hear(self: Rc<Self>, key: SessionKey, session: Rc<Session>) {
        let mut fatal = None;
        while let Ok((notice, descriptors)) = session.link.receive().await {
            let (number, is_last) = match &notice {
                Notice::Started { tag, .. } => (*tag, false),
                Notice::Ended(tag, ended) => (*tag, !ended.left_job),
                Notice::Answer(number, _) | Notice::Failed(number, _) | Notice::JobEnded(number) => {
                    (*number, true)
                }
                Notice::Door { .. } | Notice::Entrance { .. } | Notice::DoorGone(_) => {
                    self.hear_of_door(&session.doors, &notice, descriptors);
                    continue;
                }
                Notice::Quarantined(item) => {
                    self.record
                        .act(Kind::Quarantine, "quarantined", key.uid, item)
                        .and(self.note_owner(&key, &session.footing.0))
                        .unwrap_or_else(|error| tracing::error!("{error}"));
                    continue;
                }
                Notice::Fatal(error) => {
                    tracing::warn!("a keeper gave up: {error}");
                    fatal = Some(error.clone());
                    continue;
                }
            };
            let mut listeners = session.listeners.borrow_mut();
            listeners.get(&number).inspect(|listener| _ = listener.send((notice, descriptors)));
            if is_last {
                listeners.remove(&number);
            }
        }
        session.ended.send_replace(Some(fatal.unwrap_or_else(|| session.loss())));
        session.listeners.borrow_mut().clear();
        self.close_doors(&session.doors);
        self.sessions.open.borrow_mut().retain(|_, open| !Rc::ptr_eq(open, &session));
        self.grants.end_session(&key);
    }
}
