//! Takes a format 1 ledger over. No entry's hash changes; its payloads are encrypted, and its checkpoints signed.

use rusqlite::Connection;

use crate::chain::{Hash, Salt};
use crate::head::{CHECKPOINT_EVERY, Claim};
use crate::keys::Keys;
use crate::{content, schema};

/// The note that says that the clear text may still be in the file's free pages.
pub(crate) const UNSCRUBBED: &str = "unscrubbed";

/// Runs inside the transaction that sets the format. A damaged row is carried over for `verify` to name.
pub(crate) fn from_format_1(connection: &Connection, keys: &Keys) -> rusqlite::Result<()> {
    connection.execute_batch("ALTER TABLE payloads RENAME TO clear_payloads")?;
    connection.execute_batch(schema::SEALED_TABLES)?;
    {
        let mut old = connection
            .prepare("SELECT seq, hash, salt, body FROM clear_payloads LEFT JOIN entries USING (seq)")?;
        let mut insert = connection.prepare("INSERT INTO payloads VALUES (?, ?, x'')")?;
        let mut rows = old.query([])?;
        while let Some(row) = rows.next()? {
            let (hash, salt): (Hash, Salt) = (row.get(1).unwrap_or_default(), row.get(2).unwrap_or_default());
            let payload = row.get_ref(3)?.as_bytes().unwrap_or_default();
            insert.execute((row.get::<_, i64>(0)?, content::seal(keys, &hash, &salt, payload, &[]).0))?;
        }
        let mut due = connection
            .prepare(&format!("SELECT seq, hash FROM entries WHERE seq % {CHECKPOINT_EVERY} = 0"))?;
        let mut rows = due.query([])?;
        while let Some(row) = rows.next()? {
            let seq: i64 = row.get(0)?;
            let signature =
                Claim::Checkpoint.sign(keys, seq.cast_unsigned(), &row.get(1).unwrap_or_default());
            connection.execute("INSERT INTO checkpoints VALUES (?, ?)", (seq, signature))?;
        }
    }
    connection
        .execute_batch(&format!("DROP TABLE clear_payloads; INSERT INTO notes VALUES ('{UNSCRUBBED}', x'')"))
}

/// Rewrites the file without its free pages, and empties the log. A crash leaves the note, so this is done again.
pub(crate) fn scrub(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA temp_store = FILE; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
}
