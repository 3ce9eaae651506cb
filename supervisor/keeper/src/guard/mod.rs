//! Keeps the exceptions inside a jail's folders true while the host and the jail change them.
//!
//! The guard scans the project and `/etc` once, and from then on follows inotify. An event only says where to
//! look: what is decided depends on what lies there now.

mod aliases;
pub mod covers;
mod hidden;
mod protected;
pub mod quarantine;
mod rules;
mod tree;
mod unwatched;
mod vacated;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use execgate_protocol::Quarantined;
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;
use sandbox_profiles::{LANDLOCK_COVERS_SOCKET_FILES, Result, sys};

use self::covers::{Covers, Kind};
pub use self::rules::{Protected, Rules};
use self::tree::{Change, Tree, keys_beneath};
use crate::git::harmless::{MAKES_GIT_FOLDER, is_git_folder};
use crate::resolve::{Facts, Identity};

const ETC: &str = "/etc";
/// Beneath a folder with a longer path, names could not be reached. Such a folder is covered whole.
const MAX_PATH: usize = 3800;

/// Says whether a file, as it now is, is certainly not a jail's work.
pub type IsHosts<'a> = &'a dyn Fn(&Path, &Facts) -> bool;
const THE_HOSTS: IsHosts = &|_, _| true;

pub struct Guard {
    pub rules: Rules,
    tree: Tree,
    pub covers: Covers,
    hidden: hidden::Hidden,
    records: protected::Records,
    vacated: vacated::Vacated,
    /// Folders without a watch, which are searched again around each request.
    unwatched: BTreeSet<PathBuf>,
    /// Places that have just gained a role, and are yet to be looked at.
    adoptions: Vec<PathBuf>,
    /// Places that have just lost one.
    unaliased: Vec<PathBuf>,
    /// The files whose other names have been searched for, with how many they had.
    searched: HashSet<(PathBuf, Identity, u32)>,
    /// The kernel's cookie for the last rename of a covered file, whose cover goes with it.
    moved_cover: Option<u32>,
    /// An old Landlock lets a jail connect to the host's sockets in the project.
    covers_sockets: bool,
    pub quarantined: Vec<Quarantined>,
    /// The host's git config files that a command deleted, and that are back.
    pub restored: Vec<PathBuf>,
    /// Something could not be kept true. The keeper ends the session's jails.
    pub fault: Option<String>,
}

impl Guard {
    /// Takes all that is there to be the host's.
    pub fn new(rules: Rules) -> Self {
        let mut guard = Self {
            rules,
            tree: Tree::default(),
            covers: Covers::default(),
            hidden: Default::default(),
            records: Default::default(),
            vacated: Default::default(),
            unwatched: BTreeSet::new(),
            adoptions: Vec::new(),
            unaliased: Vec::new(),
            searched: HashSet::new(),
            moved_cover: None,
            covers_sockets: sys::landlock_abi().is_ok_and(|abi| abi < LANDLOCK_COVERS_SOCKET_FILES),
            quarantined: Vec::new(),
            restored: Vec::new(),
            fault: None,
        };
        guard.tree.try_listening();
        guard.scan_all(THE_HOSTS);
        guard.finish_adoptions();
        guard
    }

    /// Readable when there are changes to absorb.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.tree.events()
    }

    /// Catches up with the changes so far. Returns false if more were still coming at `deadline`.
    pub fn absorb(&mut self, is_hosts: IsHosts, deadline: Instant) -> bool {
        loop {
            let wanted = |folder: &Path, name: &OsStr| {
                self.covers_sockets
                    || self.rules.is_telling(name.as_bytes())
                    || self.rules.has_telling_name(folder)
                    || folder.starts_with(ETC)
            };
            let Some(changes) = self.tree.changes(wanted) else {
                if self.vacated.await_change(self.tree.events()) {
                    continue;
                }
                return true;
            };
            for change in changes {
                match change {
                    Change::Unknown => self.scan_all(is_hosts),
                    Change::At { folder, name, is_folder, is_departure, cookie } => {
                        let path = folder.join(&name);
                        if is_folder && is_departure {
                            self.forget(&path);
                        }
                        if is_departure && cookie != 0 && self.covers.get(&path).is_some() {
                            self.moved_cover = Some(cookie);
                        } else if !is_departure && self.moved_cover == Some(cookie) {
                            self.covers.withdrawn.insert(path.clone());
                        }
                        self.examine(&path, is_hosts);
                        self.follow_git(&folder, &name, is_hosts);
                    }
                }
            }
            while let Some(path) = self.unaliased.pop() {
                self.examine(&path, is_hosts);
            }
            self.finish_adoptions();
            if Instant::now() > deadline && !self.vacated.is_waiting() {
                return false;
            }
        }
    }

    /// Looks again at what can change without an event.
    pub fn sweep(&mut self, is_hosts: IsHosts) {
        for path in self.records.judged.keys().cloned().collect::<Vec<_>>() {
            self.examine(&path, is_hosts);
        }
        self.finish_adoptions();
    }

    /// The last look before a request that could write returns.
    pub fn finish(&mut self, is_hosts: IsHosts) {
        self.search_unwatched(is_hosts);
        self.sweep(is_hosts);
        self.restore_deleted_configs();
    }

    pub fn release(&mut self, id: &str) -> Result<Quarantined> {
        let (path, item) =
            quarantine::release(id, |path| self.rules.role(path).protected == Some(Protected::GitConfig))?;
        self.examine(&path, THE_HOSTS);
        self.finish_adoptions();
        Ok(item)
    }

    fn follow_git(&mut self, folder: &Path, name: &Path, is_hosts: IsHosts) {
        if MAKES_GIT_FOLDER.iter().any(|part| name == Path::new(part)) {
            for inside in ["config", "config.worktree", "commondir", "hooks"] {
                self.examine(&folder.join(inside), is_hosts);
            }
        }
        if name == Path::new("index") || name == Path::new(".git") {
            self.hidden.stale.extend(self.hidden.files.keys().cloned());
        }
    }

    fn finish_adoptions(&mut self) {
        while let Some(path) = self.adoptions.pop() {
            self.examine(&path, THE_HOSTS);
        }
    }

    fn scan_all(&mut self, is_hosts: IsHosts) {
        let tracked = self.covers.paths().chain(self.hidden.files.keys());
        for path in tracked.cloned().chain(self.rules.project.clone()).chain([ETC.into()]).collect::<Vec<_>>()
        {
            self.examine(&path, is_hosts);
        }
        self.hidden.stale.extend(self.hidden.files.keys().cloned());
    }

    fn forget(&mut self, top: &Path) {
        self.tree.forget(top);
        self.covers.forget(top);
        self.unaliased.extend(self.rules.drop_aliases(top));
        for path in keys_beneath(&self.hidden.files, top) {
            self.hidden.files.remove(&path);
            self.hidden.stale.remove(&path);
        }
        for path in keys_beneath(&self.records.judged, top) {
            self.records.judged.remove(&path);
        }
    }

    /// Brings what is known of `top`, and of all beneath it, up to date.
    fn examine(&mut self, top: &Path, is_hosts: IsHosts) {
        let mut paths = vec![(top.to_owned(), false)];
        while let Some((path, is_plain_folder)) = paths.pop() {
            let facts = if is_plain_folder { None } else { Facts::exactly(&path) };
            let is_folder = is_plain_folder || facts.is_some_and(|facts| facts.kind == FileType::Directory);
            match facts {
                None if !is_folder => {
                    self.note_removal(&path, is_hosts);
                    self.forget(&path);
                }
                Some(facts) if self.is_covered_whole(&path, &facts, is_hosts) => {}
                Some(facts) if !is_folder => self.examine_file(&path, &facts, is_hosts),
                _ => self.search(&path, &mut paths, is_hosts),
            }
        }
    }

    fn note_removal(&mut self, path: &Path, is_hosts: IsHosts) {
        let is_tracked = self.covers.get(path).is_some() || self.records.judged.contains_key(path);
        let Some(folder) = path.parent().filter(|_| is_tracked).and_then(Facts::exactly) else { return };
        if is_hosts(path, &folder) {
            self.records.drop_baseline(path);
        } else if self.covers.get(path).is_some_and(|cover| cover.folder == Some(folder.identity)) {
            self.vacated.add(path);
        }
    }

    fn is_covered_whole(&mut self, path: &Path, facts: &Facts, is_hosts: IsHosts) -> bool {
        let kind = if self.rules.is_sealed(path) {
            let may_stay =
                facts.kind == FileType::Directory || self.judge(path, facts, Protected::Whole, is_hosts);
            may_stay.then_some(Kind::Sealed)
        } else if path.parent().is_some_and(|folder| folder.starts_with(ETC)) {
            let private = is_private(facts.kind, facts.mode).then_some(Kind::Private);
            if private.is_none() && self.covers.get(path).is_some() {
                self.covers.withdraw(path);
            }
            private
        } else {
            let is_socket = facts.kind == FileType::Socket && self.covers_sockets;
            (is_socket && (self.covers.get(path).is_some() || is_hosts(path, facts))).then_some(Kind::Private)
        };
        let Some(kind) = kind else { return false };
        self.covers.set(path, kind, facts);
        if let Some(folder) = path.parent().filter(|_| self.rules.is_sealed(path)) {
            self.covers.anchor(path, folder);
        }
        true
    }

    fn examine_file(&mut self, path: &Path, facts: &Facts, is_hosts: IsHosts) {
        let (mut role, is_refill) = (self.rules.role(path), self.vacated.is_refilled_by(path, facts));
        // Git would wait for ever on it, also when the keeper asks.
        if facts.kind == FileType::Fifo && path.ancestors().skip(1).any(is_git_folder) {
            role.protected = Some(Protected::Whole);
        }
        if !role.hidden
            && self.hidden.files.remove(path).is_some()
                | (role.protected.is_none() && self.covers.get(path).is_some())
        {
            self.hidden.stale.remove(path);
            self.covers.withdraw(path);
        }
        let is_hosts: IsHosts = if is_refill { THE_HOSTS } else { is_hosts };
        let is_tracked = role.hidden || role.protected.is_some_and(|what| !what.is_passage());
        if let Some(folder) = path.parent().filter(|_| is_tracked && !self.records.judged.contains_key(path))
        {
            self.tree.watch_writes(folder);
        }
        if role.protected.is_none_or(|what| self.judge(path, facts, what, is_hosts)) && role.hidden {
            self.note_hidden(path, facts, is_hosts(path, facts));
        }
        self.anchor(path);
    }

    /// Keeps a covered file's folder in place, where that matters.
    fn anchor(&mut self, path: &Path) {
        let is_needed = |_: &&Path| {
            self.covers.get(path).is_some() && self.rules.needs_its_folder(path, self.rules.role(path))
        };
        if let Some(folder) = path.parent().filter(is_needed) {
            self.covers.anchor(path, folder);
        }
    }

    /// Watches `path`, and adds the entries that need a closer look to `found`.
    fn search(&mut self, path: &Path, found: &mut Vec<(PathBuf, bool)>, is_hosts: IsHosts) {
        let opened =
            if path.as_os_str().len() > MAX_PATH { Err(Errno::NAMETOOLONG) } else { tree::open_folder(path) };
        let folder = match opened {
            Ok(folder) => folder,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return,
            Err(_) => return self.close_off(path, is_hosts),
        };
        if self.covers.get(path).is_some() {
            self.covers.withdraw(path);
        }
        let in_etc = path.starts_with(ETC);
        if self.tree.watch(&folder, path, in_etc).is_err() {
            self.unwatched.insert(path.to_owned());
        }
        let is_telling = self.rules.has_telling_name(path);
        tree::list(&folder, |entry| {
            let matters = match entry.kind {
                FileType::Symlink if in_etc => false,
                kind if in_etc => rustix::fs::statat(&folder, entry.name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|stat| is_private(kind, stat.st_mode)),
                kind => {
                    is_telling
                        || self.rules.is_telling(entry.name.as_bytes())
                        || (kind == FileType::Socket && self.covers_sockets)
                }
            };
            if matters || entry.kind == FileType::Directory {
                found.push((path.join(entry.name), !matters));
            }
        });
    }

    /// A folder that cannot be searched could hold anything, so no jail sees into it until it can be.
    fn close_off(&mut self, path: &Path, is_hosts: IsHosts) {
        let Some(facts) = Facts::exactly(path) else { return };
        // A jail could lock a folder to keep a hook in it from being found. The next search reopens it.
        if !is_hosts(path, &facts)
            && facts.mode & 0o500 != 0o500
            && let Ok(handle) = sandbox_profiles::mounts::open_path(rustix::fs::CWD, path)
        {
            let _ = rustix::fs::chmod(crate::resolve::path_of(&handle), Mode::from(facts.mode | 0o500));
        }
        self.covers.set(path, Kind::Private, &facts);
        self.unwatched.insert(path.to_owned());
    }
}

/// Whether others may not read it.
fn is_private(kind: FileType, mode: u32) -> bool {
    let needed = if kind == FileType::Directory { 0o005 } else { 0o004 };
    mode & needed != needed
}
