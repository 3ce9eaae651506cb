//! Wakes the keeper at a time. A timeout on each poll would reprogram the processor's timer for every open
//! that a jail makes, which costs as much as answering it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

pub struct Alarm {
    timer: OwnedFd,
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = rustix::time::timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        Ok(Self { timer, set_for: None })
    }

    /// It may ring earlier, for a time that was asked for before.
    pub fn ring_by(&mut self, due: Instant) -> io::Result<()> {
        if self.set_for.is_none_or(|set_for| due < set_for) {
            // No time at all would switch the timer off.
            let left = due.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: left.try_into().map_err(io::Error::other)?,
            };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.set_for = Some(due);
        }
        Ok(())
    }

    pub fn silence(&mut self) {
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        self.set_for = None;
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
