//! The tables, the format's version, and how a connection to them is set up.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::{During, Error};

/// `PRAGMA user_version`. A later format adds tables, columns or kinds, and rewrites no entry.
const FORMAT: i64 = 1;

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
CREATE TABLE payloads (
    seq  INTEGER PRIMARY KEY,
    salt BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE unfinished (subject INTEGER PRIMARY KEY);
";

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

/// Refuses anything but a ledger in a format that this version knows.
pub(crate) fn check(connection: &Connection, path: &Path) -> Result<(), Error> {
    let read =
        |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).during("open", path);
    let found = read("user_version")?;
    if read("application_id")? != i64::from(APPLICATION) || found < 1 {
        return Err(Error::NotALedger { path: path.into() });
    }
    if found > FORMAT {
        return Err(Error::NewerFormat { path: path.into(), found, known: FORMAT });
    }
    Ok(())
}

/// Makes the tables if the file has none, and leaves the write-ahead log started.
pub(crate) fn prepare(connection: &Connection, path: &Path) -> Result<(), Error> {
    let blank = !connection
        .prepare("SELECT 1 FROM sqlite_schema UNION ALL SELECT 1 FROM pragma_user_version WHERE user_version")
        .and_then(|mut statement| statement.exists([]))
        .during("open", path)?;
    if !blank {
        check(connection, path)?;
    }
    let set_up = || {
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; BEGIN IMMEDIATE")?;
        if blank {
            connection.execute_batch(TABLES)?;
            connection.pragma_update(None, "application_id", APPLICATION)?;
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
