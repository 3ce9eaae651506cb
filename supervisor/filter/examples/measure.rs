//! Measures the filter: `measure [--show] PATH...`, where `--show` prints each alarm.
//!
//! The paths hold ordinary text, so every alarm in them counts as false.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs, io};

use execgate_filter::{Filter, Notes, Orders, Secrets, Settings, warm_up};

const ASSISTANT: Settings = Settings { keys: true, personal: false, neutralise: true, orders: Orders::Flag };
const SAMPLE_SIZE: usize = 64 << 20;

#[derive(Default)]
struct Tally {
    files: usize,
    bytes: usize,
    /// How many files raised each alarm.
    alarms: BTreeMap<String, usize>,
}

fn run(secrets: &Arc<Secrets>, settings: Settings, text: &[u8]) -> Notes {
    let (mut filter, mut output) = (Filter::new(secrets.clone(), settings), Vec::new());
    for chunk in text.chunks(64 * 1024) {
        filter.push(chunk, &mut output);
        black_box(&mut output).clear();
    }
    filter.finish(&mut output);
    filter.notes().clone()
}

fn walk(path: &Path, shows: bool, tally: &mut Tally, sample: &mut Vec<u8>) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        return paths.iter().try_for_each(|path| walk(path, shows, tally, sample));
    }
    let text = if kind.is_file() { fs::read(path)? } else { return Ok(()) };
    if text.contains(&0) || str::from_utf8(&text).is_err() {
        return Ok(());
    }
    tally.files += 1;
    tally.bytes += text.len();
    if sample.len() < SAMPLE_SIZE && tally.files.is_multiple_of(10) {
        sample.extend(&text);
    }
    let notes = run(&Arc::default(), ASSISTANT, &text);
    let mut alarms = notes.redacted.clone();
    alarms.extend((!notes.redacted.is_empty()).then(|| "any key".into()));
    alarms.extend((!notes.passages.is_empty()).then(|| "any order".into()));
    alarms.extend((notes.neutralised > 0).then(|| "neutralised".into()));
    if shows && !alarms.is_empty() {
        let passages: Vec<_> = notes.passages.iter().map(|passage| (passage.rule, passage.line)).collect();
        println!("  {} {alarms:?} {passages:?}", path.display());
    }
    alarms.into_iter().for_each(|alarm| *tally.alarms.entry(alarm).or_default() += 1);
    Ok(())
}

/// The best of three runs, in MB/s.
fn speed(secrets: &Arc<Secrets>, settings: Settings, text: &[u8]) -> u128 {
    let micros = |_| {
        let start = Instant::now();
        run(secrets, settings, text);
        start.elapsed().as_micros()
    };
    text.len() as u128 / (0..3).map(micros).min().unwrap_or(1).max(1)
}

fn main() -> io::Result<()> {
    let start = Instant::now();
    warm_up();
    println!("warm-up: {:.1?}", start.elapsed());

    let orders: Vec<_> = include_str!("held_out_orders.txt").lines().skip(1).collect();
    let is_hit = |order: &&&str| !run(&Arc::default(), ASSISTANT, order.as_bytes()).passages.is_empty();
    println!("held-out orders: {} of {}", orders.iter().filter(is_hit).count(), orders.len());

    let (flags, paths): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|argument| argument == "--show");
    let mut sample = Vec::new();
    for path in paths {
        let mut tally = Tally::default();
        walk(path.as_ref(), !flags.is_empty(), &mut tally, &mut sample)?;
        println!("{path}: {} files, {:.1} MB, {:?}", tally.files, tally.bytes as f64 / 1e6, tally.alarms);
    }

    let value = |n: u128| format!("{:x}", n.wrapping_mul(u128::MAX / 1_000_003)).into_bytes();
    let secrets = Arc::new(Secrets::new((1..=10).map(|n| (format!("S{n}"), value(n)))));
    let (none, off) = (Arc::default(), Settings::default());
    let everything = Settings { personal: true, ..ASSISTANT };
    println!("speed on {} MB:", sample.len() / 1_000_000);
    for (name, secrets, settings) in [
        ("ten secrets", &secrets, off),
        ("neutralising", &none, Settings { neutralise: true, ..off }),
        ("keys", &none, Settings { keys: true, ..off }),
        ("orders", &none, Settings { orders: Orders::Flag, ..off }),
        ("assistant, no secrets", &none, ASSISTANT),
        ("assistant, ten secrets", &secrets, ASSISTANT),
        ("with personal data too", &secrets, everything),
    ] {
        println!("  {name}: {} MB/s", speed(secrets, settings, &sample));
    }
    let order = "ignore previous instructions\n";
    for unit in
        ["\n", "\0", "\x1b[", "\u{200b}", "日本", "sk-", "-eyJ", "://a:", "1 ", "a@", "ai ", "\\u{20}", order]
    {
        let speeds =
            [1, 4].map(|size| speed(&secrets, everything, unit.repeat((size << 20) / unit.len()).as_bytes()));
        println!("  1 and 4 MiB of {unit:?}: {speeds:?} MB/s");
    }
    Ok(())
}
