//! The supervisor's side of the launcher and the keepers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_keeper::{Answer, Charter, Credentials, Launch, Notice, Order, Question};
use execgate_ledger::Kind;
use execgate_protocol::Place;
use sandbox_profiles::{Error, Profile, Result, Step};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, mpsc, watch};

use crate::Supervisor;
use crate::helpers::{Helper, Link};
use crate::network::Doors;
use crate::policy::Policy;
use crate::server::Peer;

/// For each user. Past this, the session that has been idle longest makes room.
const MAX_SESSIONS: usize = 256;
const UNLIKE: &str = "this session is in use with other groups, or in another tier";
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
    /// Whom its keeper runs as, and whether in the reduced tier.
    footing: (Credentials, bool),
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
    pub fn new(system: bool) -> Self {
        let launcher = Helper::start(if system { "system-launcher" } else { "launcher" });
        Self { launcher: Mutex::new(launcher.ok()), open: RefCell::default() }
    }

    pub fn is_open(&self, key: &SessionKey) -> bool {
        self.open.borrow().contains_key(key)
    }

    pub fn count(&self, peer: &Peer) -> usize {
        self.open.borrow().keys().filter(|key| peer.sees(key.uid, &key.place.client)).count()
    }

    /// The key and the user of a session that `is_wanted`.
    pub fn find(&self, is_wanted: impl Fn(&SessionKey) -> bool) -> Option<(SessionKey, Peer)> {
        let open = self.open.borrow();
        let (key, session) = open.iter().find(|(key, _)| is_wanted(key))?;
        Some((key.clone(), session.footing.0.clone().into()))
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

    fn make_room(&self, uid: u32, most: usize) -> Result<()> {
        let mut open = self.open.borrow_mut();
        let own = || open.iter().filter(|(key, _)| key.uid == uid);
        if own().count() >= most {
            let oldest = own()
                .filter(|(_, session)| Self::is_unused(session))
                .min_by_key(|(_, session)| session.last_used.get());
            let key = oldest.ok_or_else(|| Error(format!("{most} sessions are busy already")))?.0.clone();
            open.remove(&key).inspect(|session| session.link.hang_up());
        }
        Ok(())
    }

    /// Ends the session for `key` if its keeper has other groups or another tier, and nothing is using it.
    async fn close_unlike(&self, key: &SessionKey, footing: &(Credentials, bool)) -> Result<()> {
        let is_unused =
            self.open.borrow().get(key).filter(|session| session.footing != *footing).map(Self::is_unused);
        match is_unused {
            Some(false) => {
                return Err(
                    Error(UNLIKE.into()).cure("Let its cards and jobs end, or name another with --session")
                );
            }
            Some(true) => {
                let session = self.open.borrow_mut().remove(key);
                Self::close(session.into_iter().collect()).await
            }
            None => {}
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
    pub fn serves(&self, uid: u32, policy: &Policy) -> bool {
        self.service.is_none() || uid != 0 || policy.system.allow_root
    }

    /// The session for `key`, started if need be, with its keeper told of `profile`.
    pub async fn session(
        self: &Rc<Self>,
        key: &SessionKey,
        peer: &Peer,
        profile: &Rc<Profile>,
    ) -> Result<Lease> {
        let policy = self.policy()?;
        if !self.serves(peer.uid, &policy) {
            return Err(Error("the service runs nothing as root".into())
                .cure("Ask as another user, or set `allow_root = true` under [system] in the policy"));
        }
        let caller = if self.service.is_some() { peer.credentials() } else { Credentials::default() };
        let footing = (caller, policy.is_reduced);
        self.sessions.close_unlike(key, &footing).await?;
        let known = self.sessions.open.borrow().get(key).cloned();
        let session = match known {
            Some(session) if session.footing == footing => session,
            Some(_) => return Err(Error(UNLIKE.into())),
            None => self.start_session(key, footing, profile, &policy).await?,
        };
        session.use_profile(profile).await?;
        Ok(Lease(session))
    }

    async fn start_session(
        self: &Rc<Self>,
        key: &SessionKey,
        footing: (Credentials, bool),
        profile: &Profile,
        policy: &Policy,
    ) -> Result<Rc<Session>> {
        self.sessions
            .make_room(key.uid, self.service.map_or(MAX_SESSIONS, |_| policy.system.user_sessions.get()))?;
        let (link, far) = Link::pair().step("make a channel to the keeper")?;
        let (launch, charter) = self.papers(key, &footing, profile, policy);
        // The channel is empty, so this does not wait.
        link.send(&charter, &[]).await.step("reach the keeper")?;
        let session = Rc::new(Session {
            link,
            listeners: RefCell::default(),
            numbers: Cell::new(0),
            profile: Mutex::new(None),
            ended: watch::Sender::new(None),
            last_used: Cell::new(Instant::now()),
            screening: Mutex::new(()),
            doors: Doors::default(),
            footing,
        });
        self.sessions.open.borrow_mut().insert(key.clone(), session.clone());
        tokio::task::spawn_local(self.clone().hear(key.clone(), session.clone()));
        // A new launcher would lack the service's privileges, or inherit the air-gap's filter.
        if !self
            .sessions
            .launch(&launch, far.as_fd(), self.service.is_none() && !self.network.is_gapped())
            .await?
        {
            self.has_lost_launcher.set(true);
            self.begin_stop();
            return Err(
                Error("the launcher was killed, so the supervisor is starting over".into()).cure("Ask again")
            );
        }
        Ok(session)
    }

    /// What the launcher is told of a new session, and what its keeper is.
    fn papers(
        &self,
        key: &SessionKey,
        (caller, is_reduced): &(Credentials, bool),
        profile: &Profile,
        policy: &Policy,
    ) -> (Launch, Charter) {
        let Place { workspace, home, .. } = key.place.clone();
        let (layout, stores) = (&self.layout, self.layout.state.join("workspaces"));
        let launch = Launch {
            caller: caller.clone(),
            store: stores
                .join(format!("{}-{}", key.uid, execgate_ledger::hex(&Sha256::digest(&workspace)[..16])))
                .into(),
            limit_cpus: profile.limits.cpus.is_some(),
            share: self.service.map(|_| policy.system.share()),
            is_reduced: *is_reduced,
        };
        // Each may be a link to another disk.
        let keys = ["keys", "keys/data.key", "keys/signing.key"].map(|name| layout.state.join(name));
        let sealed = [layout.state.clone()].into_iter().chain(keys).chain([
            stores,
            layout.run.clone(),
            layout.config.clone(),
            layout.policy(),
        ]);
        (
            launch,
            Charter {
                workspace,
                home,
                review: crate::reviews::id_of(key),
                sealed: sealed.map(Into::into).collect(),
            },
        )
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
