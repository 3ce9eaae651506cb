//! Times the ledger in a throwaway file: `ledger_bench [ENTRIES]`.

use std::error::Error;
use std::time::{Duration, Instant};

use execgate_ledger::{Kind, Ledger, Reader};

const PAYLOAD: [u8; 400] = [b'x'; 400];
const SAMPLES: usize = 2000;
/// About what a supervisor serves between two calls of `tidy`.
const REQUESTS_PER_TIDY: usize = 100;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    let entries: u64 = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse())?;
    // /tmp is often in memory, where a sync is free.
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let path = folder.path().join("ledger.db");
    let mut ledger = once("create", || Ledger::open(&path))?;
    sample_requests(&mut ledger)?;

    let syncer = ledger.syncer();
    while ledger.next_seq() <= entries {
        let subject = ledger.append(Kind::Intent, None, &PAYLOAD)?;
        if ledger.append(Kind::Outcome, Some(subject), &PAYLOAD)? % 1000 == 0 {
            syncer.tidy()?;
        }
    }
    drop((ledger, syncer));

    let mut ledger = once("open", || Ledger::open(&path))?;
    once("find unfinished requests", || ledger.unfinished())?;
    sample_requests(&mut ledger)?;
    let reader = Reader::open(&path)?;
    once("list 50 requests", || {
        reader.subjects(None, 50)?.into_iter().try_for_each(|subject| reader.entries_of(subject).map(drop))
    })?;
    println!("{:?}", once("verify", || reader.verify())?);
    Ok(())
}

fn sample_requests(ledger: &mut Ledger) -> Outcome {
    println!("with {} entries:", ledger.next_seq() - 1);
    let syncer = ledger.syncer();
    let (mut appends, mut syncs, mut tidies) = (Vec::new(), Vec::new(), Vec::new());
    for request in 1..=SAMPLES {
        let subject = timed(&mut appends, || ledger.append(Kind::Intent, None, &PAYLOAD))?;
        timed(&mut syncs, || syncer.sync())?;
        timed(&mut appends, || ledger.append(Kind::Outcome, Some(subject), &PAYLOAD))?;
        if request % REQUESTS_PER_TIDY == 0 {
            timed(&mut tidies, || syncer.tidy())?;
        }
    }
    for (name, mut times) in [("append", appends), ("sync", syncs), ("tidy", tidies)] {
        times.sort();
        let at = |percent: usize| times[times.len() * percent / 100];
        println!("  {name:<7} median {:.1?}, 90% {:.1?}, 99% {:.1?}", at(50), at(90), at(99));
    }
    Ok(())
}

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    times.push(start.elapsed());
    result
}

fn once<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    println!("{name}: {:.1?}", start.elapsed());
    result
}
