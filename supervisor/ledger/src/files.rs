//! The ledger's files as the kernel sees them. SQLite goes on writing to a file that was unlinked
//! or made read-only after it was opened, and nobody would find those entries.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, Statx, StatxFlags, statx};
use rustix::io::Errno;

use crate::error::{During, Error};

/// Makes an empty private file if there is none. An existing one is never opened, because closing
/// any descriptor of a file drops every POSIX lock that SQLite holds on it in this process.
pub(crate) fn create_if_missing(path: &Path) -> Result<(), Error> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop).during("create", path),
    }
}

/// A path, and the writable file that it is expected to go on naming.
pub(crate) struct Pinned {
    pub path: PathBuf,
    identity: (u32, u32, u64),
}

impl Pinned {
    pub fn new(path: PathBuf) -> Result<Self, Error> {
        let identity = identity(&writable(&path)?);
        Ok(Self { path, identity })
    }

    pub fn check(&self) -> Result<(), Error> {
        if identity(&writable(&self.path)?) == self.identity {
            Ok(())
        } else {
            Err(Error::Displaced { path: self.path.clone() })
        }
    }
}

/// Opens the write-ahead log of the database at a resolved path. SQLite locks the database and its
/// `-shm` file but never the log, so closing this descriptor loses no lock.
pub(crate) fn open_log(database: &Path) -> Result<(File, Pinned), Error> {
    let mut path = database.as_os_str().to_owned();
    path.push("-wal");
    let file = OpenOptions::new().write(true).open(&path).during("open the log of", database)?;
    Ok((file, Pinned::new(path.into())?))
}

fn writable(path: &Path) -> Result<Statx, Error> {
    // Asking for times would make the kernel stamp the next write finely, which dirties the inode.
    let status = match statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::MODE) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Err(Error::Displaced { path: path.into() }),
        status => status.during("examine", path)?,
    };
    // The mode is read rather than tried, so that it stops root too.
    if Mode::from_raw_mode(status.stx_mode.into()).contains(Mode::WUSR) {
        Ok(status)
    } else {
        Err(Error::ReadOnly { path: path.into() })
    }
}

fn identity(status: &Statx) -> (u32, u32, u64) {
    (status.stx_dev_major, status.stx_dev_minor, status.stx_ino)
}
