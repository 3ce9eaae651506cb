//! A jail's first process, once it is confined: it spawns what the keeper sends, and reaps.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::sys::{Exec, fork_into};

/// A command to start. The descriptors sent with it become its 0, 1, 2 and so on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spawn {
    /// Marks the command and all its descendants.
    pub tag: u64,
    /// A path, or a name to look up on the `PATH` in `env`.
    pub program: CString,
    pub argv: Vec<CString>,
    /// `NAME=value` pairs.
    pub env: Vec<CString>,
    pub cwd: String,
    pub umask: u32,
    pub terminal: bool,
    /// If present, no program is run: a copy of the first process gives these bytes to the jail's `Builtin`.
    pub builtin: Option<Vec<u8>>,
}

/// Work that a jail can do with no program. It returns an exit status.
pub type Builtin = fn(order: &[u8], argv: &[CString]) -> i32;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The first process is ready for another command.
    Spawned,
    /// The answer in place of `Spawned` when there is no process to wait for.
    Failed { tag: u64, why: String },
    /// `status` is as `waitpid` gives it.
    Exited { tag: u64, status: i32 },
}

pub(crate) fn serve(keeper: &Channel, builtin: Builtin) -> io::Result<()> {
    rustix::thread::set_name(c"execgate-jail")?;
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let signals = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC)?;
    let mut tags = HashMap::new();
    loop {
        let mut sources = [PollFd::new(keeper, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None))?;
        if !sources[0].revents().is_empty() {
            let (spawn, descriptors): (Spawn, _) = keeper.receive()?;
            let report = match start(&spawn, descriptors, builtin) {
                Ok(pid) => {
                    tags.insert(pid, spawn.tag);
                    Report::Spawned
                }
                Err(error) => Report::Failed { tag: spawn.tag, why: error.to_string() },
            };
            keeper.send(&report, &[])?;
        }
        if !sources[1].revents().is_empty() {
            signals.read_signal()?;
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                if let Some(tag) = tags.remove(&pid.as_raw_nonzero().get()) {
                    keeper.send(&Report::Exited { tag, status: status.as_raw() }, &[])?;
                }
            }
        }
    }
}

fn start(spawn: &Spawn, mut descriptors: Vec<OwnedFd>, builtin: Builtin) -> io::Result<i32> {
    let count = descriptors.len() as i32;
    for descriptor in descriptors.iter_mut().filter(|descriptor| descriptor.as_raw_fd() < count) {
        *descriptor = rustix::io::fcntl_dupfd_cloexec(&descriptor, count)?;
    }
    std::env::set_current_dir(&spawn.cwd)
        .map_err(|error| io::Error::other(format!("cannot enter {}: {error}", spawn.cwd)))?;
    rustix::process::umask(Mode::from(spawn.umask));
    if let (Some(order), [_, stdout, stderr]) = (&spawn.builtin, &descriptors[..]) {
        let child = fork_into(CloneFlags::empty(), &[stdout.as_fd(), stderr.as_fd()], || {
            let is_ready = rustix::stdio::dup2_stdout(stdout).and(rustix::stdio::dup2_stderr(stderr)).is_ok();
            std::process::exit(if is_ready { builtin(order, &spawn.argv) } else { 126 })
        });
        return Ok(child?.as_raw_nonzero().get());
    }
    let exec = Exec {
        candidates: &candidates(spawn),
        argv: &spawn.argv,
        env: &spawn.env,
        descriptors: &descriptors.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(),
        terminal: spawn.terminal,
    };
    let (pid, failure) = exec.start()?;
    if let (Some(error), Some(stderr)) = (failure, descriptors.get(2)) {
        let complaint = format!("execgate: {:.1000}: {error}\n", spawn.program.to_string_lossy());
        let _ = rustix::io::write(stderr, complaint.as_bytes());
    }
    Ok(pid)
}

fn candidates(spawn: &Spawn) -> Vec<CString> {
    let program = spawn.program.as_bytes();
    if program.contains(&b'/') {
        return vec![spawn.program.clone()];
    }
    let path = spawn.env.iter().find_map(|pair| pair.as_bytes().strip_prefix(b"PATH=")).unwrap_or_default();
    let folders =
        path.split(|&byte| byte == b':').map(|folder| if folder.is_empty() { b"." } else { folder });
    folders.filter_map(|folder| CString::new([folder, b"/", program].concat()).ok()).collect()
}
