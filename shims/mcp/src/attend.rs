//! Sees one request through, whether or not a tool call is waiting for it.

use std::sync::Arc;

use execgate_client::request::variables;
use execgate_protocol::frame::Kind;
use execgate_protocol::{Call, Event, Input, Job, Outcome, Request, Status, Streams};
use sandbox_profiles::environment;

use crate::link::{Frame, Pool};
use crate::runs::Run;

/// Longer than any card lasts.
const WAIT_MS: u64 = u32::MAX as u64;

pub async fn attend(pool: Arc<Pool>, run: Arc<Run>, request: Request) {
    let outcome = follow(&pool, &run, request).await;
    run.state.send_modify(|state| {
        state.id = outcome.id.clone().or(state.id.take());
        state.outcome = Some(outcome);
    });
}

async fn follow(pool: &Pool, run: &Run, request: Request) -> Outcome {
    let streams = Streams { wait_ms: WAIT_MS, ..Streams::default() };
    let is_job = request.background;
    let call = Call::Run { request: Box::new(request), streams };
    let opened = tokio::select! {
        biased;
        // Dropping the connection ends a request, but not a job.
        () = run.cancel.cancelled(), if !is_job => return Outcome::new(Status::Cancelled, None),
        opened = pool.open(&call) => opened,
    };
    let mut link = match opened {
        Ok(link) => link,
        Err(error) => return Outcome::new(Status::Failed, Some(error.0)),
    };
    let mut is_cancelled = false;
    loop {
        let frame = tokio::select! {
            biased;
            () = run.cancel.cancelled(), if !is_cancelled => {
                is_cancelled = true;
                link.send(&Input::Cancel).await;
                continue;
            }
            frame = link.receive() => frame,
        };
        match frame {
            Ok(Frame::Output(kind, bytes)) => collect(run, kind, bytes),
            Ok(Frame::Event(Event::NeedEnv(names))) => {
                link.send(&Input::Env(variables(|name| environment::allows(&names, name)))).await
            }
            Ok(Frame::Event(Event::Waiting(card))) => {
                run.state.send_modify(|state| (state.id, state.is_at_gate) = (Some(card.id), true))
            }
            Ok(Frame::Event(Event::Started { id, .. })) => {
                run.state.send_modify(|state| (state.id, state.is_at_gate) = (Some(id), false))
            }
            Ok(Frame::Event(Event::Done(mut outcome))) => {
                pool.keep(link);
                if is_cancelled
                    && outcome.status == Status::Running
                    && let Some(id) = outcome.id.clone()
                    && let Ok((job, _)) = pool.ask::<Job>(&Call::JobKill { id }).await
                {
                    outcome.status = job.status;
                }
                return *outcome;
            }
            Ok(Frame::Event(Event::Error(reason))) => {
                let state = run.state.borrow();
                let has_started = state.id.is_some() && !state.is_at_gate;
                return Outcome::new(
                    if has_started { Status::Unknown } else { Status::Failed },
                    Some(reason),
                );
            }
            Ok(Frame::Event(_)) => {}
            Err(error) => {
                let reason =
                    format!("the supervisor is gone ({error}). Check whether it ran before you repeat it");
                return Outcome::new(Status::Unknown, Some(reason));
            }
        }
    }
}

/// Output wakes nobody.
fn collect(run: &Run, kind: Kind, bytes: &[u8]) {
    run.state.send_if_modified(|state| {
        match kind {
            Kind::Figure => state.add_figure(bytes),
            Kind::Stderr => state.stderr.push(bytes),
            _ => state.stdout.push(bytes),
        }
        false
    });
}
