//! The ledger's tests, and what they share.

mod exports;
mod storing;
mod tampering;

use std::path::Path;
use std::sync::Arc;

use execgate_ledger::{Error, Keys, Ledger, Reader, Verification};

/// The keys beside a ledger.
fn keys(ledger: &Path) -> Arc<Keys> {
    Arc::new(Keys::open(ledger.parent().unwrap(), || false).unwrap())
}

fn open(path: &Path) -> Result<Ledger, Error> {
    Ledger::open(path, keys(path))
}

fn read(path: &Path) -> Result<Reader, Error> {
    Reader::open(path, keys(path))
}

fn verify(path: &Path) -> Verification {
    read(path).unwrap().verify(None, |_, _| true).unwrap()
}
