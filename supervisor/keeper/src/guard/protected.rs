//! Files that the host runs later: the host's own become read-only, and a jail's must be harmless.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use super::covers::Kind;
use super::rules::{Alias, Protected};
use super::{Guard, IsHosts, quarantine};
use crate::git::config::{self, Entry};
use crate::git::harmless::Surroundings;
use crate::resolve::{Facts, Identity, read_exactly};

/// No harmless file is larger.
const MAX_JUDGED: u64 = 4 << 20;
const UNDO_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Records {
    /// The host's files as they were last seen, to know them again after their folder has moved.
    known: HashSet<(Identity, i128)>,
    /// The files that stay writable, each with the content that was last found harmless. They are read again
    /// while a jail runs, as a write through a memory map or another name raises no event.
    pub judged: BTreeMap<PathBuf, Vec<u8>>,
    /// By git folder and file name, so that it follows a repository that moves.
    baselines: HashMap<(Identity, OsString), Baseline>,
}

/// One git config file as the host left it.
#[derive(Default)]
struct Baseline {
    trusted: Vec<Entry>,
    /// With any harmless edits since.
    last_good: Vec<u8>,
    /// What `last_good` was before the host's latest edit. Another session's keeper may undo that "edit"
    /// at once; later, going back to it is a change like any other.
    before: Option<(Vec<u8>, Instant)>,
    path: PathBuf,
}

fn baseline_key(path: &Path) -> Option<(Identity, OsString)> {
    Some((Facts::at(path.parent()?)?.identity, path.file_name()?.to_owned()))
}

impl Records {
    pub fn drop_baseline(&mut self, path: &Path) {
        baseline_key(path).map(|key| self.baselines.remove(&key));
    }
}

impl Guard {
    /// Deals with a protected file that may have changed. Returns whether it is still there.
    pub(super) fn judge(&mut self, path: &Path, facts: &Facts, what: Protected, is_hosts: IsHosts) -> bool {
        // Git tries links out with one that names a neighbour, and any git folder there is guarded anyway.
        let stays =
            |target: PathBuf| what == Protected::GitPassage && target.file_name() == Some(target.as_os_str());
        if what.is_passage() && (facts.kind != FileType::Symlink || path.read_link().map_or(true, stays)) {
            return true;
        }
        let content =
            if facts.kind == FileType::RegularFile { read_exactly(path, MAX_JUDGED).ok() } else { None };
        let is_unchanged = content.is_some() && self.records.judged.get(path) == content.as_ref();
        if what == Protected::GitConfig
            && let Some(content) = &content
        {
            self.judge_config(path, content, || !is_unchanged && is_hosts(path, facts));
            return true;
        }
        // No jail can replace a file while a cover lies on it, but it can replace the folder.
        let folder = path.parent().and_then(Facts::at).map(|folder| folder.identity);
        let was_covered = self.covers.get(path).is_some_and(|cover| cover.folder == folder)
            && !self.records.judged.contains_key(path);
        if !is_unchanged
            && (was_covered
                || self.records.known.contains(&(facts.identity, facts.changed))
                || is_hosts(path, facts))
        {
            self.adopt(path, facts);
            return true;
        }
        let is_harmless = |content: &Vec<u8>| match what {
            _ if facts.links > 1 => false,
            _ if content.trim_ascii().is_empty() => true,
            Protected::GitPointer => self.surroundings(path).is_harmless_pointer(content),
            Protected::CommonDir => self.surroundings(path).is_harmless_commondir(content),
            _ => false,
        };
        let Some(content) = content.filter(is_harmless) else {
            self.take(path, "the host could run it later", None);
            return false;
        };
        self.records.judged.insert(path.to_owned(), content);
        true
    }

    fn adopt(&mut self, path: &Path, facts: &Facts) {
        self.records.judged.remove(path);
        self.records.known.insert((facts.identity, facts.changed));
        if !self
            .covers
            .get(path)
            .is_some_and(|cover| matches!(cover.kind, Kind::Masked(_)) && cover.file == facts.identity)
        {
            self.covers.set(path, Kind::Protected, facts);
        }
        if facts.kind == FileType::Symlink {
            self.follow(path, Alias::Like(path.to_owned()), path);
        }
        self.follow_other_names(path, facts, Alias::Protected);
    }

    fn surroundings<'a>(&'a self, path: &'a Path) -> Surroundings<'a> {
        Surroundings {
            folder: path.parent().unwrap_or(path),
            guarded: &self.rules.project,
            unguarded: &self.rules.unguarded,
        }
    }

    fn judge_config(&mut self, path: &Path, content: &[u8], is_hosts: impl FnOnce() -> bool) {
        let Some(key) = baseline_key(path) else { return };
        let (entries, is_understood) = config::parse(content);
        let mut baseline = self.records.baselines.remove(&key);
        let is_undone = baseline
            .as_ref()
            .and_then(|baseline| baseline.before.as_ref())
            .is_some_and(|(before, since)| before == content && since.elapsed() < UNDO_TIME);
        if is_undone || is_hosts() {
            let before = baseline.map(|old| (old.last_good, Instant::now())).filter(|_| !is_undone);
            baseline = Some(Baseline {
                trusted: entries.clone(),
                last_good: content.to_vec(),
                before,
                path: path.into(),
            });
            self.follow_config(path, path, &entries, 0);
        }
        let (place, trusted) =
            (self.surroundings(path), baseline.as_ref().map_or(&[][..], |baseline| &baseline.trusted));
        let may_stay = |entry: &&Entry| trusted.contains(entry) || place.may_add(entry, trusted);
        let added = entries.iter().find(|entry| !may_stay(entry));
        let removed =
            trusted.iter().find(|entry| !entries.contains(entry) && !Surroundings::may_remove(entry));
        let is_as_trusted = baseline.as_ref().is_some_and(|baseline| baseline.last_good == content);
        let fault = match added.or(removed) {
            Some(entry) => Some(format!("a command may not change {}", entry.name())),
            None => (!is_understood && !is_as_trusted).then(|| "it is not valid git config".to_owned()),
        };
        let good = match (&fault, &baseline) {
            (None, _) => content.to_vec(),
            (Some(_), Some(baseline)) if !is_as_trusted => baseline.last_good.clone(),
            (Some(_), _) => config::write(entries.iter().filter(may_stay)).into_bytes(),
        };
        if let Some(fault) = fault {
            self.take(path, &format!("{fault}, so the file was put back without that"), Some(&good));
        }
        if let Some(baseline) = baseline {
            self.records
                .baselines
                .insert(key, Baseline { last_good: good.clone(), path: path.into(), ..baseline });
        }
        self.records.judged.insert(path.to_owned(), good);
    }

    /// Puts back the host's config where a command deleted it and left the repository standing.
    pub(super) fn restore_deleted_configs(&mut self) {
        let is_gone = |key: &(Identity, OsString), path: &Path| {
            Facts::at(path).is_none()
                && baseline_key(path).as_ref() == Some(key)
                && path.with_file_name("HEAD").exists()
        };
        for (_, baseline) in self.records.baselines.iter().filter(|(key, baseline)| {
            !self.records.judged.contains_key(&baseline.path)
                && key.1 == "config"
                && is_gone(key, &baseline.path)
        }) {
            match quarantine::restore(&baseline.path, &baseline.last_good) {
                Ok(()) => self.restored.push(baseline.path.clone()),
                Err(error) => tracing::warn!("cannot restore {}: {error}", baseline.path.display()),
            }
        }
    }

    fn take(&mut self, path: &Path, reason: &str, replacement: Option<&[u8]>) {
        self.records.judged.remove(path);
        match quarantine::take(path, reason, replacement) {
            Ok(item) => self.quarantined.push(item),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => self.fault = Some(format!("cannot quarantine {}: {error}", path.display())),
        }
    }
}
