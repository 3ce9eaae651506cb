//! What runs with no client attached: background requests, and the children that outlive any request.

use std::cell::RefCell;
use std::rc::Rc;

use execgate_protocol::{Job, Kept, Outcome, Status, escape, now_ms};
use sandbox_profiles::{Error, Result};
use tokio::sync::{Notify, watch};

use crate::Supervisor;
use crate::admission::Case;
use crate::execution::Execution;
use crate::server::Peer;
use crate::sessions::Lease;

/// How many of each user's ended jobs keep their log.
const REMEMBERED: usize = 32;

pub struct RunningJob {
    uid: u32,
    pub info: watch::Sender<Job>,
    /// Its request, and its session and tag, while it runs.
    pub processes: RefCell<Option<(Rc<Case>, Lease, u64)>>,
    pub log: RefCell<Kept>,
    pub kill_order: Notify,
}

impl RunningJob {
    fn is_seen_by(&self, peer: &Peer) -> bool {
        peer.sees(self.uid, &self.info.borrow().client)
    }

    fn is_running(&self) -> bool {
        self.info.borrow().status == Status::Running
    }

    /// Returns once all its processes are gone.
    pub async fn kill(&self) -> Job {
        self.kill_order.notify_one();
        let _ = self.info.subscribe().wait_for(|job| job.status != Status::Running).await;
        self.info.borrow().clone()
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Jobs(RefCell<Vec<Rc<RunningJob>>>);

impl Jobs {
    fn select(&self, wanted: impl Fn(&RunningJob) -> bool) -> Vec<Job> {
        self.0.borrow().iter().filter(|job| wanted(job)).map(|job| job.info.borrow().clone()).collect()
    }

    pub fn running(&self) -> Vec<Job> {
        self.select(RunningJob::is_running)
    }

    pub fn list(&self, peer: &Peer, all: bool) -> Vec<Job> {
        self.select(|job| job.is_seen_by(peer) && (all || job.is_running()))
    }

    pub fn find(&self, id: &str, peer: &Peer) -> Result<Rc<RunningJob>> {
        let is_it = |job: &&Rc<RunningJob>| job.info.borrow().id == id && job.is_seen_by(peer);
        self.0.borrow().iter().find(is_it).cloned().ok_or_else(|| {
            Error(format!("there is no job {id}")).cure("`execgate jobs list --all` shows those there are")
        })
    }

    fn add(&self, execution: &Execution) -> Rc<RunningJob> {
        let request = &execution.case.request;
        let info = Job {
            id: execution.ticket.id.clone(),
            command: escape::start_of(&request.command.shown(), 1000),
            client: request.place.client.clone(),
            workspace: request.place.workspace.clone(),
            session: request.place.session.clone(),
            started_ms: now_ms(),
            status: Status::Running,
            exit_code: None,
            published: Vec::new(),
        };
        let log = RefCell::new(Kept::new(execution.kept_bytes));
        let job = Rc::new(RunningJob {
            uid: execution.case.peer.uid,
            info: watch::Sender::new(info),
            processes: RefCell::new(Some((execution.case.clone(), execution.session.clone(), execution.tag))),
            log,
            kill_order: Notify::new(),
        });
        let mut all = self.0.borrow_mut();
        let is_past = |other: &RunningJob| other.uid == job.uid && !other.is_running();
        let surplus = all.iter().filter(|other| is_past(other)).count().saturating_sub(REMEMBERED);
        all.extract_if(.., |other| is_past(other)).take(surplus).for_each(drop);
        all.push(job.clone());
        job
    }
}

impl Supervisor {
    /// Lets a background request run on, and returns what its client is told.
    pub fn start_job(self: &Rc<Self>, execution: Execution) -> Outcome {
        let running = execution.running.clone();
        self.follow(execution, None);
        running
    }

    /// Keeps track of the processes that a request has left behind.
    pub fn keep_job(self: &Rc<Self>, execution: Execution, outcome: &Outcome) {
        self.follow(execution, Some(outcome.clone()));
    }

    fn follow(self: &Rc<Self>, mut execution: Execution, outcome: Option<Outcome>) {
        let (supervisor, job, busy) = (self.clone(), self.jobs.add(&execution), self.stopping.subscribe());
        self.changed.send_replace(());
        tokio::task::spawn_local(async move {
            let outcome = match outcome {
                Some(outcome) => outcome,
                None => {
                    let notice = execution
                        .log_into(&job.log, &job.kill_order, supervisor.recalled(&execution.case.peer))
                        .await;
                    let outcome = execution.outcome(notice).await;
                    supervisor.conclude_with(
                        &execution.ticket,
                        &execution.case,
                        outcome,
                        execution.output.take_kept(),
                    )
                }
            };
            if execution.has_processes {
                // A timeout is the command's, not its children's.
                execution.deadline = None;
                execution
                    .log_into(&job.log, &job.kill_order, supervisor.recalled(&execution.case.peer))
                    .await;
            }
            let status = execution.interruption.as_ref().map_or(outcome.status, |(status, _)| *status);
            job.processes.take();
            supervisor.unpublish(&job);
            job.info.send_modify(|job| (job.status, job.exit_code) = (status, outcome.exit_code));
            supervisor.changed.send_replace(());
            supervisor.last_call.set(std::time::Instant::now());
            drop(busy);
        });
    }
}
