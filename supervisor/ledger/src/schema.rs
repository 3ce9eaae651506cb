//! The tables, the format's version, and how a connection to them is set up.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::{During, Error};
use crate::keys::Keys;
use crate::upgrade;

/// `PRAGMA user_version`. No later format changes an entry's hash.
const FORMAT: i64 = 2;

/// `PRAGMA application_id`, which tells a ledger from any other database.
const APPLICATION: i32 = i32::from_be_bytes(*b"xgat");

/// An append blocks the whole supervisor, so it soon gives up on another program's lock.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);

/// Each table or index that a commit touches costs it a page. A subject's first entry is found by
/// its key, so the index leaves it out.
const TABLES: &str = "
CREATE TABLE entries (
    seq     INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    time_ms INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    subject INTEGER NOT NULL,
    digest  BLOB NOT NULL,
    hash    BLOB NOT NULL
);
CREATE INDEX follow_ups ON entries (subject) WHERE subject <> seq;
CREATE TABLE unfinished (subject INTEGER PRIMARY KEY);
";

/// The tables that came with the keys, in format 2.
pub(crate) const SEALED_TABLES: &str = "
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, body BLOB NOT NULL, output BLOB NOT NULL);
CREATE TABLE checkpoints (seq INTEGER PRIMARY KEY, signature BLOB NOT NULL);
CREATE TABLE names (name BLOB PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
";

/// The note that holds the public key, encrypted. It tells whether both keys are this ledger's.
const KEY_NOTE: &str = "keys";

fn format_of(path: &Path) -> Result<i64, Error> {
    check(&connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, path)
}

/// Whether a ledger is at `path` that needs keys, or something that may be one.
pub fn needs_keys(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
        && !matches!(format_of(path), Ok(1) | Err(Error::NotALedger { .. }))
}

pub fn is_format_1(path: &Path) -> bool {
    matches!(format_of(path), Ok(1))
}

/// Opens an existing file.
pub(crate) fn connect(path: &Path, access: OpenFlags) -> Result<Connection, Error> {
    let open = || {
        let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // A planted trigger could drop entries as they are written, and a view could stand in for a table.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        // In WAL mode this syncs around checkpoints, which keeps the file sound, but not at a commit.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok::<_, rusqlite::Error>(connection)
    };
    open().during("open", path)
}

/// Refuses anything but a ledger in a format that this version knows, and returns that format.
pub(crate) fn check(connection: &Connection, path: &Path) -> Result<i64, Error> {
    let read =
        |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).during("open", path);
    let found = read("user_version")?;
    if read("application_id")? != i64::from(APPLICATION) || found < 1 {
        return Err(Error::NotALedger { path: path.into() });
    }
    if found > FORMAT {
        return Err(Error::NewerFormat { path: path.into(), found, known: FORMAT });
    }
    Ok(found)
}

/// Makes the tables if the file has none, upgrades an older format, and leaves the write-ahead log started.
pub(crate) fn prepare(connection: &Connection, path: &Path, keys: &Keys) -> Result<(), Error> {
    let blank = !connection
        .prepare("SELECT 1 FROM sqlite_schema UNION ALL SELECT 1 FROM pragma_user_version WHERE user_version")
        .and_then(|mut statement| statement.exists([]))
        .during("open", path)?;
    let found = if blank { 0 } else { check(connection, path)? };
    let public = keys.public().0;
    if found == FORMAT {
        let note: Vec<u8> = connection
            .query_row("SELECT value FROM notes WHERE name = ?", [KEY_NOTE], |row| row.get(0))
            .during("open", path)?;
        if keys.unseal(KEY_NOTE.as_bytes(), &note).is_none_or(|known| known != public) {
            return Err(Error::WrongKey { path: path.into() });
        }
    }
    let set_up = || {
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; BEGIN IMMEDIATE")?;
        if blank {
            connection.execute_batch(TABLES)?;
            connection.execute_batch(SEALED_TABLES)?;
            connection.pragma_update(None, "application_id", APPLICATION)?;
        }
        if found == 1 {
            upgrade::from_format_1(connection, keys)?;
        }
        if found < FORMAT {
            connection.execute(
                "INSERT INTO notes VALUES (?, ?)",
                (KEY_NOTE, keys.seal(KEY_NOTE.as_bytes(), &public)),
            )?;
        }
        stamp(connection)?;
        connection.execute_batch("COMMIT")
    };
    set_up().during("set up", path)
}

/// Writes the format's version. SQLite syncs at the first write to an empty or fully copied log,
/// and making this that write spares an append the wait.
pub(crate) fn stamp(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "user_version", FORMAT)
}
