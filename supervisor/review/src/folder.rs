//! Every use of a file system: by descriptor, beneath one folder, through no link and no mount.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::Errno;

use crate::stamp::Stamp;

const OPAQUE: &str = "user.overlay.opaque";
const BENEATH: ResolveFlags =
    ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS).union(ResolveFlags::NO_XDEV);
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Folder(OwnedFd);

/// Comes before each change to a disk. The crate's own tests are killed here.
fn before_change() {
    #[cfg(test)]
    crate::tests::reach_step();
}

/// A link or a mount on the way is as good as nothing there.
fn found<T>(result: rustix::io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn has_origin(file: impl std::os::fd::AsFd) -> bool {
    fs::fgetxattr(file, "user.overlay.origin", &mut [0; 256]).is_ok()
}

pub fn required<T>(thing: Option<T>) -> Result<T> {
    thing.ok_or_else(|| Error::new(ErrorKind::NotFound, "it was moved or replaced meanwhile"))
}

impl Folder {
    /// For execgate's own folders, whose paths may lead through links.
    pub fn trusted(path: &Path) -> Result<Self> {
        Ok(Self(fs::open(path, FOLDER, Mode::empty())?))
    }

    pub fn root(path: &Path) -> Result<Self> {
        if path.parent() == Some(Path::new("/proc/self/fd")) {
            return Self::trusted(path);
        }
        Ok(Self(fs::openat2(fs::CWD, path, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    /// The empty path is this folder.
    pub fn folder(&self, path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = Path::new(".").join(path);
        Ok(found(fs::openat2(&self.0, path, FOLDER, Mode::empty(), BENEATH))?.map(Self))
    }

    /// Calls `act` with the folder that holds `path`, and the last name.
    fn at<T>(
        &self,
        path: &Path,
        act: impl FnOnce(&OwnedFd, &OsStr) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let name = path.file_name().ok_or(Errno::INVAL)?;
        match path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            Some(parent) => act(&fs::openat2(&self.0, parent, FOLDER, Mode::empty(), BENEATH)?, name),
            None => act(&self.0, name),
        }
    }

    pub fn own_stamp(&self) -> Result<Stamp> {
        Ok(fs::fstat(&self.0)?.into())
    }

    pub fn stamp(&self, path: impl AsRef<Path>) -> Result<Option<Stamp>> {
        let stat = self.at(path.as_ref(), |at, name| fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW));
        Ok(found(stat)?.map(Stamp::from))
    }

    pub fn names(&self) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        let Some(entries) = found(fs::Dir::read_from(&self.0))? else { return Ok(names) };
        for entry in entries {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }

    /// Only a regular file. It does not wait for a FIFO that was put in its place.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Option<File>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match fs::openat2(&self.0, path.as_ref(), flags, Mode::empty(), BENEATH) {
            Err(Errno::NXIO) => None,
            other => found(other)?.map(File::from),
        };
        Ok(file.filter(|file| file.metadata().is_ok_and(|it| it.is_file())))
    }

    pub fn target(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.at(path.as_ref(), |at, name| fs::readlinkat(at, name, Vec::new())) {
            Err(Errno::INVAL) => Ok(None),
            other => Ok(found(other)?.map(|target| target.into_bytes())),
        }
    }

    /// Whether the overlay hides the real folder of the same name.
    pub fn is_opaque(&self) -> bool {
        let mut value = [0; 2];
        fs::fgetxattr(&self.0, OPAQUE, &mut value) == Ok(1) && value[0] == b'y'
    }

    /// Whether the overlay made this file as a copy of a real one.
    pub fn has_origin(&self, name: &OsStr) -> bool {
        self.file(name).ok().flatten().is_some_and(has_origin)
    }

    /// The same of this folder.
    pub fn is_copy(&self) -> bool {
        has_origin(&self.0)
    }

    pub fn set_opaque(&self, is_opaque: bool) -> Result<()> {
        before_change();
        Ok(match is_opaque {
            true => fs::fsetxattr(&self.0, OPAQUE, b"y", XattrFlags::empty()),
            false => fs::fremovexattr(&self.0, OPAQUE),
        }?)
    }

    pub fn set_mode(&self, mode: u32) -> Result<()> {
        before_change();
        Ok(fs::fchmod(&self.0, Mode::from_raw_mode(mode & 0o7777))?)
    }

    /// An owner that this user cannot give is left as it is.
    pub fn try_set_owner(&self, name: &str, like: &Stamp) {
        let (uid, gid) = (Uid::from_raw(like.uid), Gid::from_raw(like.gid));
        let _ = fs::chownat(&self.0, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW);
    }

    pub fn set_time(&self, path: impl AsRef<Path>, (tv_sec, tv_nsec): (i64, i64)) -> Result<()> {
        before_change();
        let times = fs::Timestamps {
            last_access: fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            last_modification: fs::Timespec { tv_sec, tv_nsec },
        };
        Ok(self.at(path.as_ref(), |at, name| fs::utimensat(at, name, &times, AtFlags::SYMLINK_NOFOLLOW))?)
    }

    /// Opens it, and makes it first if it is absent.
    pub fn make_folder(&self, name: &str) -> Result<Self> {
        before_change();
        match fs::mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => required(self.folder(name)?),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn make_file(&self, name: &str) -> Result<File> {
        before_change();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn make_link(&self, name: &str, target: &[u8]) -> Result<()> {
        before_change();
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    pub fn make_hard_link(&self, name: &str, existing: &str) -> Result<()> {
        before_change();
        Ok(fs::linkat(&self.0, existing, &self.0, name, AtFlags::empty())?)
    }

    pub fn make_whiteout(&self, name: &OsStr) -> Result<()> {
        before_change();
        Ok(fs::mknodat(&self.0, name, FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    pub fn rename(
        &self,
        from: impl AsRef<Path>,
        other: &Self,
        to: impl AsRef<Path>,
        flags: RenameFlags,
    ) -> Result<()> {
        before_change();
        Ok(self.at(from.as_ref(), |at, from| {
            other.at(to.as_ref(), |other, to| fs::renameat_with(at, from, other, to, flags))
        })?)
    }

    /// Removes anything but a folder with something in it. Says whether it is gone.
    pub fn remove_one(&self, path: impl AsRef<Path>) -> Result<bool> {
        before_change();
        let removed = self.at(path.as_ref(), |at, name| match fs::unlinkat(at, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => fs::unlinkat(at, name, AtFlags::REMOVEDIR),
            other => other,
        });
        if matches!(removed, Err(Errno::NOTEMPTY | Errno::EXIST)) {
            Ok(false)
        } else {
            found(removed).map(|_| true)
        }
    }

    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        if !self.remove_one(&path)? {
            required(self.folder(&path)?)?.clear()?;
            self.remove_one(&path)?;
        }
        Ok(())
    }

    /// Full folders are moved up here and emptied in turn, so any depth takes two descriptors.
    pub fn clear(&self) -> Result<()> {
        let mut names = self.names()?;
        let mut spare = (0u64..).map(|number| OsString::from(format!("deep-{number}")));
        while let Some(name) = names.pop() {
            if self.remove_one(&name)? {
                continue;
            }
            let folder = required(self.folder(&name)?)?;
            for inner in folder.names()? {
                if !folder.remove_one(&inner)? {
                    let free = required(spare.find(|name| !matches!(self.stamp(name), Ok(Some(_)))))?;
                    folder.rename(&inner, self, &free, RenameFlags::NOREPLACE)?;
                    names.push(free);
                }
            }
            self.remove_one(&name)?;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        Ok(fs::fsync(&self.0)?)
    }

    pub fn sync_file_system(&self) -> Result<()> {
        Ok(fs::syncfs(&self.0)?)
    }

    /// Waits for other processes. The lock lasts as long as what is returned.
    pub fn lock(&self) -> Result<Self> {
        let lock = required(self.folder("")?)?;
        rustix::io::retry_on_intr(|| fs::flock(&lock.0, fs::FlockOperation::LockExclusive))?;
        Ok(lock)
    }
}

/// The stamp of `name` in a folder that may be absent.
pub fn stamp_in(folder: Option<&Folder>, name: &OsStr) -> Result<Option<Stamp>> {
    folder.map_or(Ok(None), |folder| folder.stamp(name))
}
