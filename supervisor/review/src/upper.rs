//! Edits what is held, with the overlay unmounted. Each edit can be repeated after a crash.

use std::io::Result;
use std::path::{Path, PathBuf};

use rustix::fs::RenameFlags;

use crate::bases::Base;
use crate::content::make_folder_like;
use crate::folder::{Folder, required};
use crate::stamp::{Stamp, is_folder};
use crate::store::Holding;
use crate::swap::Swap;

/// From the top down, and without the path itself.
fn folders_to(path: &Path) -> impl Iterator<Item = PathBuf> {
    (1..path.iter().count()).map(move |length| path.iter().take(length).collect())
}

impl Holding {
    /// Spells out an opaque folder as whiteouts, so that single real files can show through. The view stays the same.
    fn make_clear(&self, lower: &Folder, path: &Path) -> Result<()> {
        let Some(held) = self.upper.folder(path)?.filter(Folder::is_opaque) else { return Ok(()) };
        if let Some(real) = lower.folder(path)? {
            for name in real.names()? {
                if let Some(inner) = held.folder(&name)? {
                    inner.set_opaque(true)?;
                } else if held.stamp(&name)?.is_none() {
                    held.make_whiteout(&name)?;
                }
            }
        }
        held.set_opaque(false)
    }

    /// The folder arrives whole, so that a crash leaves no change of mode behind.
    fn place_folder(&self, path: &Path, like: &Stamp, over_whiteout: bool) -> Result<()> {
        const DRAFT: &str = "draft";
        self.home.remove(DRAFT)?;
        let folder = make_folder_like(like, &self.home, DRAFT)?;
        if over_whiteout {
            folder.set_opaque(true)?;
        }
        let flags = if over_whiteout { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        self.home.rename(DRAFT, &self.upper, path, flags)?;
        self.home.remove(DRAFT)
    }

    /// Lets the session see the real file that an apply has put in place.
    pub fn release(&mut self, lower: &Folder, swap: &Swap) -> Result<()> {
        let path = swap.path();
        folders_to(path).try_for_each(|folder| self.make_clear(lower, &folder))?;
        if is_folder(swap.new) {
            // It may hold more. If not, the next survey drops it.
            self.make_clear(lower, path)?;
            let is_complete =
                !swap.is_only_mode() || self.bases.get(path).is_none_or(|base| base.is_complete);
            self.bases.set(path, Base { is_complete, ..Base::complete(swap.new) });
            return Ok(());
        }
        self.bases.remove(path);
        self.upper.remove(path)
    }

    /// Drops what is held at `path` and beneath. A deleted folder on the way comes back, with only that in it.
    pub fn discard(&mut self, lower: &Folder, path: &Path) -> Result<()> {
        for folder in folders_to(path) {
            if self.upper.stamp(&folder)?.is_some_and(|held| held.is_whiteout)
                && let Some(real) = lower.stamp(&folder)?.filter(Stamp::is_folder)
            {
                self.place_folder(&folder, &real, true)?;
            }
            self.make_clear(lower, &folder)?;
        }
        self.bases.remove(path);
        self.upper.remove(path)
    }

    /// Holds again what an undo took out of the real tree, unless a newer change is held there.
    pub fn hold_again(&mut self, lower: &Folder, swap: &Swap, saved: &Folder) -> Result<()> {
        let path = swap.path();
        self.bases.set(path, Base::complete(swap.new));
        for folder in folders_to(path) {
            match (self.upper.stamp(&folder)?, lower.stamp(&folder)?) {
                (None, Some(real)) if real.is_folder() => self.place_folder(&folder, &real, false)?,
                _ if self.upper.folder(&folder)?.is_some_and(|held| !held.is_opaque()) => {}
                _ => return Ok(()),
            }
        }
        match swap.old {
            _ if self.upper.stamp(path)?.is_some() => Ok(()),
            Some(applied) if applied.is_folder() => self.place_folder(path, &applied, false),
            Some(_) if saved.stamp(&swap.slot)?.is_none() => Ok(()),
            Some(_) => saved.rename(&swap.slot, &self.upper, path, RenameFlags::NOREPLACE),
            None => {
                let folder = required(self.upper.folder(required(path.parent())?)?)?;
                folder.make_whiteout(required(path.file_name())?)
            }
        }
    }
}
