//! Where a rootless overlay differs from a real folder. It refuses to rename a folder that the host made, so before such
//! a rename goes ahead, the keeper replaces the folder with an equal one that is the copy's own.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use execgate_review::Layer;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use sandbox_profiles::Jail;
use sandbox_profiles::sys::Notice;

use crate::calls::Caller;
use crate::git::harmless::is_git_folder;
use crate::guard::covers::Covers;
use crate::processes::Processes;
use crate::resolve::{Facts, now_ns, open_exactly, open_in, path_of};

const MAX_DEPTH: usize = 256;

/// An error is the call's answer. Whatever the jail swaps meanwhile, this changes no file's content or place.
pub fn prepare(
    notice: &Notice,
    jail: &Jail,
    processes: &Processes,
    covers: &Covers,
    layers: &[Layer],
) -> Result<()> {
    let caller = Caller { notice, processes };
    let (ends, flags) = match (notice.call, notice.arguments) {
        ("rename" | "link", [from, to, ..]) => ([(Caller::CWD, from), (Caller::CWD, to)], 0),
        (call, [from_base, from, to_base, to, flags, _]) => (
            [(from_base as i32, from), (to_base as i32, to)],
            if call == "renameat2" { flags as u32 } else { 0 },
        ),
    };
    let flags = RenameFlags::from_bits_retain(flags);
    let locate = |(base, address)| {
        let path = caller.path(base, address).ok()?;
        let parent = OwnedFd::from(open_in(&jail.root, path.parent()?, OFlags::DIRECTORY).ok()?);
        let place = std::fs::read_link(path_of(&parent)).ok()?.join(path.file_name()?);
        let is_copied = jail.plan.copies.iter().any(|(top, _)| place.starts_with(top) && place != *top);
        is_copied.then_some((parent, place))
    };
    let is_the_hosts = |place: &Path| {
        let beneath = layers
            .iter()
            .find_map(|layer| Some(layer.root.lower.join(place.strip_prefix(&layer.root.path).ok()?)));
        beneath.and_then(|path| Facts::exactly(&path)).is_some_and(|facts| facts.kind == FileType::Directory)
    };
    if notice.call.starts_with("link") {
        // A local clone links the objects, fails if the inode has changed, and copies them if it cannot link.
        let is_object = |place: &Path| {
            place
                .ancestors()
                .any(|folder| folder.ends_with("objects") && folder.parent().is_some_and(is_git_folder))
        };
        return if caller.path(ends[0].0, ends[0].1).is_ok_and(|path| is_object(&path)) {
            Err(Errno::XDEV)
        } else {
            Ok(())
        };
    }
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    let Some(from) = locate(ends[0]).filter(|(_, place)| is_exchange || is_the_hosts(place)) else {
        return Ok(());
    };
    let Some(to) = locate(ends[1]) else { return Ok(()) };
    let is_taken =
        || rustix::fs::statat(&to.0, to.1.file_name().unwrap_or_default(), AtFlags::SYMLINK_NOFOLLOW).is_ok();
    if flags.contains(RenameFlags::NOREPLACE) && is_taken() {
        return Ok(());
    }
    for (parent, place) in [Some(from), is_exchange.then_some(to)].into_iter().flatten() {
        let name = Path::new(place.file_name().unwrap_or_default());
        let Ok(folder) = enter(&parent, name) else { continue };
        // A hidden file would arrive under a name that is not hidden.
        if covers.ever().any(|(path, _)| path.starts_with(&place)) {
            return Err(Errno::BUSY);
        }
        let draft = format!(".execgate-moving-{}", now_ns());
        if let Err(error) = rebuild(&folder, &parent, draft.as_ref(), 0) {
            let _ = remove(&parent, draft.as_ref());
            return Err(error);
        }
        remove(&parent, name)?;
        rustix::fs::renameat(&parent, &draft, &parent, name)?;
    }
    Ok(())
}

fn enter(parent: &OwnedFd, name: &Path) -> Result<OwnedFd> {
    open_exactly(parent, name, OFlags::DIRECTORY).map(OwnedFd::from)
}

fn remove(parent: &OwnedFd, name: &Path) -> Result<()> {
    std::fs::remove_dir_all(Path::new(&path_of(parent)).join(name))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

/// Makes `name` in `parent` a folder with a link to each file of `source`. Linking copies a file up, and leaves the
/// source whole if anything fails.
fn rebuild(source: &OwnedFd, parent: &OwnedFd, name: &Path, depth: usize) -> Result<()> {
    if depth == MAX_DEPTH {
        return Err(Errno::XDEV);
    }
    let stat = rustix::fs::fstat(source)?;
    rustix::fs::mkdirat(parent, name, Mode::from(0o700))?;
    let target = enter(parent, name)?;
    let names: Result<Vec<CString>> =
        Dir::read_from(source)?.map(|entry| Ok(entry?.file_name().to_owned())).collect();
    for name in names?.iter().filter(|name| ![c".", c".."].contains(&name.as_c_str())) {
        let name = Path::new(OsStr::from_bytes(name.to_bytes()));
        match enter(source, name) {
            Ok(inner) => rebuild(&inner, &target, name, depth + 1)?,
            Err(Errno::NOTDIR | Errno::LOOP) => {
                rustix::fs::linkat(source, name, &target, name, AtFlags::empty())?
            }
            Err(other) => return Err(other),
        }
    }
    let modified = Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ };
    rustix::fs::futimens(&target, &Timestamps { last_access: modified, last_modification: modified })?;
    rustix::fs::fchmod(&target, Mode::from(stat.st_mode))
}
