//! The supervisor: policy, gate and the path of a request from socket to ledger.
//!
//! Start with `pipeline.rs`. Everything runs on one thread, apart from waits for the disk.

mod admission;
mod afterword;
mod audit;
mod calls;
mod clients;
mod connection;
mod decision;
mod execution;
mod gate;
mod grants;
mod helpers;
mod history;
mod jobs;
mod lifetime;
mod network;
mod notify;
mod output;
mod passages;
mod pipeline;
mod policy;
mod policy_file;
mod preview;
mod quarantine;
mod record;
mod relay;
mod resume;
mod reviews;
mod saved;
mod screener;
mod screening;
mod secrets;
mod server;
mod service;
mod sessions;
mod spawn;
mod startup;

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Instant;

use execgate_protocol::Layout;
use sandbox_profiles::channel::Channel;
use tokio::sync::watch;

pub use crate::policy::Policy;

/// What every connection shares.
struct Supervisor {
    layout: Layout,
    /// Present if it serves other users, as `serve --system`.
    service: Option<service::Service>,
    build: &'static str,
    started: Instant,
    policy: policy_file::PolicyFile,
    keys: std::sync::Arc<execgate_ledger::Keys>,
    record: record::Record,
    /// A walk of the ledger must not meet a prune that is half done.
    pruning: tokio::sync::RwLock<()>,
    turns: resume::Turns,
    secrets: secrets::Secrets,
    passages: passages::Passages,
    owners: quarantine::Owners,
    screener: screener::Screener,
    sessions: sessions::Sessions,
    gate: gate::Gate,
    grants: grants::Grants,
    clients: clients::Clients,
    reviews: reviews::Reviews,
    jobs: jobs::Jobs,
    network: network::Network,
    notifier: notify::Notifier,
    /// Fires when anything on the console's board changes.
    changed: watch::Sender<()>,
    stopping: watch::Sender<bool>,
    /// It is stopping because it cannot replace its launcher.
    has_lost_launcher: Cell<bool>,
    last_call: Cell<Instant>,
}

/// `execgated`. Its arguments come from `execgate`, or from itself for a helper process.
pub fn main(build: &'static str) -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let role = arguments.first().and_then(|role| role.to_str());
    let result = match (role, &arguments[..]) {
        (Some(role @ ("launcher" | "system-launcher")), _) => {
            startup::start_logging();
            Channel::from_stdin()
                .and_then(|channel| execgate_keeper::launcher::serve(&channel, role != "launcher"))
        }
        (Some("proxy"), _) => network::serve_proxy(),
        (Some("screen"), _) => screener::work(),
        (Some(role @ ("detached" | "foreground" | "system")), [_, config, state, run, names @ ..]) => {
            let layout = Layout { config: config.into(), state: state.into(), run: run.into() };
            return startup::serve(layout, build, role == "detached", names);
        }
        _ => Err(std::io::Error::other("execgate starts this program; run `execgate serve` instead")),
    };
    if let Err(error) = &result {
        eprintln!("execgated: {error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}
