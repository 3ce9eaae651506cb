//! Classifies shell and Python source without running it.
//!
//! Everything here is a pure function of its input: the worker that calls it has no files. What only
//! the file system can settle comes back as [`Needs`], for the keeper to check.

mod verdict;

pub use verdict::{Needs, Part, PathNeed, Script, Source, Verdict};
