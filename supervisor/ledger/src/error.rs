//! What can go wrong with a ledger, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

const MAKE_ROOM: &str = "free some space on that disk";
const START_ANEW: &str = "run `execgate stop`, then restore it from a copy or move it aside";
const CHECK_ACCESS: &str =
    "check that this user can write the file and its folder, and that the disk has room";

/// Each message says what failed, on which file, and what to do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} the ledger {path}: {cause}; {}", cure_for_io(.cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot {action} the ledger {path}: {cause}; {}", cure_for_database(.cause))]
    Database { action: &'static str, path: PathBuf, cause: rusqlite::Error },

    #[error("the ledger {path} has format {found}, and this execgate knows up to {known}; upgrade execgate")]
    NewerFormat { path: PathBuf, found: i64, known: i64 },

    #[error(
        "the key {path} is missing, and what is stored beside it cannot be read without it; restore it from a copy, \
         or move the ledger, grants.json, secrets.json and held.json aside to start anew"
    )]
    MissingKey { path: PathBuf },

    #[error("cannot use the key {path}: {cause}")]
    Key { path: PathBuf, cause: io::Error },

    #[error("the ledger {path} was written with other keys than those in the `keys` folder; restore its own")]
    WrongKey { path: PathBuf },

    #[error("{path} is not an execgate ledger; {START_ANEW}")]
    NotALedger { path: PathBuf },

    #[error(
        "the ledger's file {path} was deleted or replaced while in use; put it back, or run `execgate stop`"
    )]
    Displaced { path: PathBuf },

    #[error("the ledger's file {path} is read-only; make it writable with `chmod u+w`")]
    ReadOnly { path: PathBuf },

    #[error("entry {seq} of the ledger {path} is damaged: {what}; run `execgate ledger verify`")]
    Damaged { path: PathBuf, seq: u64, what: String },

    #[error(
        "cannot append to the ledger {path}: it has no entry {subject} to follow up; report this as a bug"
    )]
    NoSuchSubject { path: PathBuf, subject: u64 },
}

/// Adds the step and the file to a lower layer's error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> During<T> for rusqlite::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Database { action, path: path.into(), cause })
    }
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }
}

impl<T> During<T> for rustix::io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(io::Error::from).during(action, path)
    }
}

fn cure_for_io(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => MAKE_ROOM,
        io::ErrorKind::NotFound => "check that the path exists",
        _ => CHECK_ACCESS,
    }
}

fn cure_for_database(cause: &rusqlite::Error) -> &'static str {
    // The log's index is the first file that has to grow when a ledger is opened.
    let is_index_stuck = cause
        .sqlite_error()
        .is_some_and(|error| error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE);
    match cause.sqlite_error_code() {
        _ if is_index_stuck => MAKE_ROOM,
        Some(ErrorCode::DiskFull) => MAKE_ROOM,
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::ConstraintViolation) => {
            "close the other program that is writing to it"
        }
        Some(
            ErrorCode::CannotOpen
            | ErrorCode::PermissionDenied
            | ErrorCode::ReadOnly
            | ErrorCode::SystemIoFailure,
        ) => CHECK_ACCESS,
        _ => START_ANEW,
    }
}
