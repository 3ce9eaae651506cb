//! Writing, reading back, and failing closed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use execgate_ledger::{Error, Extras, Keys, Kind, Ledger, Unfinished};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{open, read, verify};

fn new_ledger() -> (TempDir, PathBuf, Ledger) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    let ledger = open(&path).unwrap();
    (folder, path, ledger)
}

#[track_caller]
fn assert_sound(path: &Path, entries: u64) {
    let verification = verify(path);
    assert_eq!((verification.entries, verification.fault), (entries, None));
}

#[test]
fn a_new_ledger_is_private_empty_and_sound() {
    let (folder, path, ledger) = new_ledger();
    assert_eq!(ledger.next_seq(), 1);
    assert_sound(&path, 0);
    let modes =
        fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
    assert_eq!(modes.collect::<Vec<_>>(), [0o100_600; 5]);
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

    let reader = read(&path).unwrap();
    assert_eq!(reader.subjects(None, &(0..=u64::MAX), usize::MAX).unwrap(), [4, 2, 1]);
    assert_eq!(reader.subjects(Some(4), &(0..=u64::MAX), 1).unwrap(), [2]);
    assert_eq!(reader.subjects(Some(0), &(0..=u64::MAX), 9).unwrap(), [0; 0]);
    assert_eq!(
        [3, 4, 6, u64::MAX].map(|seq| reader.subject_of(seq).unwrap()),
        [Some(1), Some(4), None, None]
    );
    let entries = reader.entries_of(1).unwrap();
    let kinds: Vec<_> = entries.iter().map(|entry| (entry.seq, entry.kind)).collect();
    assert_eq!(kinds, [(1, Kind::Request), (3, Kind::Decision), (5, Kind::Outcome)]);
    assert!(entries[2].payload == Some(large));
    assert_eq!(entries[2].hash, reader.verify(None, |_, _| true).unwrap().head);
    assert_eq!(reader.entries_of(2).unwrap()[0].payload, Some(vec![]));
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
    let mut ledger = open(&path).unwrap();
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
    open(&path).unwrap().append(Kind::Grant, None, b"").unwrap();
    assert!(ledger.append(Kind::Grant, None, b"").is_err());
    assert_eq!(ledger.append(Kind::Grant, None, b"").unwrap(), 2);
    assert_sound(&path, 2);
}

#[test]
fn a_read_only_file_fails_the_append_until_it_is_writable() {
    let (_folder, path, mut ledger) = new_ledger();
    fs::set_permissions(&path, Permissions::from_mode(0o400)).unwrap();
    assert!(matches!(ledger.append(Kind::Intent, None, b""), Err(Error::ReadOnly { .. })));
    assert!(matches!(open(&path), Err(Error::ReadOnly { .. })));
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
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 3).unwrap();
    assert!(matches!(open(&path), Err(Error::NewerFormat { found: 3, .. })));
    assert!(matches!(read(&path), Err(Error::NewerFormat { found: 3, .. })));

    let foreign = folder.path().join("foreign.db");
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
    assert!(matches!(open(&foreign), Err(Error::NotALedger { .. })));
    fs::write(&foreign, "plain text ".repeat(100)).unwrap();
    assert!(open(&foreign).err().unwrap().to_string().contains("move it aside"));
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
    fs::write(&path, include_bytes!("../fixtures/format-1.db")).unwrap();
    assert!(holds(folder.path(), "command"));
    let mut ledger = open(&path).unwrap();
    let reader = read(&path).unwrap();
    assert_sound(&path, 10);
    assert_eq!(
        reader.entries_of(9).unwrap()[0].hash,
        "823dc1f25c43cd741db102139a15aba245822bc4f2a18a839f8d47b49e6da651"
    );
    assert_eq!(reader.subjects(None, &(0..=u64::MAX), 9).unwrap(), [10, 9, 8, 5, 3, 1]);
    let kinds: Vec<_> = reader.entries_of(3).unwrap().iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [Kind::Request, Kind::Decision, Kind::Intent, Kind::Outcome]);
    assert_eq!(reader.entries_of(1).unwrap()[0].payload.as_deref(), Some(&br#"{"command":"ls"}"#[..]));
    assert!(!holds(folder.path(), "command"));
    assert_eq!(ledger.unfinished().unwrap(), [Unfinished { subject: 9, had_intent: true }]);
    ledger.append(Kind::Outcome, Some(9), b"{}").unwrap();
    assert_sound(&path, 11);
}

/// Another process reads the files, as closing them here would drop SQLite's locks.
fn holds(folder: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqaF", text]).arg(folder).status().unwrap().success()
}

#[test]
fn content_and_names_are_stored_encrypted_and_come_back() {
    let (folder, path, mut ledger) = new_ledger();
    let extras = Extras { output: b"canary output", name: Some(b"canary name") };
    ledger.append_with(Kind::Intent, None, b"canary payload", extras).unwrap();
    assert!(holds(folder.path(), "intent") && !holds(folder.path(), "canary"));
    assert_eq!(read(&path).unwrap().output_of(1).unwrap(), b"canary output");
    assert_eq!([&b"canary name"[..], b"other"].map(|name| ledger.named(name).unwrap()), [Some(1), None]);
}

#[test]
fn a_missing_open_or_foreign_key_is_an_error() {
    for name in ["data.key", "signing.key"] {
        let (folder, path, _ledger) = new_ledger();
        let (key, reopen) =
            (folder.path().join(name), || Keys::open(folder.path(), || execgate_ledger::needs_keys(&path)));
        fs::write(&key, format!("\u{feff} {}\r\n", fs::read_to_string(&key).unwrap().trim())).unwrap();
        assert!(reopen().is_ok());
        fs::set_permissions(&key, Permissions::from_mode(0o640)).unwrap();
        assert!(matches!(reopen(), Err(Error::Key { .. })));
        fs::remove_file(&key).unwrap();
        assert!(matches!(reopen(), Err(Error::MissingKey { .. })) && !key.exists());
        assert!(matches!(open(&path), Err(Error::WrongKey { .. })));
    }
}

#[test]
fn pruning_removes_content_and_leaves_a_sound_chain() {
    let (_folder, path, mut ledger) = new_ledger();
    for round in 1..=2 {
        for _ in 0..300 {
            ledger.append(Kind::Grant, None, b"{}").unwrap();
        }
        let through = ledger.next_seq() - 3;
        ledger
            .append(Kind::Prune, None, format!(r#"{{"prune":{{"through":{through}}}}}"#).as_bytes())
            .unwrap();
        assert_eq!(ledger.syncer().prune(through).unwrap(), if round == 1 { 298 } else { 300 });
        assert_sound(&path, round * 301);
        let has_content = |seq| read(&path).unwrap().entries_of(seq).unwrap()[0].payload.is_some();
        assert_eq!([through, through + 1, 301].map(has_content), [false, true, true]);
    }
    Connection::open(&path).unwrap().execute("DELETE FROM payloads WHERE seq = 600", []).unwrap();
    assert_eq!(verify(&path).fault.unwrap().seq, 600);
}
