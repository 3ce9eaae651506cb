//! Files that have a role under another name: through a link, a hard link, or the host's git config.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::rules::Alias;
use super::{Guard, tree};
use crate::git::config::{self, Entry};
use crate::git::settings::HELPER_PATHS;
use crate::resolve::{Facts, read_exactly, resolve};

/// Git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_INCLUDED: u64 = 1 << 20;

/// The source of what git config names. A command could move the config away for a while, so it is not that.
const LASTING: &str = "/";

impl Guard {
    /// Gives the place that `path` leads to the role of `alias`, for as long as `source` exists. A protected
    /// file that is there now is taken to be the host's, unless the alias only hides: a command can make that one.
    pub(super) fn follow(&mut self, path: &Path, alias: Alias, source: &Path) {
        let Some(target) = resolve(path) else { return };
        for place in
            target.links.iter().map(|(place, _)| place).chain([&target.real]).filter(|place| *place != source)
        {
            match self.rules.add_alias(place, alias.clone(), source) {
                true if alias == Alias::Hidden => self.hide_now(place),
                true => self.adoptions.push(place.clone()),
                false => {}
            }
        }
    }

    fn hide_now(&mut self, path: &Path) {
        // A cover would vouch for a protected file. One that is yet to be judged is hidden when its event comes.
        let is_known = self.covers.get(path).is_some() || self.records.judged.contains_key(path);
        let may_cover = is_known
            || self.rules.role(path).protected.is_none_or(|what| what.is_passage() && !path.is_symlink());
        if let Some(facts) =
            Facts::exactly(path).filter(|facts| may_cover && facts.kind != FileType::Directory)
        {
            self.tree.watch_writes(path.parent().unwrap_or(path));
            self.note_hidden(path, &facts, true);
        }
    }

    /// Searches the whole project, but only for a file that has more names than when it was last searched for.
    pub(super) fn follow_other_names(&mut self, path: &Path, file: &Facts, alias: Alias) {
        if file.kind != FileType::RegularFile
            || file.links < 2
            || !self.searched.insert((path.to_owned(), file.identity, file.links))
        {
            return;
        }
        let (mut names, mut folders) = (Vec::new(), self.rules.project.clone());
        while let Some(folder) = folders.pop() {
            let Ok(handle) = tree::open_folder(&folder) else { continue };
            tree::list(&handle, |entry| match entry.kind {
                FileType::Directory => {
                    folders.extend(Some(folder.join(entry.name)).filter(|inner| !self.rules.is_sealed(inner)))
                }
                _ => names.extend((entry.inode == file.identity.inode).then(|| folder.join(entry.name))),
            });
        }
        for name in
            names.iter().filter(|name| Facts::at(name).is_some_and(|other| other.identity == file.identity))
        {
            self.follow(name, alias.clone(), path);
        }
    }

    /// The `entries` of `file`, which is the git config `top` or one that it includes.
    pub(super) fn follow_config(&mut self, top: &Path, file: &Path, entries: &[Entry], depth: usize) {
        let git_folder = top.parent().unwrap_or(top);
        let moved = entries
            .iter()
            .filter(|entry| entry.is_one_of("core.worktree"))
            .map(|entry| git_folder.join(entry.text()));
        let shared = self.rules.project[1..]
            .iter()
            .filter(|common| top.starts_with(common))
            .map(|_| self.rules.project[0].clone());
        let work_trees: Vec<PathBuf> =
            moved.chain(shared).chain(git_folder.parent().map(PathBuf::from)).collect();
        for entry in entries {
            if entry.is_one_of("include.path includeif.*.path") && depth < MAX_INCLUDE_DEPTH {
                let included = self.locate(entry, file.parent().unwrap_or(file));
                self.follow(&included, Alias::Protected, Path::new(LASTING));
                let content =
                    resolve(&included).and_then(|included| read_exactly(&included.real, MAX_INCLUDED).ok());
                self.follow_config(top, &included, &config::parse(&content.unwrap_or_default()).0, depth + 1);
            } else if entry.is_one_of(HELPER_PATHS) {
                work_trees.iter().for_each(|tree| {
                    self.follow(&self.locate(entry, tree), Alias::Protected, Path::new(LASTING))
                });
            }
        }
    }

    /// The user's global settings apply in the workspace's repository too.
    pub fn follow_global_config(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.follow(&self.locate(entry, &self.rules.project[0]), Alias::Protected, Path::new(LASTING));
        }
        self.finish_adoptions();
    }

    fn locate(&self, entry: &Entry, base: &Path) -> PathBuf {
        entry
            .text()
            .strip_prefix("~/")
            .map_or_else(|| base.join(entry.text()), |rest| self.rules.home.join(rest))
    }
}
