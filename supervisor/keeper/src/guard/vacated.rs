//! Covered files that the host has just removed, perhaps to write them anew as vim and `git checkout` do.
//!
//! While a jail is busy, the new file would pass for its work. So the guard waits a moment for it. The keeper
//! answers no open for writing meanwhile, and a file that is born in that time is the host's.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;

use crate::resolve::{Facts, now_ns};

const WAIT: Duration = Duration::from_millis(100);
/// A file's birth is stamped by a clock that lags by up to a tick.
const CLOCK_LAG_NS: i128 = 10_000_000;

/// Each path, with when it was found empty and when the wait for it ends.
#[derive(Default)]
pub struct Vacated(Vec<(PathBuf, i128, Instant)>);

impl Vacated {
    pub fn add(&mut self, path: &Path) {
        self.0.push((path.to_owned(), now_ns(), Instant::now() + WAIT));
    }

    pub fn is_refilled_by(&mut self, path: &Path, file: &Facts) -> bool {
        let Some((_, since, _)) = self.0.extract_if(.., |(vacated, ..)| vacated == path).last() else {
            return false;
        };
        file.kind == FileType::RegularFile && file.links == 1 && file.identity.born > since - CLOCK_LAG_NS
    }

    /// Waits for `changes` to become readable, while a file is still expected. Returns whether it did.
    pub fn await_change(&mut self, changes: Option<BorrowedFd>) -> bool {
        if !self.is_waiting() {
            return false;
        }
        let left = self
            .0
            .last()
            .and_then(|(.., until)| Timespec::try_from(until.saturating_duration_since(Instant::now())).ok());
        let has_changed = left.zip(changes).is_some_and(|(left, changes)| {
            rustix::event::poll(&mut [PollFd::new(&changes, PollFlags::IN)], Some(&left)) == Ok(1)
        });
        if !has_changed {
            self.0.clear();
        }
        has_changed
    }

    pub fn is_waiting(&mut self) -> bool {
        self.0.retain(|(.., until)| *until > Instant::now());
        !self.0.is_empty()
    }
}
