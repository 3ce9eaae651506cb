//! The sessions that hold changes, in `reviews.json`. The changes themselves are their keepers' to read and apply.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use execgate_keeper::{Answer, Question, Reviewing};
use execgate_ledger::{Kind, hex};
use execgate_protocol::{Class, Detail, Diff, Job, Place, Review, Settled, Settlement, now_ms};
use sandbox_profiles::{Error, Result, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::admission::Case;
use crate::server::Peer;
use crate::sessions::{Session, SessionKey};
use crate::{Supervisor, saved};

const FORMAT: u32 = 1;
/// How long a settlement waits for the session's jobs. `git commit` leaves one for a moment.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    reviews: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    review: Review,
    gid: u32,
    #[serde(default)]
    groups: Vec<u32>,
    home: String,
    /// A crash now would leave its keeper something to finish.
    is_settling: bool,
    /// It has had a request since it was last found empty.
    #[serde(skip)]
    is_used: bool,
}

impl Entry {
    fn key(&self) -> SessionKey {
        let Review { uid, client, workspace, session, profile, .. } = self.review.clone();
        SessionKey { uid, place: Place { client, workspace, home: self.home.clone(), session }, profile }
    }
}

/// Also the name of the folder that holds the session's changes.
pub fn id_of(SessionKey { uid, place, profile }: &SessionKey) -> String {
    let Place { client, workspace, home, session } = place;
    hex(&Sha256::digest(format!("{uid}\0{client}\0{workspace}\0{home}\0{session}\0{profile}"))[..12])
}

pub struct Reviews {
    path: PathBuf,
    all: RefCell<Vec<Entry>>,
}

impl Reviews {
    pub fn open(state: &Path) -> Result<Self> {
        let path = state.join("reviews.json");
        let saved: Option<Saved> = saved::read(&path, "sessions in review", FORMAT)?;
        Ok(Self { all: RefCell::new(saved.map(|saved| saved.reviews).unwrap_or_default()), path })
    }

    pub fn list(&self) -> Vec<Review> {
        self.all.borrow().iter().map(|entry| entry.review.clone()).collect()
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Entry>)) -> Result<()> {
        let mut reviews = self.all.borrow().clone();
        change(&mut reviews);
        saved::write(&self.path, &Saved { format: FORMAT, reviews: reviews.clone() })?;
        self.all.replace(reviews);
        Ok(())
    }

    fn update(&self, id: &str, change: impl FnMut(&mut Entry)) -> Result<()> {
        self.change(|all| all.iter_mut().filter(|entry| entry.review.id == id).for_each(change))
    }

    /// Lists a request's session before the request can change its copy.
    pub fn note(&self, case: &Case) -> Result<()> {
        if !case.on_copy || case.class() == Class::Read {
            return Ok(());
        }
        let id = id_of(&case.key);
        if let Some(entry) = self.all.borrow_mut().iter_mut().find(|entry| entry.review.id == id) {
            entry.is_used = true;
            return Ok(());
        }
        let SessionKey { uid, place: Place { client, workspace, home, session }, profile } = case.key.clone();
        let review = Review { id, uid, client, workspace, session, profile, applied_ms: None };
        self.change(|all| {
            all.push(Entry {
                review,
                gid: case.peer.gid,
                groups: case.peer.groups.clone(),
                home,
                is_settling: false,
                is_used: true,
            })
        })
    }

    fn find(&self, id: &str) -> Result<Entry> {
        let found = self.all.borrow().iter().find(|entry| entry.review.id == id).cloned();
        found.ok_or_else(|| Error("that session holds no changes".into()))
    }
}

impl Session {
    pub async fn review<T: DeserializeOwned>(&self, question: &Reviewing) -> Result<T> {
        match self.ask(Question::Review(serde_json::to_string(question).step("ask the keeper")?)).await? {
            Answer::Review(answer) => serde_json::from_str(&answer).step("understand the keeper"),
            other => Err(Error(format!("the keeper answered {other:?}"))),
        }
    }
}

impl Supervisor {
    /// Changes outlast their profile, and are then judged by the policy's own.
    async fn ask_keeper<T: DeserializeOwned>(
        self: &Rc<Self>,
        entry: &Entry,
        question: Reviewing,
    ) -> Result<T> {
        let (policy, key) = (self.policy()?, entry.key());
        let (_, profile) = policy.profile(Some(&key.profile)).or_else(|_| policy.profile(None))?;
        let owner = Peer {
            uid: key.uid,
            gid: entry.gid,
            groups: entry.groups.clone(),
            pid: None,
            is_operator: false,
            pairing: None,
        };
        let owner = self.sessions.find(|open| *open == key).map_or(owner, |(_, owner)| owner);
        self.session(&key, &owner, profile).await?.review(&question).await
    }

    pub async fn diff(self: &Rc<Self>, id: &str, detail: Detail) -> Result<Diff> {
        let entry = self.reviews.find(id)?;
        let (was_open, is_whole) = (self.sessions.is_open(&entry.key()), detail.paths.is_empty());
        if !was_open {
            self.reviews
                .all
                .borrow_mut()
                .iter_mut()
                .filter(|entry| entry.review.id == id)
                .for_each(|entry| entry.is_used = false);
        }
        let diff: Diff = self.ask_keeper(&entry, Reviewing::Diff(detail)).await?;
        if !was_open && is_whole && diff.is_empty() && diff.rescued.is_empty() && !diff.can_undo {
            self.reviews.change(|all| all.retain(|entry| entry.review.id != id || entry.is_used))?;
        }
        Ok(diff)
    }

    pub async fn settle(
        self: &Rc<Self>,
        id: &str,
        settlement: Settlement,
        operator: &Peer,
    ) -> Result<Settled> {
        let entry = self.reviews.find(id)?;
        let (doing, done, applied_ms) = match settlement {
            Settlement::Apply { .. } => ("applying", "applied", Some(now_ms())),
            Settlement::Discard { .. } => ("discarding", "discarded", entry.review.applied_ms),
            Settlement::Undo => ("undoing", "undone", None),
        };
        let record = |act, name: &str, what| {
            let Review { client, workspace, session, .. } = &entry.review;
            self.record.act(
                Kind::Review,
                act,
                operator.uid,
                &json!({ "path": workspace, "client": client, "session": session, name: what }),
            )
        };
        record(doing, "asked", json!(settlement))?;
        self.record.sync().await?;
        let _ = tokio::time::timeout(PATIENCE, self.await_jobs(&entry.review)).await;
        self.reviews.update(id, |entry| entry.is_settling = true)?;
        let settled: Result<Settled> = self.ask_keeper(&entry, Reviewing::Settle(settlement)).await;
        let kept = match &settled {
            Ok(settled) => record(done, "changes", json!(settled)).and(
                self.reviews
                    .update(id, |entry| (entry.is_settling, entry.review.applied_ms) = (false, applied_ms)),
            ),
            Err(error) => record("failed", "reason", json!(error.0)).and(self.recover(&entry).await),
        };
        kept.unwrap_or_else(|error| tracing::error!("{error}"));
        self.changed.send_replace(());
        settled
    }

    async fn await_jobs(&self, review: &Review) {
        let is_its = |job: &Job| {
            (&job.client, &job.workspace, &job.session)
                == (&review.client, &review.workspace, &review.session)
        };
        while self.jobs.running().iter().any(is_its) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// A new keeper first finishes or rolls back what a killed one was doing.
    async fn recover(self: &Rc<Self>, entry: &Entry) -> Result<()> {
        let diff: Diff =
            self.ask_keeper(entry, Reviewing::Diff(Detail { is_glance: true, ..Detail::default() })).await?;
        for path in &diff.rescued {
            tracing::warn!(
                "an interrupted apply could not put back an original, which is kept as {:?}",
                path.spelled()
            );
        }
        let applied_ms = diff.can_undo.then(|| entry.review.applied_ms.unwrap_or_else(now_ms));
        self.reviews.update(&entry.review.id, |entry| {
            (entry.is_settling, entry.review.applied_ms) = (false, applied_ms)
        })
    }

    pub async fn recover_reviews(self: Rc<Self>) {
        let cut_short: Vec<_> =
            self.reviews.all.borrow().iter().filter(|entry| entry.is_settling).cloned().collect();
        for entry in cut_short {
            self.recover(&entry).await.unwrap_or_else(|error| tracing::error!("{error}"));
        }
    }
}
