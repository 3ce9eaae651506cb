//! The messages, frames and file locations that execgate's clients and supervisor share.

mod verdict;

pub use verdict::{Class, Finding, Severity};
