//! The screen's worker processes. The parsers run only there, with no files, network or room to run away.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use execgate_screen::{Refusal, Script, Verdict};
use sandbox_profiles::channel::Channel;
use tokio::sync::Semaphore;

use crate::helpers::Helper;

const WORKERS: usize = 4;
const MEMORY: u64 = 2 << 30;
const BASE_TIME: Duration = Duration::from_secs(3);
const TIME_PER_BYTE: Duration = Duration::from_micros(6);
/// A worker keeps the memory that a larger script made it take, so it is replaced after one.
const LARGE: usize = 64 << 10;

pub struct Screener {
    idle: RefCell<Vec<Worker>>,
    slots: Semaphore,
    /// Each user has half of the slots at most.
    users: RefCell<HashMap<u32, Rc<Semaphore>>>,
}

struct Worker(Helper);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.process.start_kill();
    }
}

impl Screener {
    pub fn new() -> Self {
        Self {
            idle: RefCell::new(Helper::start("screen").map(Worker).into_iter().collect()),
            slots: Semaphore::new(2 * WORKERS),
            users: RefCell::default(),
        }
    }

    /// Ends the workers that a burst has left, but for one.
    pub fn rest(&self) {
        self.idle.borrow_mut().truncate(1);
    }

    /// A worker that fails gives the verdict `unparsed`, which asks.
    pub async fn screen(&self, script: &Script, size: usize, uid: u32) -> Result<Verdict, Refusal> {
        let own =
            self.users.borrow_mut().entry(uid).or_insert_with(|| Semaphore::new(WORKERS).into()).clone();
        let _slots = (own.acquire().await, self.slots.acquire().await);
        let why = match tokio::time::timeout(BASE_TIME + TIME_PER_BYTE * size as u32, self.ask(script, size))
            .await
        {
            Ok(Ok(answer)) => return answer,
            Ok(Err(error)) => format!("the screen failed on it: {error}"),
            Err(_) => "the screen ran out of time".to_owned(),
        };
        tracing::warn!("{why}");
        Ok(Verdict::unparsed(&why))
    }

    async fn ask(&self, script: &Script, size: usize) -> io::Result<Result<Verdict, Refusal>> {
        let worker = loop {
            let kept = self.idle.borrow_mut().pop();
            let is_new = kept.is_none();
            let worker = kept.map_or_else(|| Helper::start("screen").map(Worker), Ok)?;
            match worker.0.link.send(script, &[]).await {
                Ok(()) => break worker,
                Err(error) if is_new => return Err(error),
                // It died while idle, which is no fault of this script.
                Err(_) => {}
            }
        };
        let (answer, _) = worker.0.link.receive().await?;
        if size < LARGE {
            self.idle.borrow_mut().push(worker);
        }
        Ok(answer)
    }
}

/// The worker's whole life.
pub fn work() -> io::Result<()> {
    let supervisor = Channel::from_stdin()?;
    // A parser's panic message could quote the script into the log.
    rustix::stdio::dup2_stderr(io::stdout())?;
    rustix::thread::set_name(c"execgate-screen")?;
    execgate_screen::warm_up();
    sandbox_profiles::helpers::confine_worker(MEMORY).map_err(io::Error::other)?;
    while let Ok((script, _)) = supervisor.receive() {
        supervisor.send(&execgate_screen::screen(&script), &[])?;
    }
    Ok(())
}
