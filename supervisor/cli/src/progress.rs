//! One line on a terminal that says how far a long job is.

use std::time::{Duration, Instant};

use rustix::stdio::stderr;

use crate::output;

const PACE: Duration = Duration::from_millis(100);

/// Its line is erased when it is dropped.
pub struct Progress {
    doing: &'static str,
    /// When it is next drawn. Never, unless stderr is a terminal.
    due: Option<Instant>,
    is_drawn: bool,
}

impl Progress {
    pub fn new(doing: &'static str) -> Self {
        Self { doing, due: rustix::termios::isatty(stderr()).then(|| Instant::now() + PACE), is_drawn: false }
    }

    pub fn show(&mut self, done: u64, total: u64) {
        if self.due.is_some_and(|due| due <= Instant::now()) && total > 0 {
            (self.due, self.is_drawn) = (Some(Instant::now() + PACE), true);
            let _ = output::write(stderr(), format!("\r{}: {}%", self.doing, done * 100 / total).as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = output::write(stderr(), b"\r\x1b[K");
        }
    }
}
