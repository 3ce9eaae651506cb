//! Tests of the real binaries from outside, filed by feature. `tests/README.md` says how to add one.

#![forbid(unsafe_code)]

pub mod family;
pub mod process;
pub mod requests;
pub mod tmux;
pub mod user;
pub mod world;

mod cases;
mod console;
mod supervisor;
mod crashes;
mod sockets;
mod run;
mod python;
mod real_work;
mod terminal;
mod gate;
mod policy;
mod grants;
mod ledger;
mod jobs;
mod limits;
mod rights;
mod hints;
mod profiles;
mod guard;
