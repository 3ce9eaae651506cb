//! Tells whether a file that just changed can be the work of a jail.
//!
//! The kernel does not say who made a file. So the keeper looks for proof that no jail did, and without
//! that proof treats the file as a jail's: it is then quarantined, which loses nothing.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use crate::processes::{Census, Processes};
use crate::resolve::{Facts, now_ns};

/// An older file that turns up under a protected name was moved there, which a jail can do unnoticed.
const FRESH_NS: i128 = 2_000_000_000;
/// With more threads than this, sampling costs more than it is likely to prove.
const MAX_SAMPLED: usize = 64;

const FIRST_SETTLING: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Activity {
    /// Threads whose open for writing may not have finished yet.
    openers: HashSet<i32>,
    /// When the last of them began its open, and when they were last looked at.
    opened_and_checked: Option<(Instant, Instant)>,
    /// Every earlier open for writing had finished by then.
    settled_at: i128,
    /// The jails' threads as they slept, before the changes that are yet to be judged.
    asleep: Option<Sample>,
    rest: Rest,
}

/// What the samples show of the jails' threads.
#[derive(Clone, Copy, Default)]
pub enum Rest {
    /// None has been taken since the last command started or ended.
    #[default]
    Unseen,
    Broken,
    /// They slept from the last but one to the last.
    Unbroken,
}

/// Each thread, with how often it has left the processor.
#[derive(PartialEq, Eq)]
pub struct Sample(Vec<(i32, u64)>);

impl Activity {
    pub fn note_open(&mut self, thread: u32) {
        self.openers.insert(thread as i32);
        self.rest = Rest::Broken;
        let now = Instant::now();
        self.opened_and_checked = Some((now, now));
    }

    /// When to call `settle`: soon after an open, and then ever less often for a thread that stays busy.
    pub fn next_settling(&self) -> Option<Instant> {
        let (opened, checked) = self.opened_and_checked.filter(|_| !self.openers.is_empty())?;
        Some(checked + (checked - opened).max(FIRST_SETTLING))
    }

    /// Whether the last open has yet to be looked at, which is at most half a millisecond away.
    pub fn has_just_opened(&self) -> bool {
        self.opened_and_checked.is_some_and(|(opened, checked)| opened == checked)
    }

    pub fn note_spawn(&mut self) {
        (self.asleep, self.rest) = (None, Rest::Unseen);
    }

    pub fn note_exit(&mut self) {
        self.rest = Rest::Unseen;
    }

    pub fn rest(&self) -> Rest {
        self.rest
    }

    /// Forgets the threads that have come out of their open.
    pub fn settle(&mut self, processes: &Processes) {
        if !self.openers.is_empty() {
            self.openers
                .retain(|&thread| processes.fields(thread, "status").is_some_and(|status| status.is_busy()));
            self.settled_at = now_ns();
            self.opened_and_checked = self.opened_and_checked.map(|(opened, _)| (opened, Instant::now()));
        }
    }

    /// Notes that no process that could write is left.
    pub fn end(&mut self) {
        *self = Self { settled_at: now_ns(), ..Self::default() };
    }

    /// The state of the jails' processes, if all of them sleep.
    pub fn sample(processes: &Processes, census: &Census) -> Option<Sample> {
        let mut threads = Vec::new();
        for thread in census.processes.iter().flat_map(|process| processes.threads(process.pid)) {
            let status = processes
                .fields(thread, "status")
                .filter(|status| !status.is_busy() && threads.len() < MAX_SAMPLED)?;
            threads.push((
                thread,
                status.number("voluntary_ctxt_switches") + status.number("nonvoluntary_ctxt_switches"),
            ));
        }
        (census.is_complete && !threads.is_empty()).then_some(Sample(threads))
    }

    /// Keeps a sample that was taken before the guard last looked.
    pub fn remember(&mut self, sample: Option<Sample>) {
        self.rest = if sample.is_some() && sample == self.asleep { Rest::Unbroken } else { Rest::Broken };
        self.asleep = sample;
    }

    /// Whether no jail can have made this file as it is. `sample` gives the jails' state now.
    pub fn rules_out(&self, file: &Facts, sample: impl FnOnce() -> Option<Sample>) -> bool {
        let born = file.identity.born;
        let is_new_file = file.kind == FileType::RegularFile && file.links == 1 && now_ns() - born < FRESH_NS;
        let never_opened = is_new_file && self.openers.is_empty() && born > self.settled_at;
        never_opened || (self.asleep.is_some() && sample() == self.asleep)
    }
}
