//! Looking entries up.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row};

use crate::chain::{Hash, hex};
use crate::entry::{Entry, Kind};
use crate::error::{During, Error};
use crate::export::Exporter;
use crate::head::Head;
use crate::keys::Keys;
use crate::walk::{Verification, Walk};
use crate::{content, schema, verify};

/// A read-only connection of its own, which never holds up the writer.
pub struct Reader {
    connection: Connection,
    path: PathBuf,
    keys: Arc<Keys>,
}

impl Reader {
    /// Opens an existing ledger.
    pub fn open(path: &Path, keys: Arc<Keys>) -> Result<Self, Error> {
        let path = path.canonicalize().during("open", path)?;
        let connection = schema::connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        schema::check(&connection, &path)?;
        Ok(Self { connection, path, keys })
    }

    fn select<const N: usize>(&self, query: &str, parameters: [i64; N]) -> Result<Vec<u64>, Error> {
        let read = || -> rusqlite::Result<_> {
            let mut statement = self.connection.prepare_cached(query)?;
            statement
                .query_map(rusqlite::params_from_iter(parameters), |row| row.get(0).map(i64::cast_unsigned))?
                .collect()
        };
        read().during("read", &self.path)
    }

    /// Up to `limit` subjects below `before` that began in `times`, newest first.
    pub fn subjects(
        &self,
        before: Option<u64>,
        times: &RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<u64>, Error> {
        let newest = before.map_or(i64::MAX, |before| key(before.saturating_sub(1)));
        self.select(
            "SELECT seq FROM entries WHERE seq BETWEEN 1 AND ? AND subject = +seq AND time_ms BETWEEN ? AND ?
             ORDER BY seq DESC LIMIT ?",
            [newest, key(*times.start()), key(*times.end()), key(limit)],
        )
    }

    /// The subjects that the entries in `range` conclude, or put up as a card, in that order.
    pub fn settled(&self, range: RangeInclusive<u64>) -> Result<Vec<u64>, Error> {
        self.select(
            "SELECT subject FROM entries WHERE seq BETWEEN ? AND ? AND (kind = 'outcome' OR (subject = seq AND kind NOT IN ('intent', 'connection')))
             GROUP BY subject ORDER BY max(seq)",
            [key(*range.start()), key(*range.end())],
        )
    }

    /// The end of the run of entries, from the first, that are older than `time_ms`. It stops short of a request
    /// with no outcome, which still needs its record.
    pub fn last_before(&self, time_ms: u64) -> Result<u64, Error> {
        let query = "
            SELECT min(last) FROM (
                SELECT (SELECT seq - 1 FROM entries WHERE time_ms >= ? ORDER BY seq LIMIT 1) AS last
                UNION ALL SELECT min(subject) - 1 FROM unfinished WHERE subject > 0
                UNION ALL SELECT ifnull(max(seq), 0) FROM entries)";
        Ok(self.select(query, [key(time_ms)])?[0])
    }

    /// The entries of one subject, oldest first. There are none if it is not a subject.
    pub fn entries_of(&self, subject: u64) -> Result<Vec<Entry>, Error> {
        const QUERY: &str = "
            SELECT seq, time_ms, kind, hash, body, length(output) FROM entries LEFT JOIN payloads USING (seq)
            WHERE seq = ?1 AND subject = ?1
            UNION ALL
            SELECT seq, time_ms, kind, hash, body, length(output) FROM entries LEFT JOIN payloads USING (seq)
            WHERE subject = ?1 AND subject <> seq
            ORDER BY seq";
        let mut statement = self.connection.prepare_cached(QUERY).during("read", &self.path)?;
        let mut rows = statement.query([key(subject)]).during("read", &self.path)?;
        let mut entries = Vec::new();
        while let Some(row) = rows.next().during("read", &self.path)? {
            let seq = row.get(0).map(i64::cast_unsigned).during("read", &self.path)?;
            entries.push(decode(row, &self.keys, seq, subject).map_err(|what| self.damaged(seq, what))?);
        }
        Ok(entries)
    }

    /// Runs `reads` against one state of the ledger, which spares each its own lock.
    pub fn at_once<T>(&self, reads: impl FnOnce() -> T) -> Result<T, Error> {
        let _transaction = self.connection.unchecked_transaction().during("read", &self.path)?;
        Ok(reads())
    }

    /// The output that was stored with an entry. It is empty once pruned.
    pub fn output_of(&self, seq: u64) -> Result<Vec<u8>, Error> {
        let open = |row: &Row| {
            content::open_output(
                &self.keys,
                &column(row, 0, "hash")?,
                blob(row, 1, "output")?.unwrap_or_default(),
            )
        };
        self.connection
            .query_row(
                "SELECT hash, output FROM entries LEFT JOIN payloads USING (seq) WHERE seq = ?",
                [key(seq)],
                |row| Ok(open(row)),
            )
            .during("read", &self.path)?
            .map_err(|what| self.damaged(seq, what))
    }

    fn damaged(&self, seq: u64, what: String) -> Error {
        Error::Damaged { path: self.path.clone(), seq, what }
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
            .map_err(|what| self.damaged(seq, what))
    }

    /// Checks the chain, its signatures and all content, holding one entry in memory at a time, and that it passes
    /// through the head that was `kept`. `progress` gets the entries so far and in all, and returns whether to go on.
    pub fn verify(
        &self,
        kept: Option<Head>,
        mut progress: impl FnMut(u64, u64) -> bool,
    ) -> Result<Verification, Error> {
        let mut walk = Walk::new(self.keys.public(), kept);
        let walked = verify::walk(&self.connection, &self.keys, &mut walk, &mut progress)
            .during("verify", &self.path)?;
        Ok(walk.finish(walked))
    }

    /// Verifies, and gives `sink` the export in pieces, with the same counts. Only a sound ledger's is signed.
    pub fn export(&self, sink: impl FnMut(Vec<u8>, u64, u64) -> bool) -> Result<Verification, Error> {
        let (mut walk, mut exporter) =
            (Walk::new(self.keys.public(), None), Exporter::new(self.keys.public(), sink));
        let walked = verify::walk(&self.connection, &self.keys, &mut walk, &mut exporter)
            .during("export", &self.path)?;
        let head = Head::sign(&self.keys, walk.entries, walk.hash);
        let verification = walk.finish(walked);
        exporter.finish(verification.fault.is_none().then_some(head), verification.entries);
        Ok(verification)
    }
}

fn decode(row: &Row, keys: &Keys, seq: u64, subject: u64) -> Result<Entry, String> {
    let kind: String = column(row, 2, "kind")?;
    let hash: Hash = column(row, 3, "hash")?;
    let open = |body| content::open_body(keys, &hash, body, number(row, 5, "output")? as usize);
    Ok(Entry {
        seq,
        time_ms: number(row, 1, "time")?,
        kind: Kind::from_name(&kind).ok_or("its kind is unknown")?,
        subject,
        hash: hex(&hash),
        payload: blob(row, 4, "payload")?.map(open).transpose()?.map(|(_, payload)| payload),
    })
}

/// SQLite lets any column hold any type, so a wrong one is a finding about the entry.
pub(crate) fn column<T: FromSql>(row: &Row, index: usize, name: &str) -> Result<T, String> {
    row.get::<_, Option<T>>(index)
        .map_err(|_| format!("its {name} has the wrong type or size"))?
        .ok_or_else(|| format!("its {name} is missing"))
}

pub(crate) fn blob<'a>(row: &'a Row, index: usize, name: &str) -> Result<Option<&'a [u8]>, String> {
    match row.get_ref_unwrap(index) {
        ValueRef::Null => Ok(None),
        ValueRef::Blob(bytes) => Ok(Some(bytes)),
        _ => Err(format!("its {name} has the wrong type")),
    }
}

pub(crate) fn number(row: &Row, index: usize, name: &str) -> Result<u64, String> {
    column(row, index, name).map(i64::cast_unsigned)
}

/// SQLite's integers are signed, and nothing lies beyond the largest.
fn key(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
