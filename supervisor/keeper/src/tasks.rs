//! A request as the keeper sees it: every process that carries its tag.

use std::time::{Duration, Instant};

use execgate_protocol::Hint;
use rustix::process::Signal;

use crate::Ended;
use crate::processes::Census;

const GRACE: Duration = Duration::from_millis(500);
/// Killing a namespace costs its variables.
pub const NAMESPACE_GRACE: Duration = Duration::from_secs(3);
const MAX_HINTS: usize = 10;

pub struct Task {
    pub jail: u64,
    /// To the real workspace.
    pub can_write: bool,
    /// To the session's copy of it.
    pub writes_copy: bool,
    /// The command's, once it has exited.
    pub status: Option<i32>,
    /// The request has returned, and what is left of it is a job.
    pub is_job: bool,
    /// It is a warm interpreter, which belongs to no request.
    pub is_resident: bool,
    /// How long it has to end by itself after SIGTERM.
    pub grace: Duration,
    /// When it was told to end.
    pub killed_at: Option<Instant>,
    /// The limit for which the keeper ended it.
    pub limit: Option<Hint>,
    /// A limit that the session hit while it ran. That is the cause only if it fails.
    pub suspected_limit: Option<Hint>,
    pub had_scratch_left: bool,
    hints: Vec<Hint>,
}

impl Task {
    pub fn new(jail: u64, can_write: bool, had_scratch_left: bool) -> Self {
        let (status, killed_at, limit, suspected_limit, hints) = Default::default();
        Self {
            jail,
            can_write,
            writes_copy: false,
            status,
            is_job: false,
            is_resident: false,
            grace: GRACE,
            killed_at,
            limit,
            suspected_limit,
            had_scratch_left,
            hints,
        }
    }

    pub fn resident(jail: u64, on_copy: bool) -> Self {
        Self { is_job: true, is_resident: true, writes_copy: on_copy, ..Self::new(jail, !on_copy, false) }
    }

    /// Has it killed, unless it ends by itself first.
    pub fn doom(&mut self) {
        self.killed_at.get_or_insert_with(Instant::now);
    }

    pub fn hint(&mut self, hint: Hint) {
        if self.hints.len() < MAX_HINTS {
            self.hints.push(hint);
        }
    }

    pub fn terminate(&mut self, tag: u64, census: &Census) {
        if self.killed_at.is_none() {
            self.killed_at = Some(Instant::now());
            census.signal(tag, Signal::TERM);
        }
    }

    /// Kills whatever has outstayed its welcome. Called until nothing is left, as it may still be forking.
    pub fn press(&self, tag: u64, census: &Census) {
        if self.killed_at.is_some_and(|since| self.limit.is_some() || since.elapsed() >= self.grace) {
            census.signal(tag, Signal::KILL);
        }
    }

    /// Turns the task into a job, and says how its request ended.
    pub fn end(&mut self, status: i32, left_job: bool) -> Ended {
        self.is_job = true;
        let limit = self.limit.take().or(self.suspected_limit.take().filter(|_| status != 0));
        Ended { status, limit, hints: std::mem::take(&mut self.hints), left_job }
    }
}
