//! Tests of the real binaries from outside, filed by feature. `tests/README.md` says how to add one.

#![forbid(unsafe_code)]

pub mod family;
pub mod process;
pub mod requests;
pub mod tmux;
pub mod user;
pub mod wire;
pub mod world;

mod cases;
mod console;
mod console_changes;
mod crashes;
mod doors;
mod durability;
mod file_tools;
mod filtering;
mod gate;
mod grants;
mod guard;
mod hints;
mod hosts;
mod idempotency;
mod jobs;
mod ledger;
mod limits;
mod mcp;
mod pairing;
mod policy;
mod profiles;
mod proof;
mod protocol;
mod python;
mod real_work;
mod review;
mod review_work;
mod rights;
mod run;
mod secrets;
mod service;
mod setup;
mod shims;
mod shuffle;
mod snippets;
mod soak;
mod sockets;
mod supervisor;
mod terminal;
mod unwatched;
mod web;
