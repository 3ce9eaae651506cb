//! Holds, shows and applies the changes of a session in review mode.
//!
//! The changes are the upper folders of an overlay, which the caller mounts with `userxattr` and without
//! `redirect_dir`, `metacopy` or `index`. Neither they nor the real tree are trusted. The caller must be able to
//! read and write its own files whatever their modes, as it can with capabilities in its own user namespace.

mod bases;
mod choose;
mod classify;
mod content;
mod folder;
mod hunks;
mod index;
mod journal;
mod plan;
mod scan;
mod show;
mod stamp;
mod store;
mod survey;
mod swap;
#[cfg(test)]
mod tests;
mod upper;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use execgate_protocol::{Detail, Diff, Node, Settled, Settlement, Text, escape};
use rustix::time::ClockId;
use sandbox_profiles::{Result, Step};
use serde::{Deserialize, Serialize};

use folder::Folder;
use scan::Scan;
use stamp::Time;
use store::{Holding, JOURNAL, RESCUED, SHOWN, SINCE, UNDO};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    /// Absolute, and what changes are named by. The first root is the workspace, and a second is a common git folder.
    pub path: PathBuf,
    /// Where its files are read and written. No link may be on the way, unless it is `/proc/self/fd/N`.
    pub lower: PathBuf,
}

/// What to mount for one root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub root: Root,
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// A changed file or link.
pub struct Subject<'a> {
    /// Absolute.
    pub path: &'a Path,
    pub old: Option<&'a Node>,
    pub new: Option<&'a Node>,
}

pub type IsProtected<'a> = &'a dyn Fn(&Subject) -> bool;

/// The last diff that the operator saw.
#[derive(PartialEq, Serialize, Deserialize)]
struct Shown {
    token: String,
    /// The token of what is left of it.
    rest: String,
}

/// One session's held changes. Only one process at a time may have a store open.
pub struct Held {
    store: Folder,
    /// Where the user finds it.
    path: PathBuf,
    layers: Vec<Layer>,
    holdings: Vec<Holding>,
    /// Whatever has no base yet was first changed after this.
    since: Time,
    /// Nothing could write since the last survey.
    is_idle: bool,
    /// A quiet settle has changed an upper folder. Whoever mounts the overlay afresh clears this.
    pub has_dropped: bool,
}

const FIND: &str = "find the held changes";
const RECOVER: &str = "finish an interrupted apply, undo or discard";

impl Held {
    /// Also recovers. What is held for a root that is not given is kept, but neither shown nor applied.
    pub fn open(store: &Path, roots: Vec<Root>) -> Result<Self> {
        let layer = |root: Root| {
            let home = store.join(Holding::name_for(&root.path));
            Layer { root, upper: home.join("upper"), work: home.join("work") }
        };
        let layers = roots.into_iter().map(layer).collect();
        let (path, store) = (std::path::absolute(store).step(FIND)?, store::open(store)?);
        let since = store.stamp(SINCE).step(FIND)?.map_or((0, 0), |since| since.modified);
        let mut held =
            Self { store, path, layers, holdings: Vec::new(), since, is_idle: false, has_dropped: false };
        let _lock = held.store.lock().step(FIND)?;
        held.reload()?;
        Ok(held)
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Comes before each command that can write. It leaves the upper folders alone, and waits for one clock tick.
    pub fn begin(&mut self) -> Result<()> {
        let now = stamp::now(ClockId::Realtime);
        self.resume()?;
        if !self.is_idle || self.has_merged_folder().step(FIND)? {
            self.survey(false)?;
        }
        self.is_idle = false;
        self.advance(now)?;
        // File times come from the coarse clock. Once it has caught up, they tell before from after.
        for _ in (0..100).take_while(|_| stamp::now(ClockId::RealtimeCoarse) < now) {
            std::thread::sleep(Duration::from_micros(250));
        }
        Ok(())
    }

    /// Comes after each command, and now and then while jobs run.
    ///
    /// If `is_quiet`, nothing can write any more, and it drops needless copies from the upper folders. An overlay
    /// that stays mounted must then be mounted afresh before anything writes through it.
    pub fn settle(&mut self, is_quiet: bool) -> Result<()> {
        let now = stamp::now(ClockId::RealtimeCoarse);
        self.resume()?;
        self.survey(is_quiet)?;
        self.is_idle |= is_quiet;
        self.advance(now)
    }

    /// The overlay may be in use. The diff is remembered as the last one shown.
    pub fn diff(&mut self, detail: &Detail, is_protected: IsProtected) -> Result<Diff> {
        self.settle(false)?;
        let mut scan = self.scan(is_protected)?;
        let diff = show::diff(&self.holdings, &mut scan.items, detail).step(FIND)?;
        if !detail.is_glance {
            self.remember(Some(Shown { token: diff.token.clone(), rest: diff.token.clone() }))?;
        }
        Ok(Diff { can_undo: self.can_undo(), rescued: self.rescued().step(FIND)?, ..diff })
    }

    fn rescued(&self) -> io::Result<Vec<Text>> {
        let names = self.store.folder(RESCUED)?.map_or(Ok(Vec::new()), |folder| folder.names())?;
        Ok(names
            .iter()
            .take(1000)
            .map(|name| self.path.join(RESCUED).join(name).into_os_string().into())
            .collect())
    }

    pub fn can_undo(&self) -> bool {
        matches!(self.store.stamp(UNDO), Ok(Some(_)))
    }

    /// Whether the upper folders are empty. After a quiet settle, they hold only changes and touched files.
    pub fn is_empty(&self) -> bool {
        self.holdings.iter().all(|holding| holding.upper.names().is_ok_and(|names| names.is_empty()))
    }

    /// The overlay must be unmounted.
    pub fn perform(&mut self, what: &Settlement, is_protected: IsProtected) -> Result<Settled> {
        let _lock = self.store.lock().step(FIND)?;
        self.reload()?;
        let scan = self.settle(true).and_then(|()| self.scan(is_protected));
        // Dropping everything is the way out of any trouble, so it needs no readable tree.
        let drops_all = matches!(what, Settlement::Discard { paths } if paths.is_empty());
        let scan = if drops_all { scan.unwrap_or_default() } else { scan? };
        let current = show::token(&self.holdings, &scan.items);
        let shown: Option<Shown> = store::load(&self.store, SHOWN).or_else(|error| match drops_all {
            true => Ok(None),
            false => Err(error).step(FIND),
        })?;
        let is_rest = |shown: &Shown| shown.rest == current;

        let ((journal, settled), step) = match what {
            Settlement::Apply { paths, token, protected } => {
                let was_shown = match token {
                    Some(token) => {
                        *token == current || shown.iter().any(|it| it.token == *token && is_rest(it))
                    }
                    None => shown.as_ref().is_none_or(is_rest),
                };
                (plan::apply(&self.holdings, scan, paths, was_shown, *protected)?, "apply the changes")
            }
            Settlement::Discard { paths } => {
                (plan::discard(&self.holdings, &scan.items, paths)?, "discard the changes")
            }
            Settlement::Undo => (plan::undo(&self.store)?, "undo the last apply"),
        };
        let outcome = journal.run(&self.store).step(step);
        let outcome = outcome.map_err(|error| error.cure("`execgate diff` shows what is held now"));
        let reloaded = self.reload();
        outcome.and(reloaded)?;

        // The work is done. If this fails, the operator is at worst asked to look again.
        let _ = self.carry_over(shown.filter(|_| !drops_all), &current, is_protected);
        Ok(settled)
    }

    /// What is left of a diff still counts as shown. Once nothing is held, no diff is remembered.
    fn carry_over(&mut self, shown: Option<Shown>, before: &str, is_protected: IsProtected) -> Result<()> {
        let settled = self.settle(true);
        let Some(shown) = shown else { return self.remember(None) };
        let items = settled.and_then(|()| self.scan(is_protected))?.items;
        let rest = if shown.rest == before { show::token(&self.holdings, &items) } else { shown.rest };
        self.remember((!items.is_empty()).then_some(Shown { token: shown.token, rest }))
    }

    fn remember(&self, shown: Option<Shown>) -> Result<()> {
        match shown {
            _ if store::load(&self.store, SHOWN).is_ok_and(|known| known == shown) => Ok(()),
            Some(shown) => store::save(&self.store, SHOWN, &shown),
            None => self.store.remove(SHOWN),
        }
        .step("remember what was shown")
    }

    /// The caller holds the lock.
    fn reload(&mut self) -> Result<()> {
        self.holdings.clear();
        self.is_idle = false;
        journal::recover(&self.store).step(RECOVER)?;
        let holdings = self.layers.iter().map(|layer| Holding::open(&self.store, &layer.root));
        self.holdings = holdings.collect::<io::Result<_>>().step(FIND)?;
        for holding in &self.holdings {
            if let Ok(lower) = holding.lower() {
                holding.mirror_top(&lower).step(FIND)?;
            }
        }
        Ok(())
    }

    /// Tries again, if a recovery has failed.
    fn resume(&mut self) -> Result<()> {
        if self.holdings.len() == self.layers.len() {
            return Ok(());
        }
        let _lock = self.store.lock().step(FIND)?;
        self.reload()
    }

    fn survey(&mut self, is_quiet: bool) -> Result<()> {
        for holding in &mut self.holdings {
            self.has_dropped |= survey::run(holding, self.since, is_quiet).step(FIND)?;
        }
        Ok(())
    }

    /// Whether the user has made a folder that the session made too. What is held in it then needs bases.
    fn has_merged_folder(&self) -> io::Result<bool> {
        for holding in &self.holdings {
            let lower = holding.lower()?;
            if holding.bases.new_folders().any(|path| lower.stamp(path).map_or(true, stamp::is_folder)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Needs no sync, because an earlier time only finds more conflicts.
    fn advance(&mut self, now: Time) -> Result<()> {
        // The coarse clock lags by a tick. More than that means that the clock was set back.
        let is_lag = now < self.since && self.since < (now.0 + 1, now.1);
        if !is_lag {
            self.store.set_time(SINCE, now).step("note when the command began")?;
            self.since = now;
        }
        Ok(())
    }

    fn scan(&mut self, is_protected: IsProtected) -> Result<Scan> {
        let mut scan = scan::run(&mut self.holdings, self.since).step(FIND)?;
        classify::run(&mut self.holdings, &mut scan.items, is_protected).step(FIND)?;
        Ok(scan)
    }
}

/// Finishes or rolls back an interrupted apply, undo or discard. It waits for one that is under way.
pub fn recover(store: &Path) -> Result<()> {
    if !store.join(JOURNAL).try_exists().step(RECOVER)? {
        return Ok(());
    }
    let store = store::open(store)?;
    let _lock = store.lock().step(RECOVER)?;
    journal::recover(&store).step(RECOVER)
}

/// A longer path is not entered. One more name still fits in what the kernel takes.
fn is_too_deep(path: &Path) -> bool {
    path.as_os_str().len() > 3072
}

fn named(path: &Path) -> String {
    escape::line(&escape::start_of(&Text::from(path.as_os_str().to_owned()).spelled(), 300))
}

/// Puts the path in front of an error.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", named(path)))
}
