//! Gives each newly held path its base, and drops what is held but changes nothing.
//!
//! It enters only the held folders that have, or had, a real one beneath them.

use std::ffi::OsStr;
use std::io::Result;
use std::path::{Path, PathBuf};

use crate::bases::{Base, Bases};
use crate::folder::{Folder, stamp_in};
use crate::stamp::{Stamp, Time, agree, is_folder};
use crate::store::Holding;
use crate::{at, content, index, is_too_deep};

/// A larger file is not read after each command to learn whether it is a mere copy.
const LARGEST_COMPARED: u64 = 64 << 20;

struct Survey<'a> {
    bases: &'a mut Bases,
    lower: &'a Folder,
    since: Time,
    is_quiet: bool,
    /// Folders to enter, and whether their bases were complete until now.
    waiting: Vec<(PathBuf, bool)>,
    /// Held folders that the session did not change.
    unchanged: Vec<PathBuf>,
    /// Copies of real files with no real file at their path: the session moved them there, or the user deleted it.
    orphans: Vec<PathBuf>,
    may_have_moved: bool,
    has_dropped: bool,
}

/// Changes the upper folder only if `is_quiet`. Returns whether it has dropped anything from it.
pub fn run(holding: &mut Holding, since: Time, is_quiet: bool) -> Result<bool> {
    let lower = holding.lower()?;
    let mut survey = Survey {
        bases: &mut holding.bases,
        lower: &lower,
        since,
        is_quiet,
        waiting: vec![(PathBuf::new(), false)],
        unchanged: Vec::new(),
        orphans: Vec::new(),
        may_have_moved: false,
        has_dropped: false,
    };
    while let Some((path, was_complete)) = survey.waiting.pop() {
        let Some(upper) = holding.upper.folder(&path)? else { continue };
        let real = lower.folder(&path).map_err(at(&path))?;
        let mut names = upper.names()?;
        names.sort();
        survey.bases.keep_only(&path, &names);
        for name in names {
            let path = path.join(&name);
            survey.visit(&upper, real.as_ref(), &path, &name, was_complete).map_err(at(&path))?;
        }
    }
    for path in survey.orphans.iter().filter(|_| !survey.may_have_moved) {
        survey.bases.set(path, Base { is_late: true, ..Base::complete(None) });
    }
    if is_quiet {
        for path in survey.unchanged.iter().rev() {
            if holding.upper.remove_one(path)? {
                survey.bases.remove(path);
                survey.has_dropped = true;
            }
        }
    }
    let has_dropped = survey.has_dropped;
    if is_quiet {
        holding.mirror_top(&lower)?;
    }
    holding.save_bases().map(|()| has_dropped)
}

impl Survey<'_> {
    fn visit(
        &mut self,
        upper: &Folder,
        lower: Option<&Folder>,
        path: &Path,
        name: &OsStr,
        was_complete: bool,
    ) -> Result<()> {
        let Some(held) = upper.stamp(name)? else { return Ok(()) };
        let real = stamp_in(lower, name)?;
        self.may_have_moved |= held.is_whiteout && held.changed >= self.since;
        let mut base = match self.bases.get(path) {
            Some(base) => base,
            None if was_complete => Base::complete(None),
            None => {
                if let (Some(lower), None) = (lower, real)
                    && lower.own_stamp()?.changed >= self.since
                {
                    self.find_orphans(upper, path, held)?;
                }
                Base::first(real, Some(held), self.since)
            }
        };

        let folder = if held.is_folder() { upper.folder(name)? } else { None };
        base.is_new_folder = folder.is_some() && !is_folder(real);
        match folder.filter(|folder| !folder.is_opaque()) {
            Some(folder) => self.merge(&folder, path, &mut base, held, real)?,
            None if !base.is_complete => {
                self.record_beneath(path)?;
                base.is_complete = true;
            }
            None => {}
        }

        let is_needless = match held.is_whiteout {
            true => real.is_none(),
            false if self.is_needless_index(upper, path, &mut base, real)? => true,
            false => self.is_needless_copy(upper, path, &mut base, held, real)?,
        };
        if is_needless && self.is_quiet {
            upper.remove_one(name)?;
            self.bases.remove(path);
            self.has_dropped = true;
        } else {
            self.bases.set(path, base);
        }
        Ok(())
    }

    /// For a path with no real file. An overlay cannot move its copy of a folder, so the user removed the real one.
    fn find_orphans(&mut self, upper: &Folder, path: &Path, held: Stamp) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        if let Some(folder) = upper.folder(name)?.filter(|folder| folder.is_copy() && !is_too_deep(path)) {
            for name in folder.names()? {
                if let Some(held) = folder.stamp(&name)? {
                    self.find_orphans(&folder, &path.join(name), held)?;
                }
            }
        } else if !held.has_other_names && upper.has_origin(name) {
            self.orphans.push(path.into());
        }
        Ok(())
    }

    /// A refresh of git's index is no change: the user's moves the base along, and the session's gives way to an edit.
    fn is_needless_index(
        &self,
        upper: &Folder,
        path: &Path,
        base: &mut Base,
        real: Option<Stamp>,
    ) -> Result<bool> {
        let is_current = agree(base.stamp, real, Stamp::is_same);
        if !path.ends_with("index") || base.is_late || is_current == base.staged.is_some() {
            return Ok(false);
        }
        let staged = index::staged(self.lower, path);
        let has_held_still = agree(real, self.lower.stamp(path)?, Stamp::is_same);
        if has_held_still && (is_current || staged == base.staged) {
            *base = Base { staged, ..Base::complete(real) };
            return Ok(false);
        }
        Ok(base.staged.is_some() && base.staged == index::staged(upper, "index".as_ref()))
    }

    /// For a held folder that lets a real one show through.
    fn merge(
        &mut self,
        folder: &Folder,
        path: &Path,
        base: &mut Base,
        held: Stamp,
        real: Option<Stamp>,
    ) -> Result<()> {
        if is_too_deep(path) || (base.is_complete && !is_folder(real)) {
            return Ok(());
        }
        self.waiting.push((path.into(), base.is_complete));
        if !is_folder(base.stamp) {
            // Both made it, and the user's mode stands.
            *base = Base::complete(real.map(|real| Stamp { mode: held.mode, ..real }));
        }
        base.is_complete = false;
        if self.is_quiet && !base.is_late && base.stamp.is_some_and(|was| was.mode == held.mode) {
            if let Some(real) = real.filter(|real| real.is_folder() && real.mode != held.mode) {
                folder.set_mode(real.mode)?;
                base.stamp = Some(real);
            }
            self.unchanged.push(path.into());
        }
        Ok(())
    }

    /// For a real folder that the session deleted or replaced.
    fn record_beneath(&mut self, top: &Path) -> Result<()> {
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            let Some(folder) = self.lower.folder(&path)? else { continue };
            for name in folder.names()? {
                let (path, real) = (path.join(&name), folder.stamp(&name)?);
                let base = self.bases.get(&path).unwrap_or_else(|| Base::first(real, None, self.since));
                self.bases.set(&path, Base { is_complete: true, ..base });
                if !base.is_complete && !is_too_deep(&path) {
                    waiting.push(path);
                }
            }
        }
        Ok(())
    }

    /// A copy with a new time or a second name is of use to the session, until the user changes the real file.
    fn is_needless_copy(
        &self,
        upper: &Folder,
        path: &Path,
        base: &mut Base,
        held: Stamp,
        real: Option<Stamp>,
    ) -> Result<bool> {
        let is_comparable = !held.is_folder() && !base.is_late && held.size <= LARGEST_COMPARED;
        let Some(was) = base.stamp.filter(|was| is_comparable && was.looks_like(&held)) else {
            return Ok(false);
        };
        let is_current = agree(base.stamp, real, Stamp::is_same);
        if base.digest.is_none() && is_current {
            let digest = content::digest(self.lower, path, &was)?;
            let is_still_current = agree(base.stamp, self.lower.stamp(path)?, Stamp::is_same);
            base.digest = digest.filter(|_| is_still_current);
        }
        let is_of_use = is_current && (held.modified != was.modified || held.has_other_names);
        let would_drop = self.is_quiet && !is_of_use;
        match base.compared {
            _ if base.digest.is_none() => Ok(false),
            Some((compared, is_copy)) if compared == held && !(is_copy && would_drop) => Ok(false),
            _ => {
                let name = Path::new(path.file_name().unwrap_or_default());
                let is_copy = content::digest(upper, name, &held)? == base.digest;
                base.compared = Some((held, is_copy));
                Ok(is_copy && would_drop)
            }
        }
    }
}
