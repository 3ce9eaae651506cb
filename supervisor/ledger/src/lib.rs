//! The hash-chained record of what was asked, decided and run.
//!
//! A [`Ledger`] appends without waiting for the disk, a [`Syncer`] does that waiting on another
//! thread, and a [`Reader`] lists and verifies. `docs/ledger.md` specifies the format.

#![forbid(unsafe_code)]

mod chain;
mod entry;
mod error;
mod files;
mod reader;
mod schema;
mod syncer;
mod verify;
mod writer;

pub use chain::hex;
pub use entry::{Entry, Kind, Unfinished};
pub use error::Error;
pub use reader::Reader;
pub use syncer::Syncer;
pub use verify::{Fault, Verification};
pub use writer::Ledger;
