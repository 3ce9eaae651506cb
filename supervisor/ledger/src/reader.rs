//! Looking entries up.

use std::path::{Path, PathBuf};

use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row};

use crate::chain::{Hash, hex};
use crate::entry::{Entry, Kind};
use crate::error::{During, Error};
use crate::schema;
use crate::verify::{self, Verification};

/// A read-only connection of its own, which never holds up the writer.
pub struct Reader {
    connection: Connection,
    path: PathBuf,
}

impl Reader {
    /// Opens an existing ledger.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let path = path.canonicalize().during("open", path)?;
        let connection = schema::connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        schema::check(&connection, &path)?;
        Ok(Self { connection, path })
    }

    /// Up to `limit` subjects below `before`, newest first.
    pub fn subjects(&self, before: Option<u64>, limit: usize) -> Result<Vec<u64>, Error> {
        let newest = before.map_or(i64::MAX, |before| key(before.saturating_sub(1)));
        let read = || -> rusqlite::Result<_> {
            self.connection
                .prepare_cached(
                    "SELECT seq FROM entries WHERE seq BETWEEN 1 AND ? AND subject = +seq
                     ORDER BY seq DESC LIMIT ?",
                )?
                .query_map([newest, key(limit)], |row| row.get(0).map(i64::cast_unsigned))?
                .collect()
        };
        read().during("read", &self.path)
    }

    /// The entries of one subject, oldest first. There are none if it is not a subject.
    pub fn entries_of(&self, subject: u64) -> Result<Vec<Entry>, Error> {
        const QUERY: &str = "
            SELECT seq, time_ms, kind, hash, body FROM entries LEFT JOIN payloads USING (seq)
            WHERE seq = ?1 AND subject = ?1
            UNION ALL
            SELECT seq, time_ms, kind, hash, body FROM entries LEFT JOIN payloads USING (seq)
            WHERE subject = ?1 AND subject <> seq
            ORDER BY seq";
        let mut statement = self.connection.prepare_cached(QUERY).during("read", &self.path)?;
        let mut rows = statement.query([key(subject)]).during("read", &self.path)?;
        let mut entries = Vec::new();
        while let Some(row) = rows.next().during("read", &self.path)? {
            let seq = row.get(0).map(i64::cast_unsigned).during("read", &self.path)?;
            let entry = decode(row, seq, subject);
            entries.push(entry.map_err(|what| Error::Damaged { path: self.path.clone(), seq, what })?);
        }
        Ok(entries)
    }

    /// The subject of an entry, if there is such an entry.
    pub fn subject_of(&self, seq: u64) -> Result<Option<u64>, Error> {
        self.connection
            .query_row("SELECT subject FROM entries WHERE seq = ?", [key(seq)], |row| {
                Ok(number(row, 0, "subject"))
            })
            .optional()
            .during("read", &self.path)?
            .transpose()
            .map_err(|what| Error::Damaged { path: self.path.clone(), seq, what })
    }

    /// Checks the whole chain and every payload, holding one entry in memory at a time.
    pub fn verify(&self) -> Result<Verification, Error> {
        verify::walk(&self.connection).during("verify", &self.path)
    }
}

fn decode(row: &Row, seq: u64, subject: u64) -> Result<Entry, String> {
    let kind: String = column(row, 2, "kind")?;
    Ok(Entry {
        seq,
        time_ms: number(row, 1, "time")?,
        kind: Kind::from_name(&kind).ok_or("its kind is unknown")?,
        subject,
        hash: hex(&column::<Hash>(row, 3, "hash")?),
        payload: column(row, 4, "payload")?,
    })
}

/// SQLite lets any column hold any type, so a wrong one is a finding about the entry.
pub(crate) fn column<T: FromSql>(row: &Row, index: usize, name: &str) -> Result<T, String> {
    row.get::<_, Option<T>>(index)
        .map_err(|_| format!("its {name} has the wrong type or size"))?
        .ok_or_else(|| format!("its {name} is missing"))
}

pub(crate) fn number(row: &Row, index: usize, name: &str) -> Result<u64, String> {
    column(row, index, name).map(i64::cast_unsigned)
}

/// SQLite's integers are signed, and nothing lies beyond the largest.
fn key(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
