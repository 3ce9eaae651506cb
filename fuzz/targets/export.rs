//! What verifies under the seed's key says what the seed says, to any reader of JSON.

#![no_main]

use std::sync::LazyLock;

use execgate_ledger::{Head, PublicKey, verify_export};
use serde_json::Value;

const SEED: &[u8] = include_bytes!("../seeds/export/pruned.jsonl");

static SOUND: LazyLock<(PublicKey, Vec<Value>)> = LazyLock::new(|| {
    let verified = verify_export(SEED, None, None, |_| ()).unwrap();
    assert_eq!(verified.fault, None, "the seed must verify, or no input could");
    (verified.key, meaning(SEED))
});

/// Each line's value, with one spelling for hex and for the head.
fn meaning(export: &[u8]) -> Vec<Value> {
    let export = export.trim_ascii_start();
    let lines = export.strip_prefix("\u{feff}".as_bytes()).unwrap_or(export).split(|byte| *byte == b'\n');
    let read = |line| {
        let mut line: Value = serde_json::from_slice(line).unwrap();
        for (name, value) in line.as_object_mut().expect("a line is an object") {
            match (name.as_str(), value) {
                ("key" | "hash" | "digest" | "salt", Value::String(hex)) => hex.make_ascii_lowercase(),
                ("head", Value::String(head)) => *head = head.parse::<Head>().unwrap().to_string(),
                _ => {}
            }
        }
        line
    };
    lines.filter(|line| !line.trim_ascii().is_empty()).map(read).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (key, lines) = &*SOUND;
    if verify_export(data, Some(*key), None, |_| ()).is_ok_and(|verified| verified.fault.is_none()) {
        assert_eq!(&meaning(data), lines);
    }
});
