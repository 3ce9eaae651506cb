//! The open sessions, and when they end.

mod keeper;
mod starting;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_keeper::{Credentials, Launch};
use execgate_protocol::Place;
use sandbox_profiles::{Error, Result, Step};
use tokio::sync::Mutex;

pub use self::keeper::{Lease, Notices, Session};
use crate::helpers::{Helper, is_hang_up};
use crate::server::Peer;

const UNLIKE: &str = "this session is in use with other groups, or in another tier";
const CANCELLING: Duration = Duration::from_secs(3);
/// A keeper can be stuck in its caller's file system, which must not keep the last entries from the ledger.
const CLOSING: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub uid: u32,
    pub place: Place,
    /// Profiles can differ in what they hide, so each has sessions of its own.
    pub profile: String,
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
        if let Some(running) = &*launcher {
            match running.link.send(launch, &[channel]).await {
                Err(error) if is_hang_up(&error) => {}
                sent => return sent.step("reach the launcher").map(|()| true),
            }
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
        let deadline = tokio::time::Instant::now() + CLOSING;
        for session in sessions {
            let _ =
                tokio::time::timeout_at(deadline, session.ended.subscribe().wait_for(Option::is_some)).await;
        }
    }

    /// Returns once every keeper, and so every jailed process, is gone.
    pub async fn close_all(&self) {
        let sessions = self.open.borrow().values().cloned().collect();
        Self::close(sessions).await;
        if let Some(mut launcher) = self.launcher.lock().await.take() {
            launcher.link.hang_up();
            let _ = tokio::time::timeout(CLOSING, launcher.process.wait()).await;
        }
    }
}
