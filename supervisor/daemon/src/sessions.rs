//! The supervisor's side of the launcher and the keepers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_keeper::{Answer, Launch, Notice, Order, Question};
use execgate_ledger::Kind;
use execgate_protocol::Place;
use sandbox_profiles::{Error, Profile, Result, Step};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, mpsc, watch};

use crate::Supervisor;
use crate::helpers::{Helper, Link};
use crate::network::Doors;
use crate::server::Peer;

/// For each user. Past this, the session that has been idle longest makes room.
const MAX_SESSIONS: usize = 256;
const CANCELLING: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub uid: u32,
    pub place: Place,
    /// Profiles can differ in what they hide, so each has sessions of its own.
    pub profile: String,
}

type Delivery = (Notice, Vec<OwnedFd>);
pub type Notices = mpsc::UnboundedReceiver<Delivery>;

pub struct Session {
    link: Link,
    /// Who waits for the notices that carry each number.
    listeners: RefCell<HashMap<u64, mpsc::UnboundedSender<Delivery>>>,
    numbers: Cell<u64>,
    profile: Mutex<Option<Rc<Profile>>>,
    /// Why the keeper is gone, once it is.
    ended: watch::Sender<Option<Error>>,
    last_used: Cell<Instant>,
    /// Held while a script is screened, so that one session cannot occupy every worker.
    pub screening: Mutex<()>,
    pub doors: Doors,
}

impl Session {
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
            Err(error)
                if !matches!(
                    error.kind(),
                    std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::ConnectionReset
                ) =>
            {
                Err(error).step("reach the session's keeper")
            }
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

    async fn use_profile(&self, profile: &Rc<Profile>) -> Result<()> {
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
pub struct Lease(Rc<Session>);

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

pub struct Sessions {
    launcher: Mutex<Option<Helper>>,
    open: RefCell<HashMap<SessionKey, Rc<Session>>>,
}

impl Sessions {
    pub fn new() -> Self {
        Self { launcher: Mutex::new(Helper::start("launcher").ok()), open: RefCell::default() }
    }

    pub fn is_open(&self, key: &SessionKey) -> bool {
        self.open.borrow().contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.open.borrow().len()
    }

    /// Returns false if the launcher is gone, and `may_restart` is not set.
    async fn launch(&self, launch: &Launch, channel: BorrowedFd<'_>, may_restart: bool) -> Result<bool> {
        let mut launcher = self.launcher.lock().await;
        if let Some(running) = &*launcher
            && running.link.send(launch, &[channel]).await.is_ok()
        {
            return Ok(true);
        }
        if !may_restart {
            return Ok(false);
        }
        let started = launcher.insert(Helper::start("launcher").step("start the launcher")?);
        started.link.send(launch, &[channel]).await.step("reach the launcher").map(|()| true)
    }

    /// The map and the task that reads its notices hold a session; any other holder is a lease.
    fn is_unused(session: &Rc<Session>) -> bool {
        Rc::strong_count(session) <= 2
    }

    pub fn close_idle(&self, idle: Duration) {
        let is_idle =
            |session: &Rc<Session>| Self::is_unused(session) && session.last_used.get().elapsed() >= idle;
        self.open
            .borrow_mut()
            .extract_if(|_, session| is_idle(session))
            .for_each(|(_, session)| session.link.hang_up());
    }

    fn make_room(&self, uid: u32) -> Result<()> {
        let mut open = self.open.borrow_mut();
        let own = || open.iter().filter(|(key, _)| key.uid == uid);
        if own().count() >= MAX_SESSIONS {
            let oldest = own()
                .filter(|(_, session)| Self::is_unused(session))
                .min_by_key(|(_, session)| session.last_used.get());
            let key =
                oldest.ok_or_else(|| Error(format!("{MAX_SESSIONS} sessions are busy already")))?.0.clone();
            open.remove(&key).inspect(|session| session.link.hang_up());
        }
        Ok(())
    }

    /// Ends a client's sessions, once their requests have had a moment to be cancelled and recorded.
    pub async fn close_client(&self, client: &str) {
        let own = |key: &SessionKey| key.place.client == client;
        let deadline = Instant::now() + CANCELLING;
        let is_busy =
            || self.open.borrow().iter().any(|(key, session)| own(key) && !Self::is_unused(session));
        while is_busy() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let sessions =
            self.open.borrow_mut().extract_if(|key, _| own(key)).map(|(_, session)| session).collect();
        Self::close(sessions).await;
    }

    async fn close(sessions: Vec<Rc<Session>>) {
        sessions.iter().for_each(|session| session.link.hang_up());
        for session in sessions {
            let _ = session.ended.subscribe().wait_for(Option::is_some).await;
        }
    }

    /// Returns once every keeper, and so every jailed process, is gone.
    pub async fn close_all(&self) {
        let sessions = self.open.borrow().values().cloned().collect();
        Self::close(sessions).await;
        if let Some(mut launcher) = self.launcher.lock().await.take() {
            launcher.link.hang_up();
            let _ = launcher.process.wait().await;
        }
    }
}

impl Supervisor {
    /// The session for `key`, started if need be, with its keeper told of `profile`.
    pub async fn session(
        self: &Rc<Self>,
        key: &SessionKey,
        peer: &Peer,
        profile: &Rc<Profile>,
    ) -> Result<Lease> {
        let known = self.sessions.open.borrow().get(key).cloned();
        let session = match known {
            Some(session) => session,
            None => self.start_session(key, peer, profile).await?,
        };
        session.use_profile(profile).await?;
        Ok(Lease(session))
    }

    async fn start_session(
        self: &Rc<Self>,
        key: &SessionKey,
        peer: &Peer,
        profile: &Profile,
    ) -> Result<Rc<Session>> {
        self.sessions.make_room(key.uid)?;
        let (link, far) = Link::pair().step("make a channel to the keeper")?;
        let session = Rc::new(Session {
            link,
            listeners: RefCell::default(),
            numbers: Cell::new(0),
            profile: Mutex::new(None),
            ended: watch::Sender::new(None),
            last_used: Cell::new(Instant::now()),
            screening: Mutex::new(()),
            doors: Doors::default(),
        });
        self.sessions.open.borrow_mut().insert(key.clone(), session.clone());
        tokio::task::spawn_local(self.clone().hear(key.clone(), session.clone()));
        let digest = Sha256::digest(&key.place.workspace);
        let name = format!(
            "{}-{:032x}",
            key.uid,
            digest[..16].iter().fold(0, |sum: u128, byte| sum << 8 | u128::from(*byte))
        );
        let (layout, stores) = (&self.layout, self.layout.state.join("workspaces"));
        // Each may be a link to another disk.
        let keys = ["keys", "keys/data.key", "keys/signing.key"].map(|name| layout.state.join(name));
        let launch = Launch {
            uid: peer.uid,
            gid: peer.gid,
            store: stores.join(name).into(),
            review: crate::reviews::id_of(key),
            limit_cpus: profile.limits.cpus.is_some(),
            workspace: key.place.workspace.clone(),
            home: key.place.home.clone(),
            sealed: [
                &layout.state,
                &keys[0],
                &keys[1],
                &keys[2],
                &stores,
                &layout.run,
                &layout.config,
                &layout.policy(),
            ]
            .map(Into::into)
            .to_vec(),
        };
        // A new launcher would inherit the air-gap's filter, and its jails would have no loopback.
        if !self.sessions.launch(&launch, far.as_fd(), !self.network.is_gapped()).await? {
            self.begin_stop();
            return Err(
                Error("the launcher was killed, so the supervisor is starting over".into()).cure("Ask again")
            );
        }
        Ok(session)
    }

    /// Passes each of a keeper's notices to whoever waits for it, until the keeper is gone.
    async fn hear(self: Rc<Self>, key: SessionKey, session: Rc<Session>) {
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
