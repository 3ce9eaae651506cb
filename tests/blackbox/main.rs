//! Tests of the real binaries from outside, filed by feature. `tests/README.md` says how to add one.

#![forbid(unsafe_code)]

pub mod process;
pub mod user;
pub mod world;

mod cases;
