//! Walks the ledger's own tables.

use rusqlite::{Connection, ErrorCode, Row};
use sha2::{Digest, Sha256};

use crate::chain::hex;
use crate::content;
use crate::head::{CHECKPOINT_EVERY, Signature};
use crate::keys::Keys;
use crate::reader::{blob, column, number};
use crate::walk::{Fault, Found, MISSING, Walk};

/// Entries per read. The log cannot start over during a read, so a long walk takes many short ones.
const BATCH: i64 = 1024;

/// What is done with each sound entry, and after each batch with the count of entries so far and in all. No read
/// is open during `pause`, which may wait. It ends the walk by returning false.
pub(crate) trait Visitor {
    fn entry(&mut self, _: &Found) -> Result<(), String> {
        Ok(())
    }

    /// Ends a batch early.
    fn is_full(&self) -> bool {
        false
    }

    fn pause(&mut self, done: u64, total: u64) -> bool;
}

impl<F: FnMut(u64, u64) -> bool> Visitor for F {
    fn pause(&mut self, done: u64, total: u64) -> bool {
        self(done, total)
    }
}

pub(crate) fn walk(
    connection: &Connection,
    keys: &Keys,
    walk: &mut Walk,
    visitor: &mut dyn Visitor,
) -> rusqlite::Result<Result<(), Fault>> {
    match walk_to_end(connection, keys, walk, visitor) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
            Ok(Err(walk.fault_in_next("the file is corrupt there")))
        }
        walked => walked,
    }
}

fn walk_to_end(
    connection: &Connection,
    keys: &Keys,
    walk: &mut Walk,
    visitor: &mut dyn Visitor,
) -> rusqlite::Result<Result<(), Fault>> {
    // The end is fixed first, so that a busy writer cannot keep the walk going. It counts the other
    // tables too, as a row there without an entry shows that the entry was deleted.
    let (first, last): (i64, i64) = connection.query_row(
        "SELECT min(ifnull((SELECT min(seq) FROM entries), 1), ifnull((SELECT min(seq) FROM payloads), 1)),
                max(ifnull((SELECT max(seq) FROM entries), 0), ifnull((SELECT max(seq) FROM payloads), 0),
                    ifnull((SELECT max(seq) FROM checkpoints), 0))",
        [],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    if first < 1 {
        return Ok(Err(Fault { seq: 0, what: "a row is numbered below 1".into() }));
    }
    let mut statement = connection.prepare(&format!(
        "SELECT seq, version, time_ms, kind, subject, digest, hash, body, output,
                CASE WHEN seq % {CHECKPOINT_EVERY} = 0 THEN (SELECT signature FROM checkpoints WHERE seq = entries.seq) END
         FROM entries LEFT JOIN payloads USING (seq) WHERE seq > ? AND seq <= ? ORDER BY seq"
    ))?;
    while walk.entries.cast_signed() < last {
        let done = walk.entries.cast_signed();
        let end = last.min(done + BATCH);
        let mut rows = statement.query([done, end])?;
        while !visitor.is_full()
            && let Some(row) = rows.next()?
        {
            if let Err(fault) = extend(walk, row, keys, visitor) {
                return Ok(Err(fault));
            }
        }
        drop(rows);
        if walk.entries.cast_signed() < end && !visitor.is_full() {
            return Ok(Err(walk.fault_in_next(MISSING)));
        }
        if !visitor.pause(walk.entries, last.cast_unsigned()) {
            return Ok(Err(walk.fault_in_next("the check was broken off here")));
        }
    }
    Ok(Ok(()))
}

fn extend(walk: &mut Walk, row: &Row, keys: &Keys, visitor: &mut dyn Visitor) -> Result<(), Fault> {
    let mut opened = None;
    let found = decode(row, keys, walk.entries + 1, &mut opened).map_err(|what| walk.fault_in_next(what))?;
    walk.extend(&found)?;
    visitor.entry(&found).map_err(|what| Fault { seq: found.seq, what })
}

/// A payload that ends in its output's digest binds the output to the chain, also against whoever has the key.
fn check_output(payload: &[u8], output: &[u8]) -> Result<(), &'static str> {
    let ending = payload.strip_suffix(b"\"}").and_then(|rest| rest.split_last_chunk::<64>());
    match ending.filter(|(rest, _)| rest.ends_with(b"\"output_sha256\":\"")) {
        Some((_, digest)) if hex(&Sha256::digest(output)).as_bytes() != digest => {
            Err("its output is not the one that it names")
        }
        _ => Ok(()),
    }
}

fn decode<'a>(
    row: &'a Row,
    keys: &Keys,
    expected: u64,
    payload: &'a mut Option<Vec<u8>>,
) -> Result<Found<'a>, String> {
    let (seq, hash) = (number(row, 0, "sequence number")?, column(row, 6, "hash")?);
    if seq != expected {
        return Err(MISSING.into());
    }
    let content = match blob(row, 7, "payload")? {
        Some(body) => {
            let output = blob(row, 8, "output")?.unwrap_or_default();
            let (salt, plain) = content::open_body(keys, &hash, body, output.len())?;
            check_output(&plain, &content::open_output(keys, &hash, output)?)?;
            Some((salt, &payload.insert(plain)[..]))
        }
        None => None,
    };
    Ok(Found {
        version: number(row, 1, "version")?,
        time_ms: number(row, 2, "time")?,
        kind: row.get_ref_unwrap(3).as_str().map_err(|_| "its kind has the wrong type")?,
        subject: number(row, 4, "subject")?,
        digest: column(row, 5, "digest")?,
        checkpoint: blob(row, 9, "signature")?.and_then(|bytes| Signature::try_from(bytes).ok()),
        seq,
        hash,
        content,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_must_have_the_digest_that_its_payload_names() {
        let payload = format!(r#"{{"status":"exited","output_sha256":"{}"}}"#, hex(&Sha256::digest("kept")));
        assert!(check_output(payload.as_bytes(), b"kept").is_ok());
        assert!(
            check_output(payload.as_bytes(), b"swapped").is_err()
                && check_output(payload.as_bytes(), b"").is_err()
        );
    }
}
