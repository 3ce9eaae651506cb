//! Checking the chain from its first entry to its last.

use rusqlite::{Connection, ErrorCode, Row};
use serde::{Deserialize, Serialize};

use crate::chain::{self, ENTRY_VERSION, GENESIS, Hash, Link, hex};
use crate::reader::{column, number};

/// Entries per read. The log cannot start over during a read, so a long walk takes many short ones.
const BATCH: i64 = 1024;

const MISSING: &str = "it is missing";

/// The result of [`Reader::verify`](crate::Reader::verify).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// How many entries are sound, counted from the first.
    pub entries: u64,
    /// The hash of the last sound entry in hex, or zeros if there is none.
    pub head: String,
    pub fault: Option<Fault>,
}

/// The first place where the ledger is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The bad or missing entry. 0 stands for any row numbered below 1.
    pub seq: u64,
    /// A clause such as "its payload is missing".
    pub what: String,
}

/// The part of the chain that has been found sound.
struct Sound {
    entries: u64,
    head: Hash,
}

pub(crate) fn walk(connection: &Connection) -> rusqlite::Result<Verification> {
    let mut sound = Sound { entries: 0, head: GENESIS };
    let fault = match sound.extend_to_end(connection) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
            Some(sound.fault_in_next("the file is corrupt there"))
        }
        fault => fault?,
    };
    Ok(Verification { entries: sound.entries, head: hex(&sound.head), fault })
}

impl Sound {
    fn extend_to_end(&mut self, connection: &Connection) -> rusqlite::Result<Option<Fault>> {
        // The end is fixed first, so that a busy writer cannot keep the walk going. It counts
        // payloads too, as one without an entry shows that the entry was deleted.
        let (first, last): (i64, i64) = connection.query_row(
            "SELECT min(ifnull((SELECT min(seq) FROM entries), 1), ifnull((SELECT min(seq) FROM payloads), 1)),
                    max(ifnull((SELECT max(seq) FROM entries), 0), ifnull((SELECT max(seq) FROM payloads), 0))",
            [],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        if first < 1 {
            return Ok(Some(Fault { seq: 0, what: "a row is numbered below 1".into() }));
        }
        let mut statement = connection.prepare(
            "SELECT seq, version, time_ms, kind, subject, digest, hash, body, salt
             FROM entries LEFT JOIN payloads USING (seq) WHERE seq > ? AND seq <= ? ORDER BY seq",
        )?;
        while self.entries.cast_signed() < last {
            let done = self.entries.cast_signed();
            let end = last.min(done + BATCH);
            let mut rows = statement.query([done, end])?;
            while let Some(row) = rows.next()? {
                if let Err(what) = self.extend(row) {
                    return Ok(Some(self.fault_in_next(what)));
                }
            }
            if self.entries.cast_signed() < end {
                return Ok(Some(self.fault_in_next(MISSING)));
            }
        }
        Ok(None)
    }

    fn extend(&mut self, row: &Row) -> Result<(), String> {
        let seq = number(row, 0, "sequence number")?;
        if seq != self.entries + 1 {
            return Err(MISSING.into());
        }
        let version = number(row, 1, "version")?;
        if version != u64::from(ENTRY_VERSION) {
            return Err(format!("its version, {version}, is unknown"));
        }
        let kind: String = column(row, 3, "kind")?;
        let link = Link {
            seq,
            time_ms: number(row, 2, "time")?,
            subject: number(row, 4, "subject")?,
            previous: &self.head,
            digest: &column(row, 5, "digest")?,
            kind: kind.as_bytes(),
        };
        let hash = link.hash();
        if hash != column::<Hash>(row, 6, "hash")? {
            return Err("its hash does not match its fields and the entry before it".into());
        }
        let payload: Vec<u8> = column(row, 7, "payload")?;
        if chain::digest(&column(row, 8, "salt")?, &payload) != *link.digest {
            return Err("its payload does not match its digest".into());
        }
        *self = Self { entries: seq, head: hash };
        Ok(())
    }

    fn fault_in_next(&self, what: impl Into<String>) -> Fault {
        Fault { seq: self.entries + 1, what: what.into() }
    }
}
