//! Finds the keepers that can reach a workspace's quarantined files.
//!
//! Under the service those files lie in their callers' stores, which the supervisor cannot list. So
//! `quarantine-owners.json` says whose commands have had a file quarantined, and where.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use execgate_keeper::{Answer, Credentials, Question};
use execgate_protocol::{Place, Quarantined};
use sandbox_profiles::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::server::Peer;
use crate::sessions::SessionKey;
use crate::{Supervisor, admission, saved};

const FORMAT: u32 = 1;
/// How many workspaces are remembered for each user.
const MAX_PLACES: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Owner {
    caller: Credentials,
    place: Place,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    owners: Vec<Owner>,
}

pub struct Owners {
    path: PathBuf,
    /// Oldest first.
    all: RefCell<Vec<Owner>>,
}

impl Owners {
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join("quarantine-owners.json");
        let saved: Option<Saved> = saved::read(&path, "owners of quarantined files", FORMAT)?;
        Ok(Self { all: RefCell::new(saved.map(|saved| saved.owners).unwrap_or_default()), path })
    }
}

impl Supervisor {
    pub fn note_owner(&self, key: &SessionKey, caller: &Credentials) -> Result<()> {
        let (mut all, owner) =
            (self.owners.all.borrow_mut(), Owner { caller: caller.clone(), place: key.place.clone() });
        if self.service.is_none() || all.contains(&owner) {
            return Ok(());
        }
        let is_theirs = |known: &Owner| known.caller.uid == key.uid;
        all.retain(|known| !is_theirs(known) || known.place.workspace != key.place.workspace);
        if all.iter().filter(|known| is_theirs(known)).count() >= MAX_PLACES {
            all.extract_if(.., |known| is_theirs(known)).next();
        }
        all.push(owner);
        saved::write(&self.owners.path, &Saved { format: FORMAT, owners: all.clone() })
    }

    /// Puts `question` to the keeper of each user who may have files there. It fails only if all of them do.
    pub async fn ask_about_quarantine(
        self: &Rc<Self>,
        place: Place,
        question: impl Fn() -> Question,
        operator: &Peer,
    ) -> Result<Vec<Quarantined>> {
        admission::check_place(&place)?;
        let mut owners = self.owners.all.borrow().clone();
        owners.retain(|owner| owner.place.workspace == place.workspace);
        if owners.is_empty() && self.serves(operator.uid, &*self.policy()?) {
            owners.push(Owner { caller: operator.credentials(), place });
        }
        let (mut found, mut failure) = (None, None);
        for owner in owners {
            match self.ask_owner(owner, question()).await {
                Ok(items) => found.get_or_insert_with(Vec::new).extend(items),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match (found, failure) {
            (Some(items), _) => Ok(items),
            (None, Some(error)) => Err(error),
            (None, None) if matches!(question(), Question::Quarantine) => Ok(Vec::new()),
            (None, None) => Err(Error("nothing of this workspace is in quarantine".into())),
        }
    }

    async fn ask_owner(
        self: &Rc<Self>,
        Owner { caller, place }: Owner,
        question: Question,
    ) -> Result<Vec<Quarantined>> {
        let policy = self.policy()?;
        let (name, profile) = policy.profile(None)?;
        let key = SessionKey { uid: caller.uid, place, profile: name.clone() };
        // The session may be open with other groups by now.
        let open = self.sessions.find(|open| *open == key).filter(|_| self.service.is_some());
        let owner = open.map_or_else(|| caller.into(), |(_, owner)| owner);
        match self.session(&key, &owner, profile).await?.ask(question).await? {
            Answer::Quarantine(items) => Ok(items),
            other => Err(Error(format!("the keeper answered {other:?}"))),
        }
    }
}
