//! Where a path leads: inside the workspace, or to one of the places that earn a label.

use crate::PathNeed;
use crate::arg::{Arg, HOLE};
use crate::judge::{Judge, MAX_PATHS};
use crate::paths::{base_name, escape_pattern, is_within, join, matches, normalize};
use crate::tables::{DANGERS, Place};

/// Files that stand for a descriptor or for nothing.
pub(crate) fn is_harmless_device(arg: &Arg) -> bool {
    matches!(arg.literal(), Some("/dev/null" | "/dev/stdin" | "/dev/stdout" | "/dev/stderr"))
}

impl Judge {
    /// Adds what must hold for a read of `arg` to stay in the workspace. Fails if it plainly may not.
    pub fn need_inside(&mut self, arg: &Arg, needs: &mut Vec<PathNeed>) -> Option<()> {
        if arg.feed.is_some() || is_harmless_device(arg) {
            return Some(());
        }
        // In some shells `.*` matches `..`.
        let may_climb = |name: &str| [".*", ".?", ".["].iter().any(|start| name.starts_with(start));
        if !arg.certain || arg.pattern.as_ref().is_some_and(|pattern| pattern.split('/').any(may_climb)) {
            return None;
        }
        (needs.len() <= MAX_PATHS && self.charge_path(arg)).then_some(())?;
        for folder in self.folders.iter() {
            let path = if arg.text == "." { folder.clone() } else { join(folder, &arg.text) };
            if path.contains(HOLE) || !is_within(&normalize(&path), &self.workspace) {
                return None;
            }
            needs.push(match &arg.pattern {
                Some(pattern) => PathNeed { path: join(&escape_pattern(folder), pattern), is_pattern: true },
                None => PathNeed { path, is_pattern: false },
            });
        }
        Some(())
    }

    /// Accounts for resolving a path against every folder. A usual folder is too short to count much.
    pub fn charge_path(&mut self, arg: &Arg) -> bool {
        self.charge(self.folders.size() / 8 + arg.text.len())
    }

    pub fn is_place(&mut self, arg: &Arg, place: Place) -> bool {
        let text = arg.text.trim_end_matches('\r');
        if text.is_empty() || !self.charge_path(arg) {
            return false;
        }
        let is_pattern = arg.pattern.is_some();
        let listed = |place, path: &str| DANGERS.places[&place].matches(path);
        self.folders.resolve(text).any(|path| match place {
            Place::RootOrHome => {
                let folder = if is_pattern { folder_of_everything(&path) } else { &path };
                let is_a_home = folder.strip_prefix("/home/").is_some_and(|user| !user.contains('/'));
                listed(place, folder)
                    || is_within(&self.home, folder)
                    || is_a_home && folder != self.workspace
            }
            Place::HistoryOrKey if is_pattern && base_name(&path).starts_with('.') => {
                let covers = |name| matches(&path, &join(&self.home, name));
                listed(place, &path) || covers(".bash_history") || covers(".ssh")
            }
            Place::Disk => {
                listed(place, &path) || path.strip_prefix("/dev/").is_some_and(|name| name.starts_with(HOLE))
            }
            Place::Secret => listed(place, &path) && !listed(Place::NotSecret, &path),
            _ => listed(place, &path),
        })
    }

    /// Labels a part that writes to `target`.
    pub fn label_write(&mut self, part: usize, target: &Arg, appends: bool) {
        const LABELS: [(Place, &str); 4] = [
            (Place::Disk, "raw-disk-write"),
            (Place::Power, "power-control"),
            (Place::HistoryOrKey, "history-or-key-wipe"),
            (Place::Network, "raw-socket"),
        ];
        // Adding a host's key is routine, and loses nothing.
        if appends && base_name(&target.text) == "known_hosts" {
            return;
        }
        for (place, label) in LABELS {
            if self.is_place(target, place) {
                self.parts[part].add_label(label);
            }
        }
    }
}

/// The folder whose whole content a pattern such as `/x/*` or `/x/.[!.]*` stands for.
fn folder_of_everything(mut pattern: &str) -> &str {
    while let Some((folder, name)) = pattern.rsplit_once('/')
        && name.contains('*')
        && name.chars().all(|c| "*?.[]!^".contains(c))
    {
        pattern = folder;
    }
    if pattern.is_empty() { "/" } else { pattern }
}
