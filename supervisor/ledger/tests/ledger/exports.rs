//! Whatever is done to an export, the public key alone finds it.

use std::sync::LazyLock;

use execgate_ledger::{Fault, Head, Kind, PublicKey, verify_export};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{keys, open, read};

const ENTRIES: usize = 270;
const PRUNED: u64 = 5;

/// An entry's hash, as `docs/ledger-format.md` gives it.
pub fn rehash(seq: u64, time_ms: u64, subject: u64, previous: &[u8], digest: &[u8], kind: &str) -> Vec<u8> {
    let numbers = [seq, time_ms, subject].map(u64::to_be_bytes).concat();
    Sha256::digest([b"execgate entry\0\0\x01", &numbers[..], previous, digest, kind.as_bytes()].concat())
        .to_vec()
}

/// Line `n` is entry `n`.
struct Export {
    lines: Vec<String>,
    key: PublicKey,
    head: Head,
}

fn make() -> Export {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    let mut ledger = open(&path).unwrap();
    for number in 1..ENTRIES {
        ledger.append(Kind::Grant, None, format!(r#"{{"n":{number}}}"#).as_bytes()).unwrap();
    }
    ledger.append(Kind::Prune, None, format!(r#"{{"prune":{{"through":{PRUNED}}}}}"#).as_bytes()).unwrap();
    ledger.syncer().prune(PRUNED).unwrap();
    let mut text = Vec::new();
    let gather = |piece, _, _| {
        text.extend::<Vec<u8>>(piece);
        true
    };
    assert_eq!(read(&path).unwrap().export(gather).unwrap().fault, None);
    let lines = String::from_utf8(text).unwrap().lines().map(String::from).collect();
    Export { lines, key: keys(&path).public(), head: ledger.head().unwrap() }
}

static EXPORT: LazyLock<Export> = LazyLock::new(make);

fn fault(change: impl FnOnce(&mut Vec<String>)) -> Option<Fault> {
    let mut lines = EXPORT.lines.clone();
    change(&mut lines);
    verify_export(lines.join("\n").as_bytes(), Some(EXPORT.key), None, |_| ()).unwrap().fault
}

/// Writes entry `seq` anew with this payload, and mends every hash from there on.
fn forge(lines: &mut [String], seq: usize, payload: Value) {
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();
    for at in seq..lines.len() - 1 {
        let mut entry = parse(&lines[at]);
        (entry["seq"], entry["subject"]) = (at.into(), at.into());
        if at == seq {
            entry["payload"] = payload.clone();
        }
        let digest = Sha256::digest(
            [b"execgate payload\0", &bytes(&entry["salt"])[..], entry["payload"].to_string().as_bytes()]
                .concat(),
        );
        let (time, kind) = (entry["time_ms"].as_u64().unwrap(), entry["kind"].as_str().unwrap());
        entry["hash"] = hex::encode(rehash(
            at as u64,
            time,
            at as u64,
            &bytes(&parse(&lines[at - 1])["hash"]),
            &digest,
            kind,
        ))
        .into();
        lines[at] = entry.to_string();
    }
}

#[test]
fn an_export_verifies_also_as_windows_saves_it_and_only_with_its_own_key() {
    let Export { lines, key, head } = &*EXPORT;
    let saved = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    let check = |key, head| verify_export(saved.as_bytes(), key, head, |_| ()).unwrap();
    let sound = check(Some(*key), Some(*head));
    assert_eq!((sound.entries, sound.pruned, sound.fault), (ENTRIES as u64, PRUNED, None));
    let other = make();
    assert!(check(Some(other.key), None).fault.is_some() && check(None, Some(other.head)).fault.is_some());
    assert_eq!(
        fault(|lines| forge(lines, 9, serde_json::json!({"n": 9}))),
        None,
        "the forger's hashes are right"
    );
}

#[test]
fn an_entry_written_as_a_list_is_found() {
    let as_list = |lines: &mut Vec<String>| {
        let entry: Value = serde_json::from_str(&lines[9]).unwrap();
        let names = "seq version time_ms kind subject hash signature digest salt payload".split(' ');
        lines[9] = names.map(|name| entry[name].clone()).collect::<Value>().to_string();
    };
    let fault = fault(as_list).unwrap();
    assert!(fault.seq == 9 && fault.what.contains("not a JSON object"), "{fault:?}");
}

#[test]
fn a_field_added_as_null_is_found() {
    for (seq, name) in [(9, "signature"), (9, "digest"), (1, "salt"), (1, "payload")] {
        let add = |lines: &mut Vec<String>| lines[seq].insert_str(1, &format!(r#""{name}":null,"#));
        assert_eq!(fault(add).map(|fault| fault.seq), Some(seq as u64), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_edit_is_found(seq in 1..=ENTRIES, at: Index) {
        let edit = |lines: &mut Vec<String>| {
            let at = at.index(lines[seq].len());
            let other = if lines[seq].as_bytes()[at] == b'1' { "2" } else { "1" };
            lines[seq].replace_range(at..=at, other);
        };
        let fault = fault(edit).unwrap();
        prop_assert!(fault.seq == seq as u64 || fault.what.contains("signature"), "{:?}", fault);
    }

    #[test]
    fn every_deletion_cut_and_reordering_is_found(seq in 1..ENTRIES, later: Index) {
        let later = seq + 1 + later.index(ENTRIES - seq);
        prop_assert_eq!(fault(|lines| drop(lines.remove(seq))).unwrap().seq, seq as u64);
        prop_assert_eq!(fault(|lines| lines.truncate(seq)).unwrap().seq, seq as u64);
        prop_assert_eq!(fault(|lines| drop(lines.drain(seq..=ENTRIES))).unwrap().seq, seq as u64);
        prop_assert_eq!(fault(|lines| lines.swap(seq, later)).unwrap().seq, seq as u64);
    }

    #[test]
    fn every_rewrite_and_forged_append_is_found(seq in PRUNED as usize + 1..ENTRIES) {
        let rewritten = fault(|lines| forge(lines, seq, "forged".into())).unwrap();
        prop_assert!(rewritten.seq <= seq as u64 && rewritten.what.contains("signature"), "{:?}", rewritten);
        let append = |lines: &mut Vec<String>| {
            lines.insert(ENTRIES + 1, lines[PRUNED as usize + 1].clone());
            forge(lines, ENTRIES + 1, seq.into());
        };
        prop_assert_eq!(fault(append).unwrap().seq, ENTRIES as u64 + 1);
    }
}
