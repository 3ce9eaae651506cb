//! The parts of a repository that lie outside the workspace: a shared git folder, and other worktrees.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config;
use super::harmless::{is_git_folder, path_in};
use crate::resolve::{Facts, read_exactly, resolve_from};
use crate::site::Site;
use crate::stamps::Stamps;

const MAX_FILE: u64 = 1 << 20;
const MAX_WORKTREES: usize = 256;

/// The outside folder that git needs. Anyone can write a pointer, so it counts only if that folder names this
/// workspace in return.
pub fn common_folder(site: &Site, stamps: &mut Stamps) -> Option<PathBuf> {
    let pointer = site.workspace.join(".git");
    if !stamps.exists(&pointer) || Facts::at(&pointer)?.kind != FileType::RegularFile {
        return None;
    }
    stamps.depends_on(&pointer);
    let folder = target_of(&pointer)?;
    let read = |name| read_exactly(&folder.join(name), MAX_FILE).ok();
    let common = match read("gitdir") {
        Some(back) => {
            let worktrees = folder.parent().filter(|parent| parent.ends_with("worktrees"))?;
            (follow(&folder, &back)? == pointer).then_some(worktrees.parent()?)?
        }
        None => {
            let entries = config::parse(&read("config")?).0;
            let tree = entries.iter().rfind(|entry| entry.is_one_of("core.worktree"))?;
            (follow(&folder, tree.text().as_bytes())? == site.workspace).then_some(&*folder)?
        }
    };
    let is_outside = !common.starts_with(&site.workspace) && !site.home.real.starts_with(common);
    let is_sound = is_outside && is_git_folder(common) && !site.is_own(common) && stamps.exists(common);
    is_sound.then(|| common.to_owned())
}

/// The `.git` file of each linked worktree of `git_folder`. If a jail did not seem to have them, its
/// `git worktree prune` would delete those worktrees' index and HEAD.
pub fn linked_pointers(git_folder: &Path, stamps: &mut Stamps) -> Vec<PathBuf> {
    let worktrees = git_folder.join("worktrees");
    stamps.depends_on(&worktrees);
    let records = std::fs::read_dir(worktrees).into_iter().flatten().flatten().map(|entry| entry.path());
    let pointer = |record: PathBuf| {
        stamps.depends_on(&record.join("gitdir"));
        let pointer = follow(&record, &read_exactly(&record.join("gitdir"), MAX_FILE).ok()?)?;
        (target_of(&pointer)? == record).then_some(pointer)
    };
    records.take(MAX_WORKTREES).filter_map(pointer).collect()
}

fn target_of(pointer: &Path) -> Option<PathBuf> {
    follow(pointer.parent()?, read_exactly(pointer, MAX_FILE).ok()?.strip_prefix(b"gitdir: ")?)
}

fn follow(base: &Path, content: &[u8]) -> Option<PathBuf> {
    Some(resolve_from(base, path_in(content)?)?.real)
}
