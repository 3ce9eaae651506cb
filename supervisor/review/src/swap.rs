//! Changes one real path, and changes it back.
//!
//! Each step has a slot in a staging folder at the top of its root. The new file is made there, and one rename
//! trades it for the old one, which can then be checked at leisure.

use std::ffi::OsString;
use std::io::Result;
use std::path::Path;

use rustix::fs::RenameFlags;
use serde::{Deserialize, Serialize};

use crate::content::Digest;
use crate::folder::{Folder, required};
use crate::stamp::{Stamp, agree, is_folder};

#[derive(Clone, Serialize, Deserialize)]
pub struct Swap {
    pub root: usize,
    pub path: OsString,
    /// Names its place in the staging folder, and among the saved files.
    pub slot: String,
    pub old: Option<Stamp>,
    /// The file to copy, then the copy in its slot, and last the copy in its place.
    pub new: Option<Stamp>,
    pub digest: Option<Digest>,
    /// What the new file stages, if it is an index of git's.
    pub staged: Option<Digest>,
    /// It counts in what the operator is told, and is named there.
    pub is_counted: bool,
    pub is_named: bool,
}

/// Whether `expected` is at `path`. A folder must be empty.
fn holds(
    folder: &Folder,
    path: &Path,
    expected: Option<Stamp>,
    test: fn(&Stamp, &Stamp) -> bool,
) -> Result<bool> {
    let is_there = agree(expected, folder.stamp(path)?, test);
    Ok(is_there && (!is_folder(expected) || required(folder.folder(path)?)?.names()?.is_empty()))
}

/// Empties folders before they go, and makes folders before they are filled. The swaps are in order of path.
pub fn in_order(swaps: &[Swap]) -> impl DoubleEndedIterator<Item = &Swap> {
    let goes = |swap: &&Swap| swap.new.is_none() || (is_folder(swap.old) && !is_folder(swap.new));
    swaps.iter().rev().filter(goes).chain(swaps.iter().filter(move |swap| !goes(swap)))
}

impl Swap {
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn is_only_mode(&self) -> bool {
        is_folder(self.old) && is_folder(self.new)
    }

    /// Takes `from` at the path into the slot and `to` out of it. False if the path is not as expected.
    fn trade(
        &self,
        root: &Folder,
        staging: &Folder,
        [from, to]: [Option<Stamp>; 2],
        test: fn(&Stamp, &Stamp) -> bool,
    ) -> Result<bool> {
        if let (true, Some(to)) = (self.is_only_mode(), to) {
            let Some(folder) = root.folder(self.path())? else { return Ok(false) };
            let is_expected = Some(folder.own_stamp()?.mode) == from.map(|from| from.mode);
            return if is_expected { folder.set_mode(to.mode).map(|()| true) } else { Ok(false) };
        }
        if !holds(root, self.path(), from, test)? {
            return Ok(false);
        }
        let renamed = match (from, to) {
            (None, None) => Ok(()),
            (None, Some(_)) => staging.rename(&self.slot, root, self.path(), RenameFlags::NOREPLACE),
            (Some(_), None) => root.rename(self.path(), staging, &self.slot, RenameFlags::NOREPLACE),
            (Some(_), Some(_)) => staging.rename(&self.slot, root, self.path(), RenameFlags::EXCHANGE),
        };
        use rustix::io::Errno;
        match renamed.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(false),
            _ => renamed.map(|()| true),
        }
    }

    /// False if the user got there first.
    pub fn forward(&self, root: &Folder, staging: &Folder) -> Result<bool> {
        self.trade(root, staging, [self.old, self.new], Stamp::is_same)
    }

    /// Whether what came out is what was meant to. The user may have written between the check and the rename.
    pub fn displaced_the_old(&self, staging: &Folder) -> Result<bool> {
        Ok(self.is_only_mode() || holds(staging, self.slot.as_ref(), self.old, Stamp::is_same_but_moved)?)
    }

    /// Does nothing if the step was not taken, or if the user has changed the new file since.
    pub fn back(&self, root: &Folder, staging: &Folder) -> Result<()> {
        let in_slot = staging.stamp(&self.slot)?;
        let is_taken = in_slot.map(|it| it.inode) != self.new.map(|it| it.inode);
        if self.is_only_mode() {
            self.trade(root, staging, [self.new, self.old], Stamp::is_same_but_moved)?;
        } else if is_taken && in_slot.is_some() == self.old.is_some() {
            self.trade(root, staging, [self.new, in_slot], Stamp::is_same_but_moved)?;
        }
        Ok(())
    }
}
