//! The caller's terminal, while a command has a private one.

use std::sync::OnceLock;

use execgate_client::{Result, cannot};
use execgate_protocol::Window;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

static ORIGINAL: OnceLock<Termios> = OnceLock::new();

pub fn window() -> Window {
    let size = [stdout(), stdin(), stderr()]
        .into_iter()
        .filter_map(|stream| termios::tcgetwinsize(stream).ok())
        .find(|size| size.ws_col > 0);
    size.map_or(Window { rows: 24, columns: 80 }, |size| Window { rows: size.ws_row, columns: size.ws_col })
}

/// Passes every key on as it is, Ctrl-C too. Returns the signals that now need handling: a resize, and
/// those that must not end this process before the terminal is restored.
pub fn pass_through() -> Result<SignalFd> {
    let signals = SigSet::from_iter([Signal::SIGWINCH, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT]);
    let signals = signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC));
    if let Ok(mut mode) = termios::tcgetattr(stdin()) {
        ORIGINAL.get_or_init(|| mode.clone());
        mode.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &mode).map_err(cannot("set up the terminal"))?;
    }
    signals.map_err(cannot("watch for a resize"))
}

pub fn restore() {
    if let Some(mode) = ORIGINAL.get() {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, mode);
    }
}

/// Whether stdin is a terminal on which this process is in the background, where reading would stop it.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}
