//! Passages of output that were held back from an assistant, in `held.json`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use execgate_filter::Passage;
use execgate_ledger::{Keys, Kind};
use execgate_protocol::{Quarantined, now_ms};
use sandbox_profiles::Result;
use serde::{Deserialize, Serialize};

use crate::Supervisor;
use crate::saved::{self, Sealed};
use crate::sessions::SessionKey;

const FORMAT: u32 = 1;
/// For each user. Beyond this, the oldest is left to the ledger alone.
const MAX_HELD: usize = 256;

#[derive(Serialize, Deserialize)]
struct Held {
    #[serde(flatten)]
    item: Quarantined,
    workspace: String,
    is_released: bool,
    /// Whose command printed it. One that an older file leaves without counts as everyone's.
    uid: Option<u32>,
}

pub struct Passages {
    file: Sealed,
    all: RefCell<Vec<Held>>,
}

impl Passages {
    pub fn open(state: &Path, keys: &Arc<Keys>) -> Result<Self> {
        let file = Sealed::new(state, saved::HELD, FORMAT, keys);
        Ok(Self { all: RefCell::new(file.read("held passages")?), file })
    }

    fn select(&self, workspace: &str, is_released: bool) -> Vec<Quarantined> {
        let all = self.all.borrow();
        all.iter()
            .filter(|held| held.workspace == workspace && held.is_released == is_released)
            .map(|held| held.item.clone())
            .collect()
    }

    pub fn list(&self, workspace: &str) -> Vec<Quarantined> {
        self.select(workspace, false)
    }

    pub fn released(&self, workspace: &str) -> Arc<HashSet<String>> {
        Arc::new(self.select(workspace, true).into_iter().map(|item| item.id).collect())
    }

    /// Lets the passage through from now on, if it is one of this workspace's.
    pub fn release(&self, workspace: &str, id: &str) -> Result<Option<Quarantined>> {
        let mut all = self.all.borrow_mut();
        let Some(held) = all.iter_mut().find(|held| held.workspace == workspace && held.item.id == id) else {
            return Ok(None);
        };
        held.is_released = true;
        let item = held.item.clone();
        self.file.write(&*all).map(|()| Some(item))
    }
}

impl Supervisor {
    pub fn hold_passage(&self, key: &SessionKey, request: &str, passage: &Passage) -> Result<()> {
        let (mut all, workspace) = (self.passages.all.borrow_mut(), key.place.workspace.clone());
        if all.iter().any(|held| held.workspace == workspace && held.item.id == passage.id) {
            return Ok(());
        }
        let item = Quarantined {
            id: passage.id.clone(),
            path: format!("the output of {request}"),
            time_ms: now_ms(),
            reason: format!("it addresses the assistant: {}", passage.text.trim_end()),
            stored_at: self.passages.file.path.display().to_string(),
        };
        self.record.act(Kind::Quarantine, "quarantined", key.uid, &item)?;
        let is_own = |held: &Held| held.uid.is_none_or(|uid| uid == key.uid);
        let surplus = (all.iter().filter(|held| is_own(held)).count() + 1).saturating_sub(MAX_HELD);
        all.extract_if(.., |held| is_own(held)).take(surplus).for_each(drop);
        all.push(Held { item, workspace, is_released: false, uid: Some(key.uid) });
        self.passages.file.write(&*all)
    }
}
