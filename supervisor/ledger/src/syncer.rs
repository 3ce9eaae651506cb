//! Everything that waits for the disk, kept off the thread that appends.
//!
//! A commit only writes to SQLite's write-ahead log. `synchronous = FULL` differs from the `NORMAL`
//! used here by one sync of that log after each commit, and [`Syncer::sync`] is that sync.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, OpenFlags};

use crate::error::{During, Error};
use crate::files::{self, Pinned};
use crate::keys::Keys;
use crate::schema;

/// The log starts over once it holds this many pages. Overwriting old blocks syncs faster than
/// growing the file, which also has to commit the file system's journal.
const LOG_PAGES: i64 = 1000;

/// A log that a burst made larger than this is cut back when it starts over.
const LOG_BYTES_KEPT: i64 = 16 << 20;

/// The open ledger, shared by its writer and its syncers.
pub(crate) struct Store {
    /// Copies the log to the database while appends go on.
    copier: Mutex<Connection>,
    writer: Mutex<Connection>,
    database: Pinned,
    log: Pinned,
    log_file: File,
    appends: AtomicU64,
    durable: Mutex<Durable>,
}

#[derive(Default)]
struct Durable {
    /// How many appends are known to be on disk.
    appends: u64,
    /// Linux reports a failed write-back once and then takes the pages for clean, so a later sync
    /// of the same log proves nothing.
    log_suspect: bool,
}

impl Store {
    pub fn open(path: &Path, keys: &Keys) -> Result<Self, Error> {
        files::create_if_missing(path)?;
        // SQLite puts the log beside the file that a symlink names.
        let database = Pinned::new(path.canonicalize().during("open", path)?)?;
        let path = &database.path;
        let writer = schema::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        schema::prepare(&writer, path, keys)?;
        writer.pragma_update(None, "journal_size_limit", LOG_BYTES_KEPT).during("set up", path)?;
        let copier = schema::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let (log_file, log) = files::open_log(path)?;
        Ok(Self {
            copier: Mutex::new(copier),
            writer: Mutex::new(writer),
            database,
            log,
            log_file,
            appends: AtomicU64::new(0),
            durable: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.database.path
    }

    pub fn writer(&self) -> MutexGuard<'_, Connection> {
        lock(&self.writer)
    }

    pub fn check_files(&self) -> Result<(), Error> {
        self.database.check()?;
        self.log.check()
    }

    pub fn note_append(&self) {
        self.appends.fetch_add(1, Ordering::Release);
    }

    /// Moves the log into the database and starts it over. Returns false if a reader still needs it.
    fn recycle_log(&self) -> rusqlite::Result<bool> {
        if !Checkpoint::run(&lock(&self.copier), "PASSIVE")?.ran {
            return Ok(false);
        }
        // The log can start over only when all of it is copied, which never happens under steady
        // load unless appends pause while their last few pages follow.
        let writer = self.writer();
        let rest = Checkpoint::run(&writer, "PASSIVE")?;
        let complete = rest.ran && rest.copied == rest.pages;
        if complete {
            schema::stamp(&writer)?;
        }
        Ok(complete && Checkpoint::run(&writer, "NOOP")?.pages <= 1)
    }
}

/// What `PRAGMA wal_checkpoint` reports.
struct Checkpoint {
    ran: bool,
    pages: i64,
    copied: i64,
}

impl Checkpoint {
    fn run(connection: &Connection, mode: &str) -> rusqlite::Result<Self> {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
            Ok(Self { ran: !row.get::<_, bool>(0)?, pages: row.get(1)?, copied: row.get(2)? })
        })
    }
}

/// Makes appended entries durable. Its methods block, so an async caller runs them on another thread.
#[derive(Clone)]
pub struct Syncer {
    store: Arc<Store>,
}

impl Syncer {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    /// Returns once every append that has returned is on disk. Callers that arrive together share
    /// one `fdatasync`, and with nothing new there is none.
    pub fn sync(&self) -> Result<(), Error> {
        let store = &*self.store;
        let needed = store.appends.load(Ordering::Acquire);
        let mut durable = lock(&store.durable);
        if durable.appends >= needed {
            return Ok(());
        }
        if durable.log_suspect && !store.recycle_log().during("sync", store.path())? {
            return Err(std::io::Error::other("an earlier write to its log failed"))
                .during("sync", store.path());
        }
        let covered = store.appends.load(Ordering::Acquire);
        let synced = store.log_file.sync_data();
        durable.log_suspect = synced.is_err();
        synced.during("sync", store.path())?;
        durable.appends = covered;
        Ok(())
    }

    /// Overwrites the content of the entries up to `through`, oldest first, once the prune entry that says so is
    /// on disk. Appends go on between its steps. Returns how many entries lost their content.
    pub fn prune(&self, through: u64) -> Result<u64, Error> {
        const STEP: &str = "DELETE FROM payloads WHERE seq IN (
            SELECT seq FROM payloads JOIN entries USING (seq) WHERE seq <= ? AND kind <> 'prune' ORDER BY seq LIMIT 128)";
        let (store, mut count) = (&*self.store, 0);
        self.sync()?;
        loop {
            let step = || {
                let writer = store.writer();
                writer.pragma_update(None, "secure_delete", true)?;
                let deleted = writer.execute(STEP, [through.cast_signed()]);
                writer.pragma_update(None, "secure_delete", false).and(deleted)
            };
            let deleted = step().during("prune", store.path())?;
            store.note_append();
            self.tidy()?;
            count += deleted as u64;
            if deleted == 0 {
                // The log's older pages hold that content too.
                store
                    .recycle_log()
                    .and_then(|_| Checkpoint::run(&store.writer(), "TRUNCATE"))
                    .during("prune", store.path())?;
                return Ok(count);
            }
        }
    }

    /// Syncs, and recycles the log if it is large. Nothing else bounds the log, so call this soon
    /// after appends. An append that meets the end of the recycling waits for it, and does not fail.
    pub fn tidy(&self) -> Result<(), Error> {
        self.sync()?;
        let store = &*self.store;
        let log = Checkpoint::run(&lock(&store.copier), "NOOP").during("tidy", store.path())?;
        if log.pages >= LOG_PAGES {
            store.recycle_log().during("tidy", store.path())?;
        }
        Ok(())
    }
}

/// A panic leaves nothing half done under these locks: SQLite keeps its own state consistent.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store_with_a_write(folder: &Path) -> Arc<Store> {
        let store = Store::open(&folder.join("ledger.db"), &Keys::open(folder, || false).unwrap()).unwrap();
        store.writer().execute("INSERT INTO unfinished VALUES (1)", []).unwrap();
        store.note_append();
        Arc::new(store)
    }

    #[test]
    fn a_failed_sync_is_reported_and_not_counted() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = store_with_a_write(folder.path());
        // A device that cannot be synced stands in for a failing disk.
        Arc::get_mut(&mut store).unwrap().log_file = File::open("/dev/null").unwrap();
        let syncer = Syncer::new(store);
        for _ in 0..2 {
            assert!(matches!(syncer.sync(), Err(Error::Io { action: "sync", .. })));
        }
    }

    #[test]
    fn a_suspect_log_is_replaced_before_a_sync_succeeds() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_with_a_write(folder.path());
        lock(&store.durable).log_suspect = true;
        let syncer = Syncer::new(Arc::clone(&store));

        let reader = Connection::open(store.path()).unwrap();
        reader.execute_batch("BEGIN; SELECT 1 FROM entries").unwrap();
        assert!(syncer.sync().is_err());
        drop(reader);
        syncer.sync().unwrap();
        assert_eq!(Checkpoint::run(&store.writer(), "NOOP").unwrap().pages, 1);
    }
}
