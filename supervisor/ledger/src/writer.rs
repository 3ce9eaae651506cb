//! Appending entries.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, ErrorCode, OptionalExtension};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::chain::{self, ENTRY_VERSION, GENESIS, Hash, Link, Salt};
use crate::entry::{Kind, Unfinished};
use crate::error::{During, Error};
use crate::syncer::{Store, Syncer};

/// The one writer of a ledger.
pub struct Ledger {
    store: Arc<Store>,
    tail: Tail,
}

/// Where the next entry attaches. It is kept in memory, so a tail that is cut from under a running
/// supervisor leaves a gap for `verify` to find.
struct Tail {
    seq: u64,
    hash: Hash,
}

/// A new entry with all that is stored for it.
struct Record<'a> {
    link: Link<'a>,
    kind: Kind,
    hash: Hash,
    salt: Salt,
    payload: &'a [u8],
}

impl Ledger {
    /// Opens the ledger, or creates it with mode 0600. Old entries are not checked, so that a ledger
    /// that was tampered with still opens and can be verified.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let store = Arc::new(Store::open(path)?);
        let tail = Tail::read(&store.writer()).during("read", store.path())?;
        Ok(Self { store, tail })
    }

    /// The sequence number that the next entry gets. The first is 1.
    pub fn next_seq(&self) -> u64 {
        self.tail.seq + 1
    }

    /// Writes an entry and returns its sequence number. `subject` is the first entry of the same
    /// request; with `None` the entry is its own subject.
    ///
    /// On return the entry survives the death of this process, and after [`Syncer::sync`] that of the
    /// machine. On failure nothing is written.
    pub fn append(&mut self, kind: Kind, subject: Option<u64>, payload: &[u8]) -> Result<u64, Error> {
        let path = self.store.path();
        let seq = self.next_seq();
        if i64::try_from(seq).is_err() {
            let what = "its sequence number leaves no room for another".into();
            return Err(Error::Damaged { path: path.into(), seq: self.tail.seq, what });
        }
        if let Some(subject) = subject.filter(|subject| !(1..seq).contains(subject)) {
            return Err(Error::NoSuchSubject { path: path.into(), subject });
        }
        self.store.check_files()?;

        let mut salt = Salt::default();
        // The kernel never cuts a read of at most 256 bytes short.
        getrandom(&mut salt, GetRandomFlags::empty()).during("draw a salt for", path)?;
        let link = Link {
            seq,
            time_ms: now_ms(),
            subject: subject.unwrap_or(seq),
            previous: &self.tail.hash,
            digest: &chain::digest(&salt, payload),
            kind: kind.name().as_bytes(),
        };
        let hash = link.hash();

        let connection = self.store.writer();
        let committed = Record { link, kind, hash, salt, payload }.commit(&connection);
        match &committed {
            Ok(()) => {
                self.tail = Tail { seq, hash };
                self.store.note_append();
            }
            // Another writer took this number. The next append goes after its entries.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                self.tail = Tail::read(&connection).during("read", path)?;
            }
            Err(_) => {}
        }
        committed.map(|()| seq).during("append to", path)
    }

    /// A handle for the work that waits for the disk. It keeps the ledger's files open.
    pub fn syncer(&self) -> Syncer {
        Syncer::new(Arc::clone(&self.store))
    }

    /// The requests with no outcome, oldest first. The cost follows their number, not the ledger's size.
    pub fn unfinished(&self) -> Result<Vec<Unfinished>, Error> {
        // The chain does not cover `unfinished`, so it only says where to look.
        const QUERY: &str = "
            SELECT first.seq, first.kind = 'intent' OR EXISTS (
                SELECT 1 FROM entries WHERE subject = first.seq AND subject <> seq AND kind = 'intent')
            FROM unfinished CROSS JOIN entries AS first ON first.seq = unfinished.subject
            WHERE first.seq > 0 AND first.subject = first.seq AND first.kind IN ('request', 'intent')
            AND NOT EXISTS (
                SELECT 1 FROM entries WHERE subject = first.seq AND subject <> seq AND kind = 'outcome')
            ORDER BY unfinished.subject";
        let connection = self.store.writer();
        let read = || -> rusqlite::Result<_> {
            connection
                .prepare(QUERY)?
                .query_map([], |row| {
                    Ok(Unfinished { subject: row.get::<_, i64>(0)?.cast_unsigned(), had_intent: row.get(1)? })
                })?
                .collect()
        };
        read().during("read", self.store.path())
    }
}

impl Tail {
    fn read(connection: &Connection) -> rusqlite::Result<Self> {
        // A damaged hash is no reason to refuse: `verify` names that entry whatever follows it.
        let (last_entry, hash) = connection
            .query_row("SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1", [], |row| {
                Ok((row.get(0)?, row.get(1).unwrap_or(GENESIS)))
            })
            .optional()?
            .unwrap_or((0, GENESIS));
        // A payload whose entry was deleted keeps its number, and the evidence with it.
        let last_payload: Option<i64> =
            connection.query_row("SELECT max(seq) FROM payloads", [], |row| row.get(0))?;
        Ok(Self { seq: last_payload.unwrap_or(0).max(last_entry).max(0).cast_unsigned(), hash })
    }
}

impl Record<'_> {
    /// rusqlite's own transactions parse `BEGIN` and `COMMIT` anew each time.
    fn commit(&self, connection: &Connection) -> rusqlite::Result<()> {
        let run = |sql| connection.prepare_cached(sql)?.execute([]).map(drop);
        let committed =
            run("BEGIN IMMEDIATE").and_then(|()| self.insert(connection)).and_then(|()| run("COMMIT"));
        if committed.is_err() && !connection.is_autocommit() {
            run("ROLLBACK")?;
        }
        committed
    }

    fn insert(&self, connection: &Connection) -> rusqlite::Result<()> {
        let [seq, time_ms, subject] =
            [self.link.seq, self.link.time_ms, self.link.subject].map(u64::cast_signed);
        connection
            .prepare_cached(
                "INSERT INTO entries (seq, version, time_ms, kind, subject, digest, hash)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
            )?
            .execute((
                seq,
                ENTRY_VERSION,
                time_ms,
                self.kind.name(),
                subject,
                self.link.digest,
                &self.hash,
            ))?;
        connection.prepare_cached("INSERT INTO payloads (seq, salt, body) VALUES (?, ?, ?)")?.execute((
            seq,
            &self.salt,
            self.payload,
        ))?;
        let bookkeeping = match self.kind {
            Kind::Request | Kind::Intent if subject == seq => "INSERT OR IGNORE INTO unfinished VALUES (?)",
            Kind::Outcome => "DELETE FROM unfinished WHERE subject = ?",
            _ => return Ok(()),
        };
        connection.prepare_cached(bookkeeping)?.execute([subject]).map(drop)
    }
}

fn now_ms() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_fails_the_append_until_there_is_room() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger.db");
        let mut ledger = Ledger::open(&path).unwrap();
        // SQLite reports this limit as it reports ENOSPC.
        ledger.store.writer().pragma_update(None, "max_page_count", 8).unwrap();
        let error = ledger.append(Kind::Intent, None, &[0; 100_000]).unwrap_err().to_string();
        assert!(error.contains("free some space") && error.contains("ledger.db"), "{error}");
        assert_eq!(ledger.unfinished().unwrap(), []);

        ledger.store.writer().pragma_update(None, "max_page_count", 1000).unwrap();
        assert_eq!(ledger.append(Kind::Intent, None, &[0; 100_000]).unwrap(), 1);
        assert_eq!(crate::Reader::open(&path).unwrap().verify().unwrap().fault, None);
    }

    #[test]
    fn finding_unfinished_requests_reads_no_more_in_a_larger_ledger() {
        let bytes_read_after = |finished| {
            let folder = tempfile::tempdir().unwrap();
            let mut ledger = Ledger::open(&folder.path().join("ledger.db")).unwrap();
            ledger.append(Kind::Request, None, b"").unwrap();
            for _ in 0..finished {
                let subject = ledger.append(Kind::Intent, None, b"").unwrap();
                ledger.append(Kind::Outcome, Some(subject), b"").unwrap();
            }
            ledger.store.writer().release_memory().unwrap();
            let before = bytes_read();
            assert_eq!(ledger.unfinished().unwrap(), [Unfinished { subject: 1, had_intent: false }]);
            bytes_read() - before
        };
        let (small, large) = (bytes_read_after(1), bytes_read_after(2000));
        // The table and its index are each one level deeper, and a scan would read a hundred pages.
        assert!(small > 4096 && large < small + 3 * 4096, "{small} bytes, then {large}");
    }

    fn bytes_read() -> u64 {
        let counters = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    }
}
