//! Appending entries.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, ErrorCode, OptionalExtension};

use crate::chain::{self, ENTRY_VERSION, GENESIS, Hash, Link};
use crate::entry::{Extras, Kind, Unfinished};
use crate::error::{During, Error};
use crate::head::{CHECKPOINT_EVERY, Claim, Head, Signature};
use crate::keys::{Keys, random};
use crate::syncer::{Store, Syncer};
use crate::{content, upgrade};

/// The one writer of a ledger.
pub struct Ledger {
    store: Arc<Store>,
    keys: Arc<Keys>,
    tail: Tail,
}

/// Where the next entry attaches. It is kept in memory, so a tail that is cut from under a running
/// supervisor leaves a gap for `verify` to find.
struct Tail {
    seq: u64,
    hash: Hash,
    /// Whether it is known to have been written with the key.
    is_own: bool,
}

/// A new entry with all that is stored for it.
struct Record<'a> {
    link: Link<'a>,
    kind: Kind,
    hash: Hash,
    body: Vec<u8>,
    output: Vec<u8>,
    name: Option<Hash>,
    checkpoint: Option<Signature>,
}

impl Ledger {
    /// Opens the ledger, or creates it with mode 0600. Old entries are not checked, so that a ledger
    /// that was tampered with still opens and can be verified.
    pub fn open(path: &Path, keys: Arc<Keys>) -> Result<Self, Error> {
        let store = Arc::new(Store::open(path, &keys)?);
        let tail = Tail::read(&store.writer(), &keys).during("read", store.path())?;
        let mut ledger = Self { store, keys, tail };
        if ledger.note(upgrade::UNSCRUBBED)?.is_some() {
            upgrade::scrub(&ledger.store.writer()).during("upgrade", path)?;
            let what = serde_json::json!({ "act": "upgraded", "upgrade": { "from": 1, "unsigned_entries": ledger.tail.seq } });
            ledger.append(Kind::Upgrade, None, what.to_string().as_bytes())?;
            ledger
                .store
                .writer()
                .execute("DELETE FROM notes WHERE name = ?", [upgrade::UNSCRUBBED])
                .during("upgrade", path)?;
        }
        Ok(ledger)
    }

    /// A value that is kept beside the chain. One that does not decrypt is empty.
    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let sealed = self
            .store
            .writer()
            .query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get::<_, Vec<u8>>(0));
        let sealed = sealed.optional().during("read", self.store.path())?;
        Ok(sealed.map(|sealed| self.keys.unseal(name.as_bytes(), &sealed).unwrap_or_default()))
    }

    pub fn set_note(&self, name: &str, value: &[u8]) -> Result<(), Error> {
        let row = (name, self.keys.seal(name.as_bytes(), value));
        self.store
            .writer()
            .execute("REPLACE INTO notes VALUES (?, ?)", row)
            .map(drop)
            .during("write to", self.store.path())
    }

    /// The entry that was written under `name`. It is found also once its content has been pruned.
    pub fn named(&self, name: &[u8]) -> Result<Option<u64>, Error> {
        let connection = self.store.writer();
        let find = || {
            connection
                .prepare_cached("SELECT seq FROM names WHERE name = ?")?
                .query_row([self.keys.blind(name)], |row| row.get(0))
                .optional()
        };
        Ok(find().during("read", self.store.path())?.map(i64::cast_unsigned))
    }

    /// Signs the last entry. Sync before passing it on, or a loss of power could pass for tampering.
    pub fn head(&self) -> Result<Head, Error> {
        let Tail { seq, hash, is_own } = self.tail;
        let damaged = || Error::Damaged {
            path: self.store.path().into(),
            seq,
            what: "it was not written with this ledger's key".into(),
        };
        is_own.then(|| Head::sign(&self.keys, seq, hash)).ok_or_else(damaged)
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
        self.append_with(kind, subject, payload, Extras::default())
    }

    pub fn append_with(
        &mut self,
        kind: Kind,
        subject: Option<u64>,
        payload: &[u8],
        extras: Extras,
    ) -> Result<u64, Error> {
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

        let salt = random();
        let link = Link {
            seq,
            time_ms: now_ms(),
            subject: subject.unwrap_or(seq),
            previous: &self.tail.hash,
            digest: &chain::digest(&salt, payload),
            kind: kind.name().as_bytes(),
        };
        let hash = link.hash();

        let (body, output) = content::seal(&self.keys, &hash, &salt, payload, extras.output);
        let name = extras.name.map(|name| self.keys.blind(name));
        let checkpoint =
            seq.is_multiple_of(CHECKPOINT_EVERY).then(|| Claim::Checkpoint.sign(&self.keys, seq, &hash));
        let connection = self.store.writer();
        let committed = Record { link, kind, hash, body, output, name, checkpoint }.commit(&connection);
        match &committed {
            Ok(()) => {
                self.tail = Tail { seq, hash, is_own: true };
                self.store.note_append();
            }
            // Another writer took this number. The next append goes after its entries.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                self.tail = Tail::read(&connection, &self.keys).during("read", path)?;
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
            SELECT first.seq, first.kind <> 'request' OR EXISTS (
                SELECT 1 FROM entries WHERE subject = first.seq AND subject <> seq AND kind = 'intent')
            FROM unfinished CROSS JOIN entries AS first ON first.seq = unfinished.subject
            WHERE first.seq > 0 AND first.subject = first.seq AND first.kind IN ('request', 'intent', 'connection')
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
    fn read(connection: &Connection, keys: &Keys) -> rusqlite::Result<Self> {
        // A damaged hash is no reason to refuse: `verify` names that entry whatever follows it.
        let (last_entry, hash) = connection
            .query_row("SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1", [], |row| {
                Ok((row.get(0)?, row.get(1).unwrap_or(GENESIS)))
            })
            .optional()?
            .unwrap_or((0, GENESIS));
        // A payload whose entry was deleted keeps its number, and the evidence with it.
        let last_payload: Option<i64> =
            connection.query_row("SELECT max(seq) FROM (SELECT max(seq) AS seq FROM payloads UNION ALL SELECT max(seq) FROM checkpoints)", [], |row| row.get(0))?;
        let seq = last_payload.unwrap_or(0).max(last_entry).max(0);
        let opens = |row: &rusqlite::Row| {
            Ok(content::open_body(keys, &hash, row.get_ref(0)?.as_blob()?, row.get::<_, u32>(1)? as usize)
                .is_ok())
        };
        let is_own = seq == 0
            || connection
                .query_row("SELECT body, length(output) FROM payloads WHERE seq = ?", [seq], opens)
                .unwrap_or(false);
        Ok(Self { seq: seq.cast_unsigned(), hash, is_own })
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
        connection.prepare_cached("INSERT INTO payloads VALUES (?, ?, ?)")?.execute((
            seq,
            &self.body,
            &self.output,
        ))?;
        if let Some(signature) = &self.checkpoint {
            connection.prepare_cached("INSERT INTO checkpoints VALUES (?, ?)")?.execute((seq, signature))?;
        }
        if let Some(name) = &self.name {
            connection.prepare_cached("INSERT INTO names VALUES (?, ?)")?.execute((name, seq))?;
        }
        let bookkeeping = match self.kind {
            Kind::Request | Kind::Intent | Kind::Connection if subject == seq => {
                "INSERT OR IGNORE INTO unfinished VALUES (?)"
            }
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
        let keys = Arc::new(Keys::open(folder.path(), || false).unwrap());
        let mut ledger = Ledger::open(&path, keys.clone()).unwrap();
        // SQLite reports this limit as it reports ENOSPC.
        ledger.store.writer().pragma_update(None, "max_page_count", 8).unwrap();
        let error = ledger.append(Kind::Intent, None, &[0; 100_000]).unwrap_err().to_string();
        assert!(error.contains("free some space") && error.contains("ledger.db"), "{error}");
        assert_eq!(ledger.unfinished().unwrap(), []);

        ledger.store.writer().pragma_update(None, "max_page_count", 1000).unwrap();
        assert_eq!(ledger.append(Kind::Intent, None, &[0; 100_000]).unwrap(), 1);
        assert_eq!(crate::Reader::open(&path, keys).unwrap().verify(None, |_, _| true).unwrap().fault, None);
    }

    #[test]
    fn finding_unfinished_requests_reads_no_more_in_a_larger_ledger() {
        let bytes_read_after = |finished| {
            let folder = tempfile::tempdir().unwrap();
            let mut ledger = Ledger::open(
                &folder.path().join("ledger.db"),
                Keys::open(folder.path(), || false).unwrap().into(),
            )
            .unwrap();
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
