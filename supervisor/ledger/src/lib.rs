//! The signed and encrypted record of what was asked, decided and run.
//!
//! A [`Ledger`] appends without waiting for the disk, a [`Syncer`] does that waiting on another
//! thread, and a [`Reader`] lists and verifies. `docs/ledger-format.md` specifies the format.

#![forbid(unsafe_code)]

mod chain;
mod content;
mod entry;
mod error;
mod export;
mod files;
mod head;
mod keys;
mod reader;
mod schema;
mod syncer;
mod upgrade;
mod verify;
mod walk;
mod writer;

pub use chain::hex;
pub use entry::{Entry, Extras, Kind, Unfinished};
pub use error::Error;
pub use export::verify_export;
pub use head::{Head, PublicKey};
pub use keys::Keys;
pub use reader::Reader;
pub use schema::{is_format_1, needs_keys};
pub use syncer::Syncer;
pub use walk::{Fault, Verification};
pub use writer::Ledger;
