//! Carries out an apply, undo or discard so that a crash at any step leaves all of it or none.
//!
//! The journal is written three times: before anything is staged, before the real tree changes, and once all of
//! that is on the disk. Until the third, recovery rolls back. After it, recovery finishes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::io::{Error, ErrorKind, Result};
use std::path::Path;

use rustix::fs::RenameFlags;
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::bases::{Base, CHANGED};
use crate::folder::{Folder, required};
use crate::stamp::{self, Stamp, Time, agree};
use crate::store::{self, Holding, JOURNAL, RESCUED, SAVED, StoredRoot, UNDO};
use crate::swap::{self, Swap};
use crate::{at, content};

/// The finished journal of an apply, beside the files that it replaced.
const RECORD: &str = "record";

#[derive(Serialize, Deserialize)]
pub enum Action {
    Apply,
    /// Also gives files with the same content their new modification times, and leaves nothing held.
    ApplyAll(Vec<(usize, OsString, Stamp, Time)>),
    Undo,
    Discard(Vec<(usize, OsString)>),
    DiscardAll,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Phase {
    Staging,
    Swapping,
    Committed,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    phase: Phase,
    action: Action,
    pub roots: Vec<StoredRoot>,
    /// The name of the staging folder in each root.
    staging: String,
    pub swaps: Vec<Swap>,
}

/// A root whose real files change.
struct Site {
    lower: Folder,
    staging: Folder,
}

pub fn last_apply(store: &Folder) -> Result<Option<Journal>> {
    store.folder(UNDO)?.map_or(Ok(None), |undo| store::load(&undo, RECORD))
}

/// The caller holds the store's lock.
pub fn recover(store: &Folder) -> Result<()> {
    let Some(journal) = store::load::<Journal>(store, JOURNAL)? else { return Ok(()) };
    let mut holdings = journal.holdings(store)?;
    match journal.phase {
        Phase::Committed => journal.finish(store, &mut holdings)?,
        Phase::Staging | Phase::Swapping => journal.roll_back(store, &mut holdings)?,
    }
    for holding in &mut holdings {
        holding.save_bases()?;
    }
    for root in journal.changed_roots() {
        // On a read-only file system, even removing what is absent fails.
        if let Some(lower) = lower_if_any(&holdings[root])?
            && lower.stamp(&journal.staging)?.is_some()
        {
            lower.remove(&journal.staging)?;
            lower.sync_file_system()?;
        }
    }
    store.remove(SAVED)?;
    store.sync_file_system()?;
    store.remove(JOURNAL)?;
    store.sync()
}

/// A root that the user has deleted needs no repair.
fn lower_if_any(holding: &Holding) -> Result<Option<Folder>> {
    match holding.lower() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Journal {
    pub fn new(action: Action, roots: Vec<StoredRoot>, swaps: Vec<Swap>) -> Self {
        let (seconds, nanoseconds) = stamp::now(ClockId::Realtime);
        Self {
            phase: Phase::Staging,
            action,
            roots,
            staging: format!(".execgate-{seconds:x}{nanoseconds:08x}"),
            swaps,
        }
    }

    pub fn holdings(&self, store: &Folder) -> Result<Vec<Holding>> {
        self.roots.iter().map(|root| Holding::reopen(store, root)).collect()
    }

    fn changed_roots(&self) -> Vec<usize> {
        (0..self.roots.len()).filter(|root| self.swaps.iter().any(|swap| swap.root == *root)).collect()
    }

    /// Success and failure both end as a crash would, so recovery is no rarely used path.
    pub fn run(mut self, store: &Folder) -> Result<()> {
        let committed = self.commit(store);
        recover(store).and(committed)
    }

    fn enter(&mut self, phase: Phase, store: &Folder) -> Result<()> {
        self.phase = phase;
        store::save(store, JOURNAL, self)
    }

    fn commit(&mut self, store: &Folder) -> Result<()> {
        if self.swaps.is_empty() {
            return self.enter(Phase::Committed, store);
        }
        self.enter(Phase::Staging, store)?;
        let holdings = self.holdings(store)?;
        let mut sites = HashMap::new();
        for root in self.changed_roots() {
            let lower = holdings[root].lower()?;
            let staging = lower.make_folder(&self.staging).map_err(at(&holdings[root].path))?;
            sites.insert(root, Site { lower, staging });
        }
        let sync = || sites.values().try_for_each(|site| site.lower.sync_file_system());
        let saved = store.make_folder(SAVED)?;
        self.stage(store, &holdings, &sites, &saved)?;
        sync()?;

        self.enter(Phase::Swapping, store)?;
        let check = |swap: &Swap, is_clean: Result<bool>| {
            is_clean
                .and_then(|it| it.then_some(()).ok_or_else(|| Error::other(CHANGED)))
                .map_err(at(swap.path()))
        };
        for swap in swap::in_order(&self.swaps) {
            let Site { lower, staging } = &sites[&swap.root];
            check(swap, swap.forward(lower, staging))?;
        }
        sync()?;
        for swap in &mut self.swaps {
            let Site { lower, staging } = &sites[&swap.root];
            check(swap, swap.displaced_the_old(staging))?;
            let placed = lower.stamp(swap.path())?;
            if agree(swap.new, placed, Stamp::is_same_but_moved) {
                swap.new = placed;
            }
        }
        store::save(&saved, RECORD, self)?;
        store.sync_file_system()?;
        self.enter(Phase::Committed, store)
    }

    /// Copies each new file to its slot, and each old one to the store.
    fn stage(
        &mut self,
        store: &Folder,
        holdings: &[Holding],
        sites: &HashMap<usize, Site>,
        saved: &Folder,
    ) -> Result<()> {
        let undo =
            if matches!(self.action, Action::Undo) { Some(required(store.folder(UNDO)?)?) } else { None };
        // Names of one file stay names of one file, so that many links to a large one cannot fill the disk.
        let mut copies: HashMap<(usize, bool, Stamp), String> = HashMap::new();
        for swap in self.swaps.iter_mut().filter(|swap| !swap.is_only_mode()) {
            let site = &sites[&swap.root];
            let mut copy = |is_new, from: &Folder, path: &Path, stamp: Stamp, to: &Folder| {
                match copies.entry((swap.root, is_new, stamp)) {
                    Entry::Occupied(first) => to.make_hard_link(&swap.slot, first.get()),
                    Entry::Vacant(none) => {
                        content::copy(from, path, &stamp, to, none.insert(swap.slot.clone()))
                    }
                }
                .map_err(at(swap.path()))
            };
            if let Some(old) = swap.old.filter(|old| old.is_file() || old.is_link()) {
                copy(false, &site.lower, swap.path(), old, saved)?;
            }
            if let Some(new) = swap.new {
                match &undo {
                    Some(undo) => copy(true, undo, swap.slot.as_ref(), new, &site.staging)?,
                    None => copy(true, &holdings[swap.root].upper, swap.path(), new, &site.staging)?,
                }
                swap.new = Some(required(site.staging.stamp(&swap.slot)?)?);
            }
        }
        Ok(())
    }

    fn roll_back(&self, store: &Folder, holdings: &mut [Holding]) -> Result<()> {
        for root in self.changed_roots().into_iter().filter(|_| self.phase == Phase::Swapping) {
            let Some(lower) = lower_if_any(&holdings[root])? else { continue };
            let Some(staging) = lower.folder(&self.staging)? else { continue };
            for swap in swap::in_order(&self.swaps).rev().filter(|swap| swap.root == root) {
                swap.back(&lower, &staging).map_err(at(swap.path()))?;
                self.rescue(store, &staging, swap)?;
                // Moving a file out and back is no change by the user.
                let (bases, real) = (&mut holdings[root].bases, lower.stamp(swap.path())?);
                if let Some(base) =
                    bases.get(swap.path()).filter(|it| agree(it.stamp, real, Stamp::is_same_but_moved))
                {
                    bases.set(swap.path(), Base { stamp: real, ..base });
                }
            }
            lower.sync_file_system()?;
            store.sync_file_system()?;
        }
        Ok(())
    }

    /// Keeps a file of the user's that cannot go back, because a newer one of theirs is in its place.
    fn rescue(&self, store: &Folder, staging: &Folder, swap: &Swap) -> Result<()> {
        let stranded = staging.stamp(&swap.slot)?.filter(|it| it.is_file() || it.is_link());
        if let Some(file) = stranded.filter(|_| !agree(stranded, swap.new, Stamp::is_same_but_moved)) {
            let name = swap.path().file_name().unwrap_or_default().to_string_lossy();
            let name =
                format!("{}-{}-{}", &self.staging[1..], swap.slot, &name[..name.floor_char_boundary(100)]);
            let rescued = store.make_folder(RESCUED)?;
            rescued.remove(&name)?;
            content::copy(staging, swap.slot.as_ref(), &file, &rescued, &name)?;
        }
        Ok(())
    }

    fn finish(&self, store: &Folder, holdings: &mut [Holding]) -> Result<()> {
        let saved = store.folder(SAVED)?;
        for (root, holding) in holdings.iter_mut().enumerate() {
            if matches!(self.action, Action::ApplyAll(_) | Action::DiscardAll) {
                holding.upper.clear()?;
                holding.bases.clear();
            }
            let Some(lower) = lower_if_any(holding)? else { continue };
            let mut swaps = self.swaps.iter().filter(|swap| swap.root == root);
            match (&self.action, &saved) {
                (Action::Apply, _) => swaps.try_for_each(|swap| holding.release(&lower, swap))?,
                (Action::Undo, Some(saved)) => {
                    swaps.try_for_each(|swap| holding.hold_again(&lower, swap, saved))?
                }
                (Action::Discard(paths), _) => {
                    for (_, path) in paths.iter().filter(|it| it.0 == root) {
                        holding.discard(&lower, path.as_ref())?;
                    }
                }
                (Action::ApplyAll(touched), _) => {
                    for (_, path, was, time) in touched.iter().filter(|it| it.0 == root) {
                        if agree(Some(*was), lower.stamp(path)?, Stamp::is_same) {
                            // At worst a build is run again.
                            let _ = lower.set_time(path, *time);
                        }
                    }
                }
                (Action::Undo | Action::DiscardAll, _) => {}
            }
        }
        match self.action {
            Action::Undo => store.remove(UNDO),
            Action::Apply | Action::ApplyAll(_) if saved.is_some() => {
                store.remove(UNDO)?;
                store.rename(SAVED, store, UNDO, RenameFlags::NOREPLACE)
            }
            _ => Ok(()),
        }
    }
}
