//! A command that has been started: its pipes, and what its keeper says of it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use execgate_keeper::{Answer, Ended, Notice, Order, Question, hints};
use execgate_protocol::{Command, Hint, Outcome, REDUCED, Status, Streams};
use rustix::fs::Mode;
use sandbox_profiles::channel::memory_file;
use sandbox_profiles::{Result, Step};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::time::Instant;

use crate::admission::Case;
use crate::afterword::Afterword;
use crate::network::{self, Tenant};
use crate::output::Output;
use crate::record::Ticket;
use crate::relay::Pace;
use crate::sessions::{Lease, Notices};
use crate::{Supervisor, spawn};

pub struct Execution {
    pub case: Rc<Case>,
    pub ticket: Ticket,
    pub session: Lease,
    pub tag: u64,
    pub notices: Notices,
    pub stdin: Option<Sender>,
    /// Its stdout, and its stderr unless that goes the same way. Each is dropped at its end.
    pub outputs: [Option<Receiver>; 2],
    /// Which of `outputs` has its complaints, and the end of those.
    pub complaints: (usize, Vec<u8>),
    pub afterword: Option<Afterword>,
    pub output: Output,
    /// When to pass on what the filters hold back, if no more comes.
    pub release_at: Option<Instant>,
    /// Present if its jail has a door.
    tenant: Option<Rc<Tenant>>,
    is_gapped: bool,
    pub pace: Pace,
    pub kept_bytes: u64,
    pub deadline: Option<Instant>,
    /// Why the supervisor is ending it, if it is.
    pub interruption: Option<(Status, String)>,
    /// The keeper has yet to say that all of it is gone.
    pub has_processes: bool,
    started: Instant,
    /// What is known of the outcome from the start.
    pub running: Outcome,
}

/// Hands a pipe's end, or a terminal's, to tokio.
fn watch<T>(descriptor: Option<OwnedFd>, register: fn(OwnedFd) -> io::Result<T>) -> io::Result<Option<T>> {
    descriptor.iter().try_for_each(|descriptor| rustix::io::ioctl_fionbio(descriptor, true))?;
    descriptor.map(register).transpose()
}

/// The reading and the writing end.
fn pipe(case: &Case) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    // Opening /dev/stdout checks the pipe's own mode.
    if case.peer.uid != rustix::process::geteuid().as_raw() {
        rustix::fs::fchmod(&reader, Mode::from(0o666))?;
    }
    Ok((reader, writer))
}

impl Execution {
    pub async fn start(
        supervisor: &Rc<Supervisor>,
        case: Rc<Case>,
        ticket: Ticket,
        session: Lease,
        decided_by: &str,
        streams: Streams,
    ) -> Result<Self> {
        let mut secrets = supervisor.secrets.values(&case.request.rights.secrets)?;
        let output = Output::new(supervisor, &case, &ticket.id, streams.output, &secrets)?;
        let (tag, mut notices) = session.listen();
        let way_out = supervisor.way_out(&case, &ticket.id, &mut secrets).await?;
        let tenant = way_out.as_ref().map(|way| session.doors.expect(tag, &way.tenant));
        let spawn::Description { run, code, afterword } = spawn::describe(&case, tag, &secrets, way_out)?;
        let (is_background, mut ours, mut theirs) = (case.request.background, [None, None, None], Vec::new());
        let mut connect = || -> io::Result<()> {
            if run.window.is_none() {
                let ((stdin, feed), (drain, stdout)) = (pipe(&case)?, pipe(&case)?);
                let apart = (!streams.merge && !is_background).then(|| pipe(&case)).transpose()?;
                let (errors, stderr) = apart.map_or_else(
                    || Ok::<_, io::Error>((None, stdout.try_clone()?)),
                    |(near, far)| Ok((Some(near), far)),
                )?;
                ours = [(streams.stdin && !is_background).then_some(feed), Some(drain), errors];
                theirs = vec![stdin, stdout, stderr];
            }
            theirs.extend(code.map(memory_file).transpose()?.map(OwnedFd::from));
            theirs.extend(
                afterword.as_ref().map(|word| word.file().try_clone()).transpose()?.map(OwnedFd::from),
            );
            Ok(())
        };
        connect().step("make the command's pipes")?;
        session
            .order(&Order::Run(Box::new(run)), &theirs.iter().map(AsFd::as_fd).collect::<Vec<_>>())
            .await?;
        drop(theirs);

        let (mut enforced, kept_bytes, terminal) = match notices.recv().await {
            Some((Notice::Started { enforced, kept_bytes, .. }, mut descriptors)) => {
                (enforced, kept_bytes, descriptors.pop())
            }
            Some((Notice::Failed(_, error), _)) => return Err(error),
            _ => return Err(session.loss()),
        };
        let is_gapped = supervisor.network.is_gapped();
        enforced.extend(is_gapped.then(|| "air-gap".into()));
        enforced.extend(tenant.as_ref().map(|_| "egress-proxy".into()));
        let watch_all = || {
            let [stdin, stdout, stderr] = match terminal {
                Some(master) => [Some(master.try_clone()?), Some(master), None],
                None => ours,
            };
            let output = |end| watch(end, Receiver::from_owned_fd_unchecked);
            Ok::<_, io::Error>((
                watch(stdin, Sender::from_owned_fd_unchecked)?,
                [output(stdout)?, output(stderr)?],
            ))
        };
        let watched = watch_all().step("watch the command's pipes");
        if watched.is_err() {
            session.order(&Order::Kill(tag), &[]).await?;
        }
        let ((stdin, outputs), started) = (watched?, Instant::now());
        Ok(Self {
            running: Outcome {
                enforced,
                ..case.outcome(&ticket.id, Status::Running, Some(decided_by), None)
            },
            deadline: case
                .request
                .timeout_ms
                .and_then(|timeout| started.checked_add(Duration::from_millis(timeout))),
            complaints: (usize::from(outputs[1].is_some()), Vec::new()),
            afterword,
            output,
            tenant,
            is_gapped,
            release_at: None,
            pace: Pace::default(),
            interruption: None,
            has_processes: true,
            case,
            ticket,
            session,
            tag,
            notices,
            stdin,
            outputs,
            kept_bytes,
            started,
        })
    }

    /// Ends the command and all that it started.
    pub async fn interrupt(&mut self, status: Status, reason: String) {
        if self.interruption.is_none() {
            self.interruption = Some((status, reason));
            self.session
                .order(&Order::Kill(self.tag), &[])
                .await
                .unwrap_or_else(|error| tracing::error!("{error}"));
        }
    }

    /// The outcome that the keeper's last word makes.
    pub async fn outcome(&mut self, notice: Option<Notice>) -> Outcome {
        let mut outcome =
            Outcome { duration_ms: self.started.elapsed().as_millis() as u64, ..self.running.clone() };
        self.has_processes = matches!(notice, Some(Notice::Ended(_, Ended { left_job: true, .. })));
        let Ended { status, limit, hints, .. } = match notice {
            Some(Notice::Ended(_, ended)) => ended,
            Some(Notice::Failed(_, error)) => {
                (outcome.status, outcome.reason) = (Status::Failed, Some(error.0));
                self.output.redact(&mut outcome);
                return outcome;
            }
            _ => return Outcome { status: Status::Failed, reason: Some(self.session.loss().0), ..outcome },
        };
        let exit = ExitStatus::from_raw(status);
        outcome.exit_code = exit.code().or(exit.signal().map(|signal| 128 + signal));
        let refusals = self.tenant.as_ref().map(|tenant| tenant.take_hints()).unwrap_or_default();
        outcome.hints = [hints, self.output.hints(), refusals].concat();
        if outcome.enforced.iter().any(|layer| layer == REDUCED) {
            outcome.hints.push(Hint::new(
                REDUCED,
                "This ran with no namespaces, and with no file of the workspace hidden or protected.",
            ));
        }
        (outcome.status, outcome.reason) = match (self.interruption.clone(), limit) {
            (Some((status, reason)), _) => {
                outcome.exit_code = if status == Status::TimedOut {
                    Some(124)
                } else {
                    outcome.exit_code.filter(|code| *code != 0)
                };
                (status, Some(reason))
            }
            (None, Some(limit)) => {
                // A part of it was killed, even if what was left reported success.
                outcome.exit_code = outcome.exit_code.filter(|code| *code != 0).or(Some(137));
                outcome.hints.insert(0, limit);
                (Status::Limit, Some(outcome.hints[0].message.clone()))
            }
            (None, None) => {
                outcome.hints.extend(self.explain(!exit.success()).await);
                (if exit.signal().is_some() { Status::Signaled } else { Status::Exited }, None)
            }
        };
        self.output.redact(&mut outcome);
        outcome
    }

    async fn explain(&self, failed: bool) -> Vec<Hint> {
        // A file read has no other way to show that it got a stand-in.
        let failed = failed || matches!(self.case.request.command, Command::File(_));
        let output = String::from_utf8_lossy(&self.complaints.1).into_owned();
        if output.is_empty() && !failed {
            return Vec::new();
        }
        let command = execgate_protocol::escape::start_of(&self.case.request.command.shown(), 8 << 10);
        if !hints::is_worth_asking(&output, &command, failed) {
            return Vec::new();
        }
        let question = Question::Explain {
            output,
            command,
            failed,
            setup: self.case.setup(),
            cwd: self.case.request.cwd.clone(),
        };
        match self.session.ask(question).await {
            Ok(Answer::Hints(hints)) if self.is_gapped => {
                hints.into_iter().map(network::under_the_gap).collect()
            }
            Ok(Answer::Hints(hints)) => hints,
            _ => Vec::new(),
        }
    }
}
