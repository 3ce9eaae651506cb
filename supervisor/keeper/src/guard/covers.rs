//! The mounts that lie over single files in every jail of a session.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sandbox_profiles::Jail;
use sandbox_profiles::mounts::{BLANK_FILE, BLANK_FOLDER, open_path};
use sandbox_profiles::plan::Access;

use super::tree::keys_beneath;
use crate::resolve::{Facts, Identity};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Read-only and immovable.
    Protected,
    /// Shows this file of the keeper's instead.
    Masked(PathBuf),
    /// Cannot be opened: a private file of `/etc`, a socket, or a folder that could not be searched.
    Private,
    /// execgate's own. No right lifts it.
    Sealed,
}

#[derive(Clone, Debug)]
pub struct Cover {
    pub kind: Kind,
    pub file: Identity,
    /// The folder that held the file.
    pub folder: Option<Identity>,
    /// Folders that must stay where they are, with all above them, for the cover to keep its meaning.
    anchors: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Covers {
    by_path: BTreeMap<PathBuf, Cover>,
    /// The paths whose cover has changed since the jails were last brought up to date.
    pub changed: BTreeSet<PathBuf>,
    /// The paths whose cover is to come off.
    pub withdrawn: BTreeSet<PathBuf>,
    /// Each file that has been hidden since the session's copy was mounted. An overlay can go on showing a file
    /// that the host has replaced or removed.
    ever: BTreeMap<PathBuf, (Kind, Identity)>,
}

impl Covers {
    pub fn get(&self, path: &Path) -> Option<&Cover> {
        self.by_path.get(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.by_path.keys()
    }

    pub fn ever(&self) -> impl Iterator<Item = (&PathBuf, &Kind)> {
        self.ever.iter().map(|(path, (kind, _))| (path, kind))
    }

    /// Whether a file that was hidden is no longer, or is another one.
    pub fn has_outdated(&self) -> bool {
        let is_current = |(path, (kind, file)): (&PathBuf, &(Kind, Identity))| {
            self.get(path).is_some_and(|cover| (&cover.kind, &cover.file) == (kind, file))
        };
        !self.ever.iter().all(is_current)
    }

    /// For when no copy is mounted.
    pub fn forget_outdated(&mut self) {
        let hiding = self.by_path.iter().filter(|(_, cover)| cover.kind != Kind::Protected);
        self.ever = hiding.map(|(path, cover)| (path.clone(), (cover.kind.clone(), cover.file))).collect();
    }

    /// Hides in `jail`'s copies all that was ever hidden. Protected files can be changed there, and the diff says so.
    pub fn apply_to_copies(&self, jail: &Jail) -> io::Result<()> {
        for (path, kind) in self.ever().filter(|(path, _)| is_copied(jail, path)) {
            let Some(Ok(target)) = locate(jail, path).map(|(top, relative)| open_path(top, relative)) else {
                continue;
            };
            let seen = Facts::of(&target)?;
            if let Some(with) = needed_cover(jail, path, kind, &seen) {
                jail.cover(&target, with)?;
            }
        }
        Ok(())
    }

    pub fn set(&mut self, path: &Path, kind: Kind, file: &Facts) {
        let folder = path.parent().and_then(Facts::at).map(|facts| facts.identity);
        let anchors = self.by_path.remove(path).map(|old| old.anchors).unwrap_or_default();
        if kind != Kind::Protected {
            self.ever.entry(path.to_owned()).or_insert((kind.clone(), file.identity)).0 = kind.clone();
        }
        self.by_path.insert(path.to_owned(), Cover { kind, file: file.identity, folder, anchors });
        self.changed.insert(path.to_owned());
    }

    pub fn anchor(&mut self, path: &Path, folder: &Path) {
        if let Some(cover) =
            self.by_path.get_mut(path).filter(|cover| !cover.anchors.iter().any(|known| known == folder))
        {
            cover.anchors.push(folder.to_owned());
            self.changed.insert(path.to_owned());
        }
    }

    pub fn withdraw(&mut self, path: &Path) {
        self.by_path.remove(path);
        self.withdrawn.insert(path.to_owned());
    }

    /// A mount goes where its file goes, so there is nothing to take off.
    pub fn forget(&mut self, top: &Path) {
        for path in keys_beneath(&self.by_path, top) {
            self.by_path.remove(&path);
        }
    }

    /// Puts the cover of `path` into `jail`. Returns false if the file has moved on since it was seen.
    pub fn apply(&self, path: &Path, jail: &Jail) -> io::Result<bool> {
        let place = locate(jail, path).filter(|_| !is_copied(jail, path));
        let (Some(cover), Some((top, relative))) = (self.get(path), place) else {
            return Ok(true);
        };
        let Ok(target) = open_path(top, relative) else { return Ok(false) };
        let seen = Facts::of(&target)?;
        // The host has renamed a masked file to this name, and the mask has come along.
        if cover.kind == Kind::Protected && seen.identity != cover.file && take_off(path, jail).is_some() {
            return Ok(false);
        }
        if lifted(jail, path, &cover.kind) == Some(Access::Write) {
            return Ok(true);
        }
        if let Some(with) = needed_cover(jail, path, &cover.kind, &seen) {
            if seen.identity != cover.file && !seen.is_mount {
                return Ok(false);
            }
            match jail.cover(&target, with) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                other => other?,
            }
        }
        let anchors =
            cover.anchors.iter().filter_map(|anchor| locate(jail, anchor)).filter(|_| !jail.plan.view);
        let folders = anchors.flat_map(|(top, anchor)| anchor.ancestors().map(move |folder| (top, folder)));
        for (top, folder) in folders.filter(|(_, folder)| !folder.as_os_str().is_empty()) {
            let Ok(folder) = open_path(top, folder) else { return Ok(false) };
            if !Facts::of(&folder)?.is_mount {
                jail.pin(&folder)?;
            }
        }
        Ok(true)
    }
}

fn is_copied(jail: &Jail, path: &Path) -> bool {
    jail.plan.copies.iter().any(|(top, _)| path.starts_with(top))
}

/// What to mount over the file that is `seen` at `path`, as `Jail::cover` takes it, unless all is in place.
fn needed_cover<'a>(jail: &Jail, path: &Path, kind: &'a Kind, seen: &Facts) -> Option<Option<&'a Path>> {
    let blank = Path::new(if seen.kind == FileType::Directory { BLANK_FOLDER } else { BLANK_FILE });
    let with = match (kind, lifted(jail, path, kind)) {
        (_, Some(Access::Write)) => return None,
        (Kind::Protected, _) | (_, Some(Access::Read)) => None,
        _ if seen.kind == FileType::Symlink => None,
        (Kind::Masked(_), _) if seen.kind == FileType::Directory => Some(blank),
        (Kind::Masked(mask), _) => Some(&**mask),
        (Kind::Private | Kind::Sealed, _) => Some(blank),
    };
    let is_in_place = seen.is_mount
        && with.is_none_or(|with| Facts::at(with).is_some_and(|with| with.identity == seen.identity));
    (!is_in_place).then_some(with)
}

/// Takes a cover off `path` in `jail`, if one lies there. A mount of the host's own stays.
pub fn take_off(path: &Path, jail: &Jail) -> Option<()> {
    let (top, relative) = locate(jail, path).filter(|_| !is_copied(jail, path))?;
    let (folder, name) =
        (open_path(top, &Path::new(".").join(relative.parent()?)).ok()?, Path::new(relative.file_name()?));
    let seen = Facts::of(open_path(&folder, name).ok()?).ok()?;
    (seen.is_mount && !Facts::at(path)?.is_mount).then(|| jail.uncover(&folder, name).ok())?
}

fn locate<'a>(jail: &'a Jail, path: &'a Path) -> Option<(std::os::fd::BorrowedFd<'a>, &'a Path)> {
    jail.plan
        .guarded
        .iter()
        .find_map(|top| Some((path.strip_prefix(top).ok()?, top)))
        .and_then(|(relative, top)| Some((jail.guarded(top)?, relative)))
}

/// The right that `jail` was given to a covered path. A right to a folder uncovers no secret, and lifts
/// protection only if the folder is one of the dot-folders that hold protected files.
pub fn lifted(jail: &Jail, path: &Path, kind: &Kind) -> Option<Access> {
    let reaches = |granted: &Path| match kind {
        Kind::Sealed | Kind::Private => false,
        Kind::Masked(_) => granted == path,
        Kind::Protected => {
            let is_dot_folder =
                |(_, relative): (_, &Path)| relative.iter().any(|name| name.as_bytes().starts_with(b"."));
            granted == path || (path.starts_with(granted) && locate(jail, granted).is_some_and(is_dot_folder))
        }
    };
    jail.plan.lifted.iter().filter(|(granted, _)| reaches(granted)).map(|(_, access)| *access).max()
}
