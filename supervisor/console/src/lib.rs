//! `execgate console`: the terminal screen on which the operator answers cards.
//!
//! `app` holds the state and does no I/O. Threads turn keys, signals and the supervisor's messages into
//! [`Input`]s for it, and the loop here carries out what it asks for and has `view` draw it.

mod app;
mod keyboard;
mod link;
mod sheet;
mod terminal;
mod view;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::{Call, OperatorCall, escape, now_ms};
use nix::sys::signal::{SigSet, Signal};

use crate::app::{App, Input};
use crate::terminal::Screen;

/// The status with which every execgate command reports a failure of its own.
const FAILED: u8 = 125;

/// Runs the console until the operator quits or a signal ends it.
pub fn main(client: Result<Client>) -> ExitCode {
    ExitCode::from(client.and_then(run).unwrap_or_else(|error| {
        let lines: Vec<_> = error.0.lines().map(escape::line).collect();
        let _ = writeln!(io::stderr(), "execgate: {}", lines.join("\n    "));
        FAILED
    }))
}

fn run(client: Client) -> Result<u8> {
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        return Err(Error(
            "the console needs a terminal as stdin and stdout. Without one, use `execgate pending`, \
             `execgate approve` and `execgate deny`"
                .into(),
        ));
    }
    // Only this call may start a supervisor, which must not inherit the signals that are blocked next.
    client.ask::<serde::de::IgnoredAny>(&OperatorCall::Call(Call::Status))?;
    let (sender, inputs) = mpsc::channel();
    forward_signals(sender.clone())?;
    let mut screen = Screen::enter().map_err(cannot("set up the terminal"))?;
    keyboard::listen(sender.clone());
    link::watch(client.clone(), sender.clone());

    let mut app = App::default();
    loop {
        if let Some(id) = app.card_to_fetch() {
            link::fetch(client.clone(), id, sender.clone());
        }
        if let Some((review, detail)) = app.diff_to_fetch() {
            link::fetch_diff(client.clone(), review, detail, sender.clone());
        }
        let now = Instant::now();
        let seen = screen.draw(&mut app, now).map_err(cannot("draw the console"))?;
        app.drawn(seen, Instant::now());
        let first = match next_tick(&app, now) {
            Some(pause) => inputs.recv_timeout(pause).ok(),
            None => inputs.recv().ok(),
        };
        for input in first.into_iter().chain(inputs.try_iter()) {
            if let Some(order) = app.update(input) {
                link::carry_out(client.clone(), order, sender.clone());
            }
            if let Some(ending) = app.ending.take() {
                return ending;
            }
        }
    }
}

/// How long the screen stays true with no input: until the card takes an answer, or its countdown moves.
fn next_tick(app: &App, drawn: Instant) -> Option<Duration> {
    let countdown = app.visible_sheet().map(|sheet| match sheet.card.expires_ms.checked_sub(now_ms()) {
        Some(left) => Duration::from_millis(left % 1000 + 1),
        None => Duration::from_secs(1),
    });
    let opening = app.guard.opens().and_then(|opens| opens.checked_duration_since(drawn));
    opening.into_iter().chain(countdown).min()
}

/// Call this before any other thread starts, so that each inherits the mask.
fn forward_signals(sender: Sender<Input>) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT]);
    signals.thread_block().map_err(cannot("watch for signals"))?;
    thread::spawn(move || {
        let ending = signals.wait().map(|signal| 128 + signal as u8).map_err(cannot("watch for signals"));
        let _ = sender.send(Input::End(ending));
    });
    Ok(())
}
