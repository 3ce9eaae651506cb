//! The launcher, and the keeper that holds one session's jails and guards its workspace.
//!
//! The supervisor asks the [`launcher`] for a keeper, and from then on sends that keeper [`Order`]s.
//! A keeper runs as the caller, and does all access to the caller's files.

mod activity;
mod calls;
pub mod cgroups;
mod clean_home;
mod copies;
mod cures;
mod doors;
mod file_tools;
mod git;
mod guard;
pub mod hints;
mod inspect;
mod interpreters;
mod jails;
mod keeper;
pub mod launcher;
mod limits;
mod messages;
mod offline;
mod planner;
mod processes;
mod reduced;
mod resolve;
mod scrap;
mod site;
mod stage;
mod stamps;
mod tasks;
mod toolchains;

pub use doors::PROXY_PORT;
pub use messages::{
    Answer, Charter, Credentials, Ended, Launch, Notice, Order, Question, Reviewing, Run, Runner, Setup,
    Share,
};
pub use planner::SETTINGS;
