//! Reads the ledger back: one row for each request or other act.

use std::path::PathBuf;

use execgate_ledger::{Entry, Kind, Reader};
use execgate_protocol::{Command, Outcome, Status, format_time};
use sandbox_profiles::{Error, Result, Step};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Runs `query` on a thread of its own, so that a long one holds up no request.
pub async fn read<T: Send + 'static>(
    ledger: PathBuf,
    query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = move || query(&Reader::open(&ledger).step("read the ledger")?);
    tokio::task::spawn_blocking(work).await.step("read the ledger")?
}

/// Oldest first.
pub fn list(reader: &Reader, limit: usize) -> Result<Vec<Value>> {
    let subjects = reader.subjects(None, limit).step("read the ledger")?;
    let row = |subject| match reader.entries_of(subject) {
        Ok(entries) => Value::Object(merge(&entries)),
        Err(error) => json!({ "seq": subject, "kind": "damaged", "reason": error.to_string() }),
    };
    Ok(subjects.into_iter().rev().map(row).collect())
}

/// A request by its id, or whatever an entry's number belongs to.
pub fn show(reader: &Reader, id: &str) -> Result<Map<String, Value>> {
    let unknown = || Error(format!("the ledger has no request or entry {id}"));
    let digits = id.trim_end_matches(|c: char| c.is_ascii_lowercase());
    let subject = reader.subject_of(digits.parse().map_err(|_| unknown())?).step("read the ledger")?;
    let entries = reader.entries_of(subject.ok_or_else(unknown)?).step("read the ledger")?;
    let mut row = merge(&entries);
    if digits != id && row.get("id").and_then(Value::as_str) != Some(id) {
        return Err(unknown());
    }
    let describe = |entry: &Entry| json!({ "seq": entry.seq, "time": format_time(entry.time_ms), "kind": entry.kind.name(), "hash": entry.hash });
    row.insert("entries".into(), entries.iter().map(describe).collect());
    Ok(row)
}

/// How the request `id` of this user and client ended. It is never run again.
pub fn outcome(reader: &Reader, id: &str, uid: u32, client: &str) -> Result<Outcome> {
    let is_own = |row: &Map<String, Value>| {
        [("id", json!(id)), ("uid", json!(uid)), ("client", json!(client))]
            .iter()
            .all(|(key, value)| row.get(*key) == Some(value))
    };
    let row = show(reader, id)
        .ok()
        .filter(is_own)
        .ok_or_else(|| Error(format!("this client has no request {id}")))?;
    let mut outcome = Outcome::deserialize(&row).step("read the recorded outcome")?;
    match outcome.status {
        Status::Running | Status::NeedsApproval => {
            return Err(Error(format!("request {id} is running already")));
        }
        Status::Exited | Status::Signaled => {
            outcome.reason = Some("it has run already, and its output went to that client".into())
        }
        _ => {}
    }
    Ok(outcome)
}

/// A later entry's fields replace an earlier one's.
fn merge(entries: &[Entry]) -> Map<String, Value> {
    let mut row = Map::new();
    for entry in entries {
        let status = match entry.kind {
            Kind::Request => Some(Status::NeedsApproval),
            Kind::Intent => Some(Status::Running),
            _ => None,
        };
        row.extend(status.map(|status| ("status".to_owned(), json!(status))));
        row.extend(serde_json::from_slice::<Map<String, Value>>(&entry.payload).unwrap_or_default());
    }
    if let Some(command) = row.get("source").and_then(|source| Command::deserialize(source).ok()) {
        row.extend([
            ("command".into(), command.shown().into()),
            ("language".into(), command.language().into()),
        ]);
    }
    if let Some(first) = entries.first() {
        let kind = if first.kind == Kind::Intent { Kind::Request } else { first.kind };
        row.entry("id").or_insert_with(|| first.seq.to_string().into());
        row.extend([
            ("seq".into(), first.seq.into()),
            ("time".into(), format_time(first.time_ms).into()),
            ("kind".into(), kind.name().into()),
        ]);
    }
    row
}
