//! Reads the ledger back: one row for each request or other act.

use std::path::Path;

use execgate_ledger::{Entry, Kind, Reader};
use execgate_protocol::{Command, LedgerFilter, Status, Text, escape, format_time};
use sandbox_profiles::{Error, Result, Step};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::output::split_kept;

pub type Row = Map<String, Value>;
pub type Redact<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

const READING: &str = "read the ledger";
const BATCH: usize = 512;

pub fn id_of(row: &Row) -> &str {
    row.get("id").and_then(Value::as_str).unwrap_or_default()
}

/// The latest `limit` rows that pass `filter`, oldest first. It gives up once `is_wanted` says so.
pub fn list(
    reader: &Reader,
    filter: &LedgerFilter,
    limit: usize,
    is_wanted: impl Fn() -> bool,
) -> Result<Vec<Value>> {
    let (mut rows, mut before) = (Vec::new(), None);
    while rows.len() < limit && is_wanted() {
        let subjects = reader.subjects(before, &times(filter), BATCH).step(READING)?;
        let Some(&oldest) = subjects.last() else { break };
        let room = limit - rows.len();
        reader.at_once(|| rows.extend(rows_of(reader, subjects, filter).take(room))).step(READING)?;
        before = Some(oldest);
    }
    rows.reverse();
    Ok(rows)
}

fn times(filter: &LedgerFilter) -> std::ops::RangeInclusive<u64> {
    filter.since_ms.unwrap_or(0)..=filter.until_ms.unwrap_or(u64::MAX)
}

pub fn rows_of(reader: &Reader, subjects: Vec<u64>, filter: &LedgerFilter) -> impl Iterator<Item = Value> {
    let status = filter.status.map(|status| status.to_string());
    // Looking for a word of each condition in the payloads spares most rows their parsing.
    let recorded_status =
        status.as_ref().filter(|_| !matches!(filter.status, Some(Status::Running | Status::NeedsApproval)));
    let longest_word = |text: &String| {
        text.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|word| word.len()).map(String::from)
    };
    let words: Vec<_> = [&filter.client, &filter.workspace, &filter.text]
        .into_iter()
        .flatten()
        .chain(recorded_status)
        .filter_map(longest_word)
        .collect();
    subjects.into_iter().filter_map(move |subject| {
        let entries = match reader.entries_of(subject) {
            Ok(entries) => entries,
            Err(error) => return Some(json!({ "seq": subject, "id": subject.to_string(), "kind": "damaged", "reason": error.to_string() })),
        };
        let payloads = || entries.iter().filter_map(|entry| entry.payload.as_ref());
        let has = |word: &String| payloads().any(|payload| memchr::memmem::find(payload, word.as_bytes()).is_some());
        (times(filter).contains(&entries.first()?.time_ms) && words.iter().all(has)).then_some(())?;
        let row = Value::Object(merge(&entries));
        let holds = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| row[name] == **wanted);
        let is_within = |top: &String| row["workspace"].as_str().is_some_and(|folder| Path::new(folder).starts_with(top));
        let passes = holds(&filter.client, "client")
            && holds(&status, "status")
            && filter.workspace.as_ref().is_none_or(is_within)
            && filter.text.as_ref().is_none_or(|text| mentions(&row, text));
        passes.then_some(row)
    })
}

fn mentions(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => string.contains(text),
        Value::Object(fields) => fields.values().any(|value| mentions(value, text)),
        _ => false,
    }
}

/// Redacts every text in `value`, also one that is not UTF-8.
pub fn redact(value: &mut Value, redact_text: Redact) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|value| redact(value, redact_text)),
        Value::Array(items) if !items.first().is_some_and(Value::is_number) => {
            items.iter_mut().for_each(|value| redact(value, redact_text))
        }
        _ => {
            if let Ok(Text(bytes)) = Text::deserialize(&*value) {
                *value = json!(Text(redact_text(&bytes)));
            }
        }
    }
}

/// A request by its id, or whatever an entry's number belongs to, with its kept output.
pub fn with_output(reader: &Reader, id: &str) -> Result<(Row, Vec<u8>)> {
    let unknown = || Error(format!("the ledger has no request or entry {}", escape::start_of(id, 64)));
    let digits = id.trim_end_matches(|c: char| c.is_ascii_lowercase());
    let subject = reader.subject_of(digits.parse().map_err(|_| unknown())?).step(READING)?;
    let entries = reader.entries_of(subject.ok_or_else(unknown)?).step(READING)?;
    let mut row = merge(&entries);
    if digits != id && id_of(&row) != id && !row.contains_key("pruned") {
        return Err(unknown());
    }
    let describe = |entry: &Entry| json!({ "seq": entry.seq, "time": format_time(entry.time_ms), "kind": entry.kind.name(), "hash": entry.hash });
    row.insert("entries".into(), entries.iter().map(describe).collect());
    let outcome = entries.iter().find(|entry| entry.kind == Kind::Outcome);
    Ok((row, outcome.map_or(Ok(Vec::new()), |entry| reader.output_of(entry.seq)).step(READING)?))
}

pub fn show(reader: &Reader, id: &str) -> Result<Value> {
    let (mut row, kept) = with_output(reader, id)?;
    if row.contains_key("output_sha256") {
        for (name, bytes) in ["stdout", "stderr"].into_iter().zip(split_kept(&kept)) {
            row.insert(name.into(), without_cut_words(&Text(bytes.into()).spelled()).into());
        }
    }
    Ok(row.into())
}

/// The gap in long output may cut a secret in two, and redaction knows neither half.
fn without_cut_words(kept: &str) -> String {
    const LONGEST_WORD: usize = 256;
    const GAP_END: &str = " bytes dropped]\n";
    let Some((head, count, tail)) = kept.match_indices(GAP_END).find_map(|(place, _)| {
        let (head, count) = kept[..place].rsplit_once("\n[")?;
        count.parse::<u64>().is_ok().then(|| (head, count, &kept[place + GAP_END.len()..]))
    }) else {
        return kept.into();
    };
    let word = |letters: &mut dyn Iterator<Item = char>| -> usize {
        letters.take_while(|letter| !letter.is_whitespace()).take(LONGEST_WORD).map(char::len_utf8).sum()
    };
    let (head, tail) =
        (&head[..head.len() - word(&mut head.chars().rev())], &tail[word(&mut tail.chars())..]);
    format!("{head}…\n[{count}{GAP_END}…{tail}")
}

/// A later entry's fields replace an earlier one's.
fn merge(entries: &[Entry]) -> Row {
    let mut row = Map::new();
    for entry in entries {
        let status = match entry.kind {
            Kind::Request => Some(Status::NeedsApproval),
            Kind::Intent => Some(Status::Running),
            _ => None,
        };
        row.extend(status.map(|status| ("status".to_owned(), json!(status))));
        match &entry.payload {
            Some(payload) => row.extend(serde_json::from_slice::<Row>(payload).unwrap_or_default()),
            None => row = Row::from_iter([("pruned".into(), true.into())]),
        }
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
