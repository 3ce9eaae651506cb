//! The `jobs` tool: the supervisor's jobs, and this server's unfinished calls.

use execgate_client::{Error, Result};
use execgate_protocol::{Call, Job, Status, escape, format_time};
use serde_json::{Value, json};

use crate::NAME;
use crate::answer::Answer;
use crate::arguments::{JobAction, Jobs, Pickup};
use crate::output::{Output, PAGE, SHOWN};
use crate::server::Server;

impl Server {
    pub async fn jobs(&self, Jobs { action, id, offset }: Jobs) -> Result<Answer> {
        let (kills, id) = match (action, id) {
            (None | Some(JobAction::List), None) => return self.list_jobs().await,
            (None | Some(JobAction::List), Some(_)) => {
                return Err(Error("with an `id`, give the action `logs` or `kill`".into()));
            }
            (_, None) => return Err(Error("give the job's `id`".into())),
            (Some(action), Some(id)) => (matches!(action, JobAction::Kill), id),
        };
        if let Some(run) = self.runs.find(&id).filter(|run| !run.is_finished()) {
            if kills {
                run.kill().await;
                return Ok(Answer::default().with("status", run.state.borrow().status()).with("id", id));
            }
            let state = run.state.borrow();
            return match offset {
                Some(_) => Answer::of_range(&state, &Pickup { id, stream: None, offset, length: None }),
                None => Ok(Answer::of(&state, run.room)),
            };
        }
        let job = self.own_jobs().await?.into_iter().find(|job| job.id == id).ok_or_else(|| {
            Error(format!(
                "there is no job {id}. `jobs` lists those there are, and `result` has a finished call"
            ))
        })?;
        let told = |job: Job| {
            Answer::default().with("status", job.status).with("exit_code", job.exit_code).with("id", job.id)
        };
        if kills {
            return Ok(told(self.pool.ask(&Call::JobKill { id }).await?.0));
        }
        let mut log = Output::default();
        log.push(&self.pool.ask::<()>(&Call::JobLogs { id }).await?.1);
        let is_complete = job.status != Status::Running;
        Ok(match offset {
            Some(offset) => told(job).paging("log", log.range(offset, PAGE, is_complete)?, &log),
            None => told(job).summing_up("log", &log, SHOWN, is_complete),
        })
    }

    async fn list_jobs(&self) -> Result<Answer> {
        let row = |job: Job| {
            let (command, started) = (escape::start_of(&job.command, 200), format_time(job.started_ms));
            json!({ "id": job.id, "status": job.status, "exit_code": job.exit_code, "command": command, "started": started })
        };
        let mut rows: Vec<Value> = self.own_jobs().await?.into_iter().map(row).collect();
        rows.extend(self.runs.unfinished().iter().filter_map(|run| {
            let state = run.state.borrow();
            Some(json!({ "id": state.id.as_ref()?, "status": state.status(), "command": run.command }))
        }));
        Ok(Answer::default().with("jobs", rows))
    }

    /// Those of this session. The supervisor narrows them to the client only where there is a token.
    async fn own_jobs(&self) -> Result<Vec<Job>> {
        let place = self.folder()?.place();
        let (mut jobs, _) = self.pool.ask::<Vec<Job>>(&Call::Jobs { all: true }).await?;
        jobs.retain(|job| {
            (&job.workspace, &job.session) == (&place.workspace, &place.session)
                && (self.pool.client.token.is_some() || job.client == NAME)
        });
        Ok(jobs)
    }
}
