//! What the real files were when the session first changed them. A conflict is a difference from that.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::Digest;
use crate::stamp::{Stamp, Time};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Base {
    /// Absent if there was no such file.
    pub stamp: Option<Stamp>,
    /// The user changed it while the command ran, so what the session started from is unknown.
    pub is_late: bool,
    /// Whatever was beneath it has a base, so a path there without one was absent.
    pub is_complete: bool,
    /// A folder is held where there is no real one. If the user makes one, the overlay merges the two.
    pub is_new_folder: bool,
    /// Taken once the held file might be a mere copy.
    pub digest: Option<Digest>,
    /// What it staged, if it is an index of git's.
    pub staged: Option<Digest>,
    /// The held file as last compared, and whether it was one.
    pub compared: Option<(Stamp, bool)>,
}

pub const CHANGED: &str = "you changed it meanwhile";

impl Base {
    pub fn complete(stamp: Option<Stamp>) -> Self {
        Self { stamp, is_complete: true, ..Self::default() }
    }

    /// For a path that the session first changed after `since`.
    pub fn first(real: Option<Stamp>, held: Option<Stamp>, since: Time) -> Self {
        let Some(stamp) = real else { return Self::complete(None) };
        // A folder's time of change also moves with its entries.
        let matters = !stamp.is_folder() || held.is_some_and(|it| it.is_folder() && it.mode != stamp.mode);
        Self {
            is_late: matters && stamp.changed >= since,
            is_complete: !stamp.is_folder(),
            ..Self::complete(real)
        }
    }

    pub fn conflict(&self, real: Option<Stamp>) -> Option<&'static str> {
        match (self.stamp, real) {
            (None, None) if !self.is_late => None,
            (_, None) => Some("you deleted it meanwhile"),
            (None, Some(_)) => Some("you made it meanwhile"),
            (Some(was), Some(is)) if was.is_folder() && was.mode == is.mode && !self.is_late => None,
            (Some(was), Some(is)) => (self.is_late || !was.is_same(&is)).then_some(CHANGED),
        }
    }
}

/// By folder, then by name.
#[derive(Default, Serialize, Deserialize)]
pub struct Bases {
    folders: BTreeMap<OsString, BTreeMap<OsString, Base>>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

fn split(path: &Path) -> (&OsStr, &OsStr) {
    (path.parent().unwrap_or(path).as_os_str(), path.file_name().unwrap_or_default())
}

impl Bases {
    pub fn get(&self, path: &Path) -> Option<Base> {
        let (folder, name) = split(path);
        self.folders.get(folder)?.get(name).copied()
    }

    pub fn set(&mut self, path: &Path, base: Base) {
        if self.get(path) != Some(base) {
            let (folder, name) = split(path);
            self.folders.entry(folder.into()).or_default().insert(name.into(), base);
            self.is_unsaved = true;
        }
    }

    /// With all beneath it.
    pub fn remove(&mut self, path: &Path) {
        let (folder, name) = split(path);
        self.folders.get_mut(folder).map(|names| names.remove(name));
        self.folders.remove(path.as_os_str());
        let [start, end] = ["/", "0"].map(|next| OsString::from_iter([path.as_os_str(), next.as_ref()]));
        self.folders.extract_if(start..end, |_, _| true).for_each(drop);
        self.is_unsaved = true;
    }

    pub fn clear(&mut self) {
        *self = Self { is_unsaved: true, ..Self::default() };
    }

    /// Forgets what has left `folder`. The names are in order.
    pub fn keep_only(&mut self, folder: &Path, names: &[OsString]) {
        let known = self.folders.get(folder.as_os_str()).into_iter().flat_map(BTreeMap::keys);
        let gone: Vec<_> = known.filter(|name| names.binary_search(name).is_err()).cloned().collect();
        gone.iter().for_each(|name| self.remove(&folder.join(name)));
    }

    pub fn new_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.iter().flat_map(|(folder, names)| {
            names
                .iter()
                .filter(|(_, base)| base.is_new_folder)
                .map(move |(name, _)| Path::new(folder).join(name))
        })
    }
}
