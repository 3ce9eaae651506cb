//! Makes a large ledger for the benchmark: `fill STATE_FOLDER ENTRIES` repeats the last request that is in it.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use execgate_ledger::{Extras, Keys, Ledger, Reader};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, state, entries] =
        std::env::args().collect::<Vec<_>>().try_into().map_err(|_| "fill STATE_FOLDER ENTRIES")?;
    let (state, entries) = (PathBuf::from(state), entries.parse()?);
    let (path, keys) = (state.join("ledger.db"), Arc::new(Keys::open(&state.join("keys"), || true)?));
    let mut ledger = Ledger::open(&path, keys.clone())?;
    let reader = Reader::open(&path, keys)?;
    let model = reader.entries_of(reader.subject_of(ledger.next_seq() - 1)?.ok_or("the ledger is empty")?)?;
    let outputs = model.iter().map(|entry| reader.output_of(entry.seq)).collect::<Result<Vec<_>, _>>()?;
    while ledger.next_seq() <= entries {
        let mut subject = None;
        for (entry, output) in model.iter().zip(&outputs) {
            let payload = entry.payload.as_deref().unwrap_or_default();
            let seq = ledger.append_with(entry.kind, subject, payload, Extras { output, name: None })?;
            subject.get_or_insert(seq);
            if seq % 1000 == 0 {
                ledger.syncer().tidy()?;
            }
        }
    }
    Ok(())
}
