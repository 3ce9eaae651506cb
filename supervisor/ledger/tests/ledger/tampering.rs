//! Whatever is done to the rows, the ledger still opens and `verify` names the first bad entry.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use execgate_ledger::{Error, Extras, Fault, Kind};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rusqlite::Connection;
use rusqlite::types::Value;
use tempfile::TempDir;

use crate::{exports::rehash, open, read, verify};

const COLUMNS: [(&str, &str); 8] = [
    ("entries", "version"),
    ("entries", "time_ms"),
    ("entries", "kind"),
    ("entries", "subject"),
    ("entries", "digest"),
    ("entries", "hash"),
    ("payloads", "output"),
    ("payloads", "body"),
];

struct Victim {
    path: PathBuf,
    _folder: TempDir,
}

impl Victim {
    fn new(entries: &[(Kind, Vec<u8>)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger.db");
        let mut ledger = open(&path).unwrap();
        for (kind, payload) in entries {
            let follows = matches!(kind, Kind::Decision | Kind::Outcome) && ledger.next_seq() > 1;
            ledger
                .append_with(*kind, follows.then_some(1), payload, Extras { output: payload, name: None })
                .unwrap();
        }
        assert_eq!(verify(&path).fault, None);
        Self { path, _folder: folder }
    }

    fn of(count: usize) -> Self {
        Self::new(&vec![(Kind::Intent, b"payload".to_vec()); count])
    }

    fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    /// The fault, which carrying on as a supervisor does must not hide.
    fn fault(&self) -> Fault {
        let found = || verify(&self.path).fault.expect("no fault found");
        let fault = found();
        let mut ledger = open(&self.path).unwrap();
        for request in ledger.unfinished().unwrap() {
            ledger.append(Kind::Outcome, Some(request.subject), b"unknown").unwrap();
        }
        ledger.append(Kind::Intent, None, b"later").unwrap();
        assert_eq!(found(), fault);
        fault
    }
}

fn histories() -> impl Strategy<Value = Vec<(Kind, Vec<u8>)>> {
    prop::collection::vec((select(&Kind::ALL[..]), prop::collection::vec(any::<u8>(), 1..40)), 3..12)
}

fn flip_a_bit(value: Value, at: Index) -> Value {
    let flip = |mut bytes: Vec<u8>| {
        let bit = at.index(bytes.len() * 7);
        bytes[bit / 7] ^= 1 << (bit % 7);
        bytes
    };
    match value {
        Value::Integer(number) => Value::Integer(number ^ (1 << at.index(64))),
        Value::Text(text) => Value::Text(String::from_utf8(flip(text.into_bytes())).unwrap()),
        Value::Blob(bytes) => Value::Blob(flip(bytes)),
        other => panic!("the ledger never stores {other:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_edit_is_found(history in histories(), entry: Index, bit: Index) {
        let victim = Victim::new(&history);
        let (sql, reader) = (victim.sql(), read(&victim.path).unwrap());
        let seq = entry.index(history.len()) as u64 + 1;
        for (table, column) in COLUMNS {
            let read = format!("SELECT {column} FROM {table} WHERE seq = {seq}");
            let write = format!("UPDATE {table} SET {column} = ? WHERE seq = {seq}");
            let original: Value = sql.query_row(&read, [], |row| row.get(0)).unwrap();
            sql.execute(&write, [flip_a_bit(original.clone(), bit)]).unwrap();
            prop_assert_eq!(reader.verify(None, |_, _| true).unwrap().fault.map(|fault| fault.seq), Some(seq), "{}", column);
            sql.execute(&write, [original]).unwrap();
        }
        prop_assert_eq!(reader.verify(None, |_, _| true).unwrap().fault, None);
    }

    #[test]
    fn every_deletion_before_the_end_is_found(history in histories(), entry: Index, close_the_gap: bool) {
        let victim = Victim::new(&history);
        let seq = entry.index(history.len() - 1) as u64 + 1;
        for table in ["entries", "payloads"] {
            let mut script = format!("DELETE FROM {table} WHERE seq = {seq};");
            if close_the_gap {
                script += &format!("UPDATE {table} SET seq = 1 - seq WHERE seq > {seq};");
                script += &format!("UPDATE {table} SET seq = -seq WHERE seq < 0;");
            }
            victim.sql().execute_batch(&script).unwrap();
        }
        prop_assert_eq!(victim.fault().seq, seq);
    }

    /// The forger knows the format and has every file but the keys.
    #[test]
    fn every_forged_append_is_found(history in histories(), model: Index, with_content: bool) {
        let victim = Victim::new(&history);
        let (sql, model, seq) = (victim.sql(), model.index(history.len()) + 1, history.len() as u64 + 1);
        let previous = hex::decode(verify(&victim.path).head).unwrap();
        let (kind, digest): (String, Vec<u8>) =
            sql.query_row(&format!("SELECT kind, digest FROM entries WHERE seq = {model}"), [], |row| row.try_into()).unwrap();
        let hash = rehash(seq, 0, seq, &previous, &digest, &kind);
        sql.execute(&format!("INSERT INTO entries VALUES ({seq}, 1, 0, ?, {seq}, ?, ?)"), (kind, digest, hash)).unwrap();
        if with_content {
            sql.execute(&format!("INSERT INTO payloads SELECT {seq}, body, output FROM payloads WHERE seq = {model}"), []).unwrap();
        }
        prop_assert!(open(&victim.path).unwrap().head().is_err());
        let fault = victim.fault();
        prop_assert!(fault.seq == seq && !fault.what.contains("hash"), "{:?}", fault);
    }

    #[test]
    fn a_kept_head_finds_every_cut_tail(history in histories(), cut: Index, goes_on in 0..15) {
        let victim = Victim::new(&history);
        let (head, left) = (open(&victim.path).unwrap().head().unwrap(), cut.index(history.len()));
        let check = || read(&victim.path).unwrap().verify(Some(head), |_, _| true).unwrap().fault;
        prop_assert_eq!(check(), None);
        victim.sql().execute_batch(&format!("DELETE FROM entries WHERE seq > {left}; DELETE FROM payloads WHERE seq > {left}")).unwrap();
        let mut ledger = open(&victim.path).unwrap();
        (0..goes_on).for_each(|_| _ = ledger.append(Kind::Grant, None, b"").unwrap());
        prop_assert!(verify(&victim.path).fault.is_none() && check().is_some());
    }

    #[test]
    fn every_reordering_is_found(history in histories(), one: Index, other: Index) {
        let victim = Victim::new(&history);
        let early = one.index(history.len() - 1) + 1;
        let late = early + 1 + other.index(history.len() - early);
        for table in ["entries", "payloads"] {
            for (from, to) in [(early, 0), (late, early), (0, late)] {
                victim.sql().execute(&format!("UPDATE {table} SET seq = {to} WHERE seq = {from}"), []).unwrap();
            }
        }
        prop_assert_eq!(victim.fault().seq, early as u64);
    }
}

#[test]
fn a_column_of_the_wrong_type_is_named() {
    for (table, column) in COLUMNS {
        let victim = Victim::of(3);
        // The same bytes under another type, where the column's affinity allows that.
        let retyped =
            format!("iif(typeof({column}) = 'blob', CAST({column} AS TEXT), CAST({column} AS BLOB))");
        victim.sql().execute(&format!("UPDATE {table} SET {column} = {retyped} WHERE seq = 3"), []).unwrap();
        let fault = victim.fault();
        assert!(fault.seq == 3 && fault.what.contains("wrong type"), "{column}: {fault:?}");
    }
}

#[test]
fn a_missing_payload_is_named() {
    let victim = Victim::of(3);
    victim.sql().execute("DELETE FROM payloads WHERE seq = 2", []).unwrap();
    assert_eq!(victim.fault(), Fault { seq: 2, what: "its payload is missing".into() });
}

#[test]
fn a_last_entry_deleted_without_its_payload_is_named() {
    let victim = Victim::of(3);
    victim.sql().execute("DELETE FROM entries WHERE seq = 3", []).unwrap();
    assert_eq!(victim.fault(), Fault { seq: 3, what: "it is missing".into() });
}

#[test]
fn rows_numbered_out_of_range_are_named() {
    let victim = Victim::of(3);
    victim.sql().execute("UPDATE entries SET seq = -1 WHERE seq = 3", []).unwrap();
    assert_eq!(victim.fault().seq, 0);

    victim.sql().execute("UPDATE entries SET seq = ? WHERE seq = -1", [i64::MAX]).unwrap();
    let mut ledger = open(&victim.path).unwrap();
    assert!(matches!(ledger.append(Kind::Intent, None, b""), Err(Error::Damaged { .. })));
    assert_eq!(verify(&victim.path).fault.unwrap().seq, 3);
}

#[test]
fn a_tail_cut_under_a_running_writer_is_found() {
    let victim = Victim::of(3);
    let mut ledger = open(&victim.path).unwrap();
    victim
        .sql()
        .execute_batch("DELETE FROM entries WHERE seq = 3; DELETE FROM payloads WHERE seq = 3")
        .unwrap();
    ledger.append(Kind::Intent, None, b"").unwrap();
    drop(ledger);
    assert_eq!(victim.fault().seq, 3);
}

#[test]
fn a_planted_trigger_cannot_swallow_entries() {
    let victim = Victim::of(1);
    victim
        .sql()
        .execute_batch("CREATE TRIGGER t BEFORE INSERT ON entries BEGIN SELECT RAISE(IGNORE); END")
        .unwrap();
    open(&victim.path).unwrap().append(Kind::Intent, None, b"").unwrap();
    assert_eq!(verify(&victim.path).entries, 2);
}

#[test]
fn a_corrupt_page_is_a_fault() {
    let victim = Victim::of(200);
    let middle_leaf = "SELECT pgoffset FROM dbstat WHERE name = 'entries' AND path = '/001/'";
    let offset: i64 = victim.sql().query_row(middle_leaf, [], |row| row.get(0)).unwrap();
    let file = OpenOptions::new().write(true).open(&victim.path).unwrap();
    file.write_all_at(&[0xff; 64], offset.cast_unsigned()).unwrap();
    let verification = verify(&victim.path);
    let fault = verification.fault.unwrap();
    assert!(
        fault.seq > 1 && fault.seq == verification.entries + 1 && fault.what.contains("corrupt"),
        "{fault:?}"
    );
}

#[test]
fn a_missing_or_changed_checkpoint_is_found() {
    for change in ["DELETE FROM checkpoints", "UPDATE checkpoints SET signature = zeroblob(64)"] {
        let victim = Victim::of(260);
        victim.sql().execute(change, []).unwrap();
        assert!(victim.fault().what.contains("signature"));
    }
}
