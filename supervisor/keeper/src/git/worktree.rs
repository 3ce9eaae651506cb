//! A workspace whose git folder lies outside it: a linked worktree, or a submodule.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config;
use super::harmless::{is_git_folder, path_in};
use crate::resolve::{Facts, read_exactly, resolve_from};
use crate::site::Site;
use crate::stamps::Stamps;

const MAX_FILE: u64 = 1 << 20;

/// The outside folder that git needs. Anyone can write a pointer, so it counts only if that folder names this
/// workspace in return.
pub fn common_folder(site: &Site, stamps: &mut Stamps) -> Option<PathBuf> {
    let pointer = site.workspace.join(".git");
    if !stamps.exists(&pointer) || Facts::at(&pointer)?.kind != FileType::RegularFile {
        return None;
    }
    stamps.depends_on(&pointer);
    let follow = |base: &Path, content: &[u8]| Some(resolve_from(base, path_in(content)?)?.real);
    let folder = follow(&site.workspace, read_exactly(&pointer, MAX_FILE).ok()?.strip_prefix(b"gitdir: ")?)?;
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
