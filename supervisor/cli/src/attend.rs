//! Attends a request: its card, its streams, and its outcome.

use std::os::fd::AsFd;

use execgate_client::{Client, Error, Exchange, Received, Result, cannot, request};
use execgate_protocol::{Card, Event, Filtering, Input, Kept, Outcome, Status, Streams};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use sandbox_profiles::environment;
use serde::Serialize;

use crate::arguments::Attending;
use crate::{output, prompt, terminal};

const STDIN_CHUNK: usize = 256 << 10;
const END_OF_TRANSMISSION: &[u8] = b"\x04\x04";

/// What `--json` prints.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub stdout: String,
    pub stderr: String,
    stdout_dropped: u64,
    stderr_dropped: u64,
}

pub fn streams(attending: Attending) -> Streams {
    let [input, out, err] = [stdin(), stdout(), stderr()].map(|stream| rustix::fs::fstat(stream).ok());
    let is_null = |stat: rustix::fs::Stat| {
        FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
            && stat.st_rdev == rustix::fs::makedev(1, 3)
    };
    let is_one_place =
        out.zip(err).is_some_and(|(out, err)| (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino));
    Streams {
        stdin: input.is_some_and(|input| !is_null(input)) && !terminal::is_in_background(),
        merge: is_one_place && !attending.json,
        wait_ms: attending.wait,
        output: Filtering::Raw,
    }
}

struct Attendant<'a> {
    client: &'a Client,
    streams: Streams,
    /// Output is collected, and nothing is said on the way but that a request waits.
    collects: bool,
    kept: [Kept; 2],
    /// The card that the terminal is being asked about.
    question: Option<Box<Card>>,
    may_send_stdin: bool,
    /// Present once the command has a terminal.
    signals: Option<SignalFd>,
    input: Vec<u8>,
}

/// Sees a request through. With `collects`, its output is in the report; otherwise it has been relayed.
pub fn attend(client: &Client, exchange: Result<Exchange>, streams: Streams, collects: bool) -> Report {
    let (kept, question, signals, input) = Default::default();
    let mut attendant =
        Attendant { client, streams, collects, kept, question, may_send_stdin: false, signals, input };
    let outcome = exchange.and_then(|exchange| attendant.follow(exchange));
    terminal::restore();
    let [stdout, stderr] =
        attendant.kept.each_ref().map(|kept| String::from_utf8_lossy(&kept.to_bytes()).into_owned());
    let [stdout_dropped, stderr_dropped] = attendant.kept.map(|kept| kept.dropped());
    let outcome = outcome.unwrap_or_else(|error| Outcome::new(Status::Failed, Some(error.0)));
    Report { outcome, stdout, stderr, stdout_dropped, stderr_dropped }
}

impl Attendant<'_> {
    fn follow(&mut self, mut exchange: Exchange) -> Result<Outcome> {
        let mut started = None;
        loop {
            if !exchange.has_buffered() {
                self.wait(&exchange)?;
            }
            let received = match (exchange.receive(), &started) {
                (Err(error), Some(id)) => {
                    return Ok(Outcome {
                        id: Some(String::clone(id)),
                        ..Outcome::new(Status::Unknown, Some(error.0))
                    });
                }
                (received, _) => received?,
            };
            let event = match received {
                Received::Event(event) => event,
                Received::Figure(_) => continue,
                Received::Stdout(bytes) => {
                    self.pass_on(0, bytes)?;
                    continue;
                }
                Received::Stderr(bytes) => {
                    self.pass_on(1, bytes)?;
                    continue;
                }
            };
            if self.question.take().is_some() {
                output::write(stderr(), b"\n")?;
            }
            match event {
                Event::NeedEnv(names) => {
                    exchange.send(&Input::Env(request::variables(|name| environment::allows(&names, name))))
                }
                Event::Waiting(card) => self.announce(card)?,
                Event::Started { id, terminal, kept_bytes } => {
                    started = Some(id);
                    self.kept = [Kept::new(kept_bytes), Kept::new(kept_bytes)];
                    self.may_send_stdin = self.streams.stdin;
                    if terminal {
                        self.signals = Some(terminal::pass_through()?);
                        exchange.send(&Input::Resize(terminal::window()));
                    }
                    if terminal && !self.streams.stdin {
                        exchange.send_stdin(END_OF_TRANSMISSION);
                    }
                }
                Event::MoreStdin => self.may_send_stdin = self.streams.stdin,
                Event::Done(outcome) => return Ok(*outcome),
                other => return Err(Error(format!("the supervisor sent {other:?}"))),
            }
        }
    }

    fn pass_on(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        if self.collects {
            self.kept[index].push(bytes);
            return Ok(());
        }
        output::write([stdout(), stderr()][index], bytes)
    }

    fn announce(&mut self, card: Box<Card>) -> Result<()> {
        if self.streams.wait_ms > 0 && prompt::is_possible() && self.client.is_operator() {
            prompt::show(&card)?;
            self.question = Some(card);
        } else {
            let id = &card.id;
            output::say(&format!(
                "request {id} waits for the operator: `execgate approve {id}` or `execgate deny {id}`"
            ));
        }
        Ok(())
    }

    /// Serves stdin and signals until the supervisor has something to say.
    fn wait(&mut self, exchange: &Exchange) -> Result<()> {
        loop {
            let input = (self.may_send_stdin || self.question.is_some()).then(stdin);
            let sources = [Some(exchange.as_fd()), input, self.signals.as_ref().map(AsFd::as_fd)];
            if sources[1..].iter().all(Option::is_none) {
                return Ok(());
            }
            // An absent source stands in as the first one again, with nothing to wait for.
            let mut polled = sources.map(|fd| {
                PollFd::from_borrowed_fd(
                    fd.unwrap_or(exchange.as_fd()),
                    fd.map_or(PollFlags::empty(), |_| PollFlags::IN),
                )
            });
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))
                .map_err(cannot("wait for the supervisor"))?;
            let [has_event, has_input, has_signal] =
                std::array::from_fn(|index| sources[index].is_some() && !polled[index].revents().is_empty());
            if has_signal {
                self.take_signal(exchange);
            }
            if has_input {
                self.take_input(exchange)?;
            }
            if has_event {
                return Ok(());
            }
        }
    }

    fn take_signal(&self, exchange: &Exchange) {
        let Some(Ok(Some(signal))) = self.signals.as_ref().map(SignalFd::read_signal) else { return };
        if signal.ssi_signo == Signal::SIGWINCH as u32 {
            return exchange.send(&Input::Resize(terminal::window()));
        }
        terminal::restore();
        std::process::exit(128 + signal.ssi_signo as i32);
    }

    fn take_input(&mut self, exchange: &Exchange) -> Result<()> {
        self.input.clear();
        self.input.reserve(STDIN_CHUNK);
        if let Err(Errno::AGAIN | Errno::INTR) =
            rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut self.input))
        {
            return Ok(());
        }
        if let Some(card) = self.question.take() {
            let is_open = prompt::take_answer(self.client, &card, &String::from_utf8_lossy(&self.input))?;
            self.question = is_open.then_some(card);
            return Ok(());
        }
        self.may_send_stdin = false;
        self.streams.stdin = !self.input.is_empty();
        match (self.streams.stdin, &self.signals) {
            (true, _) => exchange.send_stdin(&self.input),
            (false, Some(_)) => exchange.send_stdin(END_OF_TRANSMISSION),
            (false, None) => exchange.send(&Input::StdinEnd),
        }
        Ok(())
    }
}

/// Tells the caller how the request ended, and returns the status to exit with.
pub fn conclude(report: &Report, json: bool, client: &str) -> Result<u8> {
    let outcome = &report.outcome;
    if json {
        output::json(report)?;
        return Ok(outcome.process_status());
    }
    let id = outcome.id.as_deref().unwrap_or_default();
    match (outcome.status, &outcome.reason) {
        (Status::Running, _) => output::line(id)?,
        (Status::NeedsApproval, _) => {
            let option = if client == "cli" { String::new() } else { format!(" --client {client}") };
            output::say(&format!(
                "needs_approval: once it is approved, `execgate attach {id}{option}` runs it"
            ))
        }
        (Status::Exited | Status::Signaled, None) => {}
        (Status::Failed, Some(reason)) => output::say(reason),
        (status, Some(reason)) => output::say(&format!("{status}: {reason}")),
        (status, None) => output::say(&status.to_string()),
    }
    for hint in outcome.hints.iter().filter(|hint| Some(&hint.message) != outcome.reason.as_ref()) {
        let right = hint
            .right
            .as_ref()
            .map(|right| format!(" If it is needed, ask again with {right}"))
            .unwrap_or_default();
        output::say(&format!("hint ({}): {}{right}", hint.rule, hint.message));
    }
    Ok(outcome.process_status())
}
