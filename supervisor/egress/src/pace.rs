//! Slows a door that is refused again and again, since each refusal is a line in the ledger.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::serve::lock;

const FREE_REFUSALS: u32 = 100;
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Pace {
    /// When the refusals so far are forgotten, at one for each interval.
    forgotten: Mutex<Instant>,
    queue: tokio::sync::Mutex<()>,
}

impl Pace {
    pub fn new() -> Self {
        Self { forgotten: Mutex::new(Instant::now()), queue: tokio::sync::Mutex::new(()) }
    }

    pub fn count_refusal(&self) {
        let mut forgotten = lock(&self.forgotten);
        *forgotten = Instant::now().max(*forgotten) + INTERVAL;
    }

    /// Comes before the supervisor hears of a connection. Past the free refusals, one passes in each interval.
    pub async fn turn(&self) {
        let _first_in_line = self.queue.lock().await;
        if *lock(&self.forgotten) > Instant::now() + INTERVAL * FREE_REFUSALS {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
