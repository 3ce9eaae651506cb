//! Writing, reading back, and failing closed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use execgate_ledger::{Error, Kind, Ledger, Reader, Unfinished};
use rusqlite::Connection;
use tempfile::TempDir;

fn new_ledger() -> (TempDir, PathBuf, Ledger) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    let ledger = Ledger::open(&path).unwrap();
    (folder, path, ledger)
}

#[track_caller]
fn assert_sound(path: &Path, entries: u64) {
    let verification = Reader::open(path).unwrap().verify().unwrap();
    assert_eq!((verification.entries, verification.fault), (entries, None));
}

#[test]
fn a_new_ledger_is_private_empty_and_sound() {
    let (folder, path, ledger) = new_ledger();
    assert_eq!(ledger.next_seq(), 1);
    assert_sound(&path, 0);
    let modes =
        fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
    assert_eq!(modes.collect::<Vec<_>>(), [0o100_600; 3]);
}

#[test]
fn entries_come_back_by_subject() {
    let (_folder, path, mut ledger) = new_ledger();
    let large = vec![0xff; 3 << 20];
    ledger.append(Kind::Request, None, b"held").unwrap();
    ledger.append(Kind::Intent, None, b"").unwrap();
    ledger.append(Kind::Decision, Some(1), b"no").unwrap();
    ledger.append(Kind::Grant, None, b"grant").unwrap();
    ledger.append(Kind::Outcome, Some(1), &large).unwrap();

    let reader = Reader::open(&path).unwrap();
    assert_eq!(reader.subjects(None, usize::MAX).unwrap(), [4, 2, 1]);
    assert_eq!(reader.subjects(Some(4), 1).unwrap(), [2]);
    assert_eq!(reader.subjects(Some(0), 9).unwrap(), []);
    assert_eq!(
        [3, 4, 6, u64::MAX].map(|seq| reader.subject_of(seq).unwrap()),
        [Some(1), Some(4), None, None]
    );
    let entries = reader.entries_of(1).unwrap();
    let kinds: Vec<_> = entries.iter().map(|entry| (entry.seq, entry.kind)).collect();
    assert_eq!(kinds, [(1, Kind::Request), (3, Kind::Decision), (5, Kind::Outcome)]);
    assert!(entries[2].payload == large);
    assert_eq!(entries[2].hash, reader.verify().unwrap().head);
    assert_eq!(reader.entries_of(2).unwrap()[0].payload, b"");
    assert_eq!(reader.entries_of(3).unwrap(), []);
}

#[test]
fn a_subject_must_be_an_earlier_entry() {
    let (_folder, _path, mut ledger) = new_ledger();
    for subject in [0, 1, 2] {
        assert!(matches!(ledger.append(Kind::Outcome, Some(subject), b""), Err(Error::NoSuchSubject { .. })));
    }
}

#[test]
fn equal_payloads_have_different_digests() {
    let (_folder, path, mut ledger) = new_ledger();
    ledger.append(Kind::Grant, None, b"same").unwrap();
    ledger.append(Kind::Grant, None, b"same").unwrap();
    let count = "SELECT count(DISTINCT digest) FROM entries";
    assert_eq!(Connection::open(path).unwrap().query_row(count, [], |row| row.get(0)), Ok(2));
}

#[test]
fn a_crash_loses_no_entry_and_leaves_requests_unfinished() {
    let (folder, _path, mut ledger) = new_ledger();
    for kind in [Kind::Request, Kind::Request, Kind::Intent, Kind::Intent, Kind::Quarantine] {
        ledger.append(kind, None, b"").unwrap();
    }
    ledger.append(Kind::Intent, Some(2), b"").unwrap();
    ledger.append(Kind::Outcome, Some(3), b"").unwrap();

    // The files of an open ledger are what a killed supervisor leaves. Another process copies them,
    // as closing them here would drop SQLite's locks.
    let crashed = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-aT").args([folder.path(), crashed.path()]).status().unwrap().success());
    let path = crashed.path().join("ledger.db");
    let mut ledger = Ledger::open(&path).unwrap();
    let expected =
        [(1, false), (2, true), (4, true)].map(|(subject, had_intent)| Unfinished { subject, had_intent });
    assert_eq!(ledger.unfinished().unwrap(), expected);
    for request in expected {
        ledger.append(Kind::Outcome, Some(request.subject), b"unknown").unwrap();
    }
    assert_eq!(ledger.unfinished().unwrap(), []);
    assert_sound(&path, 10);
}

#[test]
fn a_lock_fails_the_append_until_it_is_released() {
    let (_folder, path, mut ledger) = new_ledger();
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = ledger.append(Kind::Intent, None, b"").unwrap_err().to_string();
    assert!(error.contains("close the other program"), "{error}");
    drop(other);
    assert_eq!(ledger.append(Kind::Intent, None, b"").unwrap(), 1);
    assert_sound(&path, 1);
}

#[test]
fn a_second_writer_cannot_fork_the_chain() {
    let (_folder, path, mut ledger) = new_ledger();
    Ledger::open(&path).unwrap().append(Kind::Grant, None, b"").unwrap();
    assert!(ledger.append(Kind::Grant, None, b"").is_err());
    assert_eq!(ledger.append(Kind::Grant, None, b"").unwrap(), 2);
    assert_sound(&path, 2);
}

#[test]
fn a_read_only_file_fails_the_append_until_it_is_writable() {
    let (_folder, path, mut ledger) = new_ledger();
    fs::set_permissions(&path, Permissions::from_mode(0o400)).unwrap();
    assert!(matches!(ledger.append(Kind::Intent, None, b""), Err(Error::ReadOnly { .. })));
    assert!(matches!(Ledger::open(&path), Err(Error::ReadOnly { .. })));
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    assert_eq!(ledger.append(Kind::Intent, None, b"").unwrap(), 1);
}

#[test]
fn a_missing_or_replaced_file_fails_the_append_until_it_is_back() {
    for name in ["ledger.db", "ledger.db-wal"] {
        let (folder, _path, mut ledger) = new_ledger();
        let (file, aside) = (folder.path().join(name), folder.path().join("aside"));
        fs::rename(&file, &aside).unwrap();
        assert!(matches!(ledger.append(Kind::Intent, None, b""), Err(Error::Displaced { .. })));
        fs::write(&file, b"").unwrap();
        assert!(matches!(ledger.append(Kind::Intent, None, b""), Err(Error::Displaced { .. })));
        fs::rename(&aside, &file).unwrap();
        assert_eq!(ledger.append(Kind::Intent, None, b"").unwrap(), 1);
    }
}

#[test]
fn a_newer_format_or_a_foreign_file_is_refused() {
    let (folder, path, ledger) = new_ledger();
    drop(ledger);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert!(matches!(Ledger::open(&path), Err(Error::NewerFormat { found: 2, .. })));
    assert!(matches!(Reader::open(&path), Err(Error::NewerFormat { found: 2, .. })));

    let foreign = folder.path().join("foreign.db");
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
    assert!(matches!(Ledger::open(&foreign), Err(Error::NotALedger { .. })));
    fs::write(&foreign, "plain text ".repeat(100)).unwrap();
    assert!(Ledger::open(&foreign).err().unwrap().to_string().contains("move it aside"));
}

#[test]
fn the_log_stays_bounded_while_appends_go_on() {
    const APPENDS: u64 = 12_000;
    let (folder, path, mut ledger) = new_ledger();
    let syncer = ledger.syncer();
    // Pacing by count, not by time, makes the bound hold on a slow disk too.
    let (ask, asked) = mpsc::sync_channel(0);
    let tidier = thread::spawn(move || asked.iter().for_each(|()| syncer.tidy().unwrap()));
    let mut largest = 0;
    for count in 1..=APPENDS {
        ledger.append(Kind::Intent, None, &[0; 300]).unwrap();
        if count % 200 == 0 {
            ask.send(()).unwrap();
            largest = largest.max(fs::metadata(folder.path().join("ledger.db-wal")).unwrap().len());
        }
    }
    drop(ask);
    tidier.join().unwrap();
    // Left alone, the log would reach 150 MB.
    assert!(largest < 16 << 20, "{largest} bytes");
    assert_sound(&path, APPENDS);
}

#[test]
fn a_format_1_ledger_opens_whole_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    fs::write(&path, include_bytes!("fixtures/format-1.db")).unwrap();
    let mut ledger = Ledger::open(&path).unwrap();
    let reader = Reader::open(&path).unwrap();
    assert_sound(&path, 9);
    assert_eq!(
        reader.verify().unwrap().head,
        "823dc1f25c43cd741db102139a15aba245822bc4f2a18a839f8d47b49e6da651"
    );
    assert_eq!(reader.subjects(None, 9).unwrap(), [9, 8, 5, 3, 1]);
    let kinds: Vec<_> = reader.entries_of(3).unwrap().iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [Kind::Request, Kind::Decision, Kind::Intent, Kind::Outcome]);
    assert_eq!(reader.entries_of(1).unwrap()[0].payload, br#"{"command":"ls"}"#);
    assert_eq!(ledger.unfinished().unwrap(), [Unfinished { subject: 9, had_intent: true }]);
    ledger.append(Kind::Outcome, Some(9), b"{}").unwrap();
    assert_sound(&path, 10);
}
