//! The requests that this server has made, with their output, in bounded memory.

use std::sync::{Arc, Mutex};

use execgate_client::{Error, Result};
use execgate_protocol::{Command, Outcome, Request, Status, escape};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::output::{self, Output};

const MAX_UNFINISHED: usize = 32;
const MAX_FINISHED: usize = 64;
const MAX_FINISHED_BYTES: usize = 64 << 20;
pub const MAX_FIGURES: usize = 8;
/// In base64, this is under the 5 MiB that models take for an image.
pub const MAX_FIGURE_BYTES: usize = 3 << 20;

pub struct Run {
    /// The start of the command.
    pub command: String,
    pub cwd: String,
    /// How much of each stream a result shows.
    pub room: usize,
    pub state: watch::Sender<State>,
    pub cancel: CancellationToken,
}

#[derive(Default)]
pub struct State {
    pub id: Option<String>,
    pub is_at_gate: bool,
    pub stdout: Output,
    pub stderr: Output,
    pub figures: Vec<Vec<u8>>,
    pub figures_dropped: usize,
    pub outcome: Option<Outcome>,
    /// The model has been given the outcome.
    pub is_told: bool,
}

impl State {
    pub fn status(&self) -> Status {
        let so_far = if self.is_at_gate { Status::NeedsApproval } else { Status::Running };
        self.outcome.as_ref().map_or(so_far, |outcome| outcome.status)
    }

    pub fn add_figure(&mut self, png: &[u8]) {
        if self.figures.len() < MAX_FIGURES && self.figure_bytes() + png.len() <= MAX_FIGURE_BYTES {
            self.figures.push(png.to_vec());
        } else {
            self.figures_dropped += 1;
        }
    }

    fn figure_bytes(&self) -> usize {
        self.figures.iter().map(Vec::len).sum()
    }

    fn size(&self) -> usize {
        self.stdout.size() + self.stderr.size() + self.figure_bytes()
    }
}

impl Run {
    pub fn is_finished(&self) -> bool {
        self.state.borrow().outcome.is_some()
    }

    /// Returns once the request has ended.
    pub async fn kill(&self) {
        self.cancel.cancel();
        let _ = self.state.subscribe().wait_for(|state| state.outcome.is_some()).await;
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Runs(Mutex<Vec<Arc<Run>>>);

impl Runs {
    pub fn add(&self, request: &Request) -> Result<Arc<Run>> {
        let mut all = self.0.lock().unwrap();
        if make_room(&mut all) >= MAX_UNFINISHED {
            return Err(Error(format!(
                "{MAX_UNFINISHED} calls are unfinished. Wait for one with `result`, or end one with `jobs`"
            )));
        }
        let is_file = matches!(request.command, Command::File(_));
        let run = Arc::new(Run {
            command: escape::start_of(&request.command.shown(), 200),
            cwd: request.cwd.clone(),
            room: if is_file { output::PAGE } else { output::SHOWN },
            state: watch::Sender::default(),
            cancel: CancellationToken::new(),
        });
        all.push(run.clone());
        Ok(run)
    }

    pub fn find(&self, id: &str) -> Option<Arc<Run>> {
        self.0.lock().unwrap().iter().find(|run| run.state.borrow().id.as_deref() == Some(id)).cloned()
    }

    pub fn unfinished(&self) -> Vec<Arc<Run>> {
        self.0.lock().unwrap().iter().filter(|run| !run.is_finished()).cloned().collect()
    }
}

/// Forgets the oldest results, but last those that nobody has picked up. Returns how many runs are unfinished.
fn make_room(all: &mut Vec<Arc<Run>>) -> usize {
    loop {
        let sizes = all.iter().map(|run| run.state.borrow()).filter(|state| state.outcome.is_some());
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), state| (count + 1, bytes + state.size()));
        if count < MAX_FINISHED && bytes <= MAX_FINISHED_BYTES {
            return all.len() - count;
        }
        let told = all.iter().position(|run| run.state.borrow().is_told);
        if let Some(oldest) = told.or_else(|| all.iter().position(|run| run.is_finished())) {
            all.remove(oldest);
        }
    }
}
