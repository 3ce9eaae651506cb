//! Stands in for events where there is no watch, as when the user's inotify watches or instances have run out.

use std::path::{Path, PathBuf};

use super::{Guard, IsHosts};

impl Guard {
    pub fn has_unwatched(&self) -> bool {
        !self.unwatched.is_empty()
    }

    fn is_unwatched(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.unwatched.contains(folder))
    }

    /// Looks again at the known files in those folders, which may have been changed, replaced or removed.
    pub fn recheck_unwatched(&mut self, is_hosts: IsHosts) {
        let known = self.covers.paths().chain(self.hidden.files.keys());
        for path in known.filter(|path| self.is_unwatched(path)).cloned().collect::<Vec<_>>() {
            self.examine(&path, is_hosts);
        }
        while let Some(path) = self.unaliased.pop() {
            self.examine(&path, is_hosts);
        }
        self.finish_adoptions();
    }

    /// Also finds new files, and watches each folder that can be watched by now.
    pub fn search_unwatched(&mut self, is_hosts: IsHosts) {
        if !self.has_unwatched() {
            return;
        }
        self.tree.try_listening();
        self.recheck_unwatched(is_hosts);
        // Git's index may have changed too.
        let has_lost_git = self.unwatched.iter().any(|folder| folder.iter().any(|name| name == ".git"));
        let unsure: Vec<_> = self
            .hidden
            .files
            .keys()
            .filter(|path| has_lost_git || self.is_unwatched(path))
            .cloned()
            .collect();
        self.hidden.stale.extend(unsure);
        let mut last: Option<PathBuf> = None;
        for folder in std::mem::take(&mut self.unwatched) {
            if !last.as_ref().is_some_and(|last| folder.starts_with(last)) {
                self.examine(&folder, is_hosts);
                last = Some(folder);
            }
        }
        self.finish_adoptions();
    }
}
