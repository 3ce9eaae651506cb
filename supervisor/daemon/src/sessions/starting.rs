//! Finds a request its session, or has the launcher start one.

use std::os::fd::AsFd;
use std::rc::Rc;

use execgate_keeper::{Charter, Credentials, Launch};
use execgate_protocol::Place;
use sandbox_profiles::{Error, Profile, Result, Step};
use sha2::{Digest, Sha256};

use super::{Lease, Session, SessionKey, UNLIKE};
use crate::Supervisor;
use crate::helpers::Link;
use crate::policy::Policy;
use crate::server::Peer;

/// For each user. Past this, the session that has been idle longest makes room.
const MAX_SESSIONS: usize = 256;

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
        let session = Rc::new(Session::new(link, footing));
        self.sessions.open.borrow_mut().insert(key.clone(), session.clone());
        tokio::task::spawn_local(self.clone().hear(key.clone(), session.clone()));
        // A new launcher would lack the service's privileges, or inherit the air-gap's filter.
        let may_restart = self.service.is_none() && !self.network.is_gapped();
        if !self.sessions.launch(&launch, far.as_fd(), may_restart).await? {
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
}
