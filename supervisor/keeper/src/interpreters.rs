//! Python interpreters that stay in a jail: one that forks for each snippet, and one for each namespace.
//!
//! Like a jail's first process, an interpreter takes one snippet at a time and carries that request's tag while
//! it does. Code in the jail can have changed it, so its word counts only for the snippets that it was given.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::Pid;
use sandbox_profiles::channel::Channel;
use sandbox_profiles::{Error, Plan, Result, Spawn, Step, sys};

const DRIVER: &str = include_str!("snippets.py");
const VIRTUALENVS: [&str; 2] = [".venv/bin/python", "venv/bin/python"];

/// The virtualenv that is nearest to `cwd` in the workspace. It only ever runs in the jail.
pub fn of_project(cwd: &Path, workspace: &Path, plan: &Plan) -> Option<PathBuf> {
    let folders = cwd.ancestors().take_while(|folder| folder.starts_with(workspace));
    folders
        .flat_map(|folder| VIRTUALENVS.map(|python| folder.join(python)))
        .find(|path| plan.source_of(path).symlink_metadata().is_ok())
}

/// Makes `spawn` run `python`, or else the Python on the caller's own `PATH`.
pub fn choose(spawn: &mut Spawn, python: Option<PathBuf>, path: Option<&String>) -> Result<()> {
    let is_real = |program: &PathBuf| !program.with_file_name(execgate_protocol::SHIM_SETTINGS).exists();
    let on_path = || {
        ["python3", "python"]
            .iter()
            .find_map(|name| which::which_in_all(name, path, &spawn.cwd).ok()?.find(is_real))
    };
    let found = python.or_else(on_path).ok_or_else(|| Error("PATH has no python3 or python".into()))?;
    spawn.program = CString::new(found.into_os_string().into_vec()).step("name the interpreter")?;
    spawn.argv[0] = spawn.program.clone();
    Ok(())
}

/// Makes `spawn` run the driver in one of its roles: `once`, `fresh` or `named`.
pub fn with_driver(mut spawn: Spawn, role: &str) -> Spawn {
    spawn.argv.extend(["-c", DRIVER, role].into_iter().flat_map(CString::new));
    spawn
}

pub struct Interpreter {
    /// Its own, which it carries between snippets.
    pub tag: u64,
    pub jail: u64,
    pub namespace: Option<String>,
    /// The program, and the environment that it was started with.
    pub origin: (CString, Vec<CString>),
    pub last_used: Instant,
    /// Closed once it is retired, or has hung up.
    channel: Option<Channel>,
    /// Known once it is ready.
    pid: Option<Pid>,
    /// The request whose tag it carries.
    carried: Option<u64>,
    /// The snippets that it has been given and has not reported on.
    pub running: Vec<u64>,
    pub waiting: VecDeque<(Spawn, Vec<OwnedFd>)>,
}

impl Interpreter {
    /// Also returns the interpreter's end of the channel.
    pub fn new(tag: u64, jail: u64, namespace: Option<String>, spawn: &Spawn) -> io::Result<(Self, OwnedFd)> {
        let (channel, far) = Channel::pair()?;
        rustix::net::sockopt::set_socket_passcred(&channel, true)?;
        rustix::io::ioctl_fionbio(&channel, true)?;
        let (origin, (pid, carried, running, waiting)) =
            ((spawn.program.clone(), spawn.env.clone()), Default::default());
        let (channel, last_used) = (Some(channel), Instant::now());
        Ok((
            Self { tag, jail, namespace, origin, last_used, channel, pid, carried, running, waiting },
            far.into(),
        ))
    }

    pub fn channel(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    pub fn hang_up(&mut self) {
        self.channel = None;
    }

    pub fn is_ready(&self) -> bool {
        self.pid.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Its id is checked by its tag, as it may have died and another process have taken that id.
    fn carry(&mut self, request: Option<u64>) -> io::Result<()> {
        let expected = self.carried.unwrap_or(self.tag);
        let pid =
            self.pid.filter(|pid| sys::tag_of(pid.as_raw_nonzero().get()).is_ok_and(|tag| tag == expected));
        sys::set_tag(pid.ok_or(io::ErrorKind::NotFound)?, request.unwrap_or(self.tag))?;
        self.carried = request;
        Ok(())
    }

    /// Hands it the next snippet, if it can take one.
    pub fn advance(&mut self) -> io::Result<()> {
        let next = self.waiting.front().map(|(spawn, _)| spawn.tag);
        if next.is_none() || self.carried.is_some() || !self.is_ready() {
            return Ok(());
        }
        self.carry(next)?;
        let ((spawn, descriptors), channel) =
            self.waiting.front().zip(self.channel.as_ref()).ok_or(io::ErrorKind::NotFound)?;
        let order = format!("{} {} {}", spawn.tag, spawn.umask, spawn.cwd);
        channel.send_packet(order.as_bytes(), &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
        self.running.push(spawn.tag);
        self.waiting.pop_front();
        self.last_used = Instant::now();
        Ok(())
    }

    /// Reads one report, and returns the tag and status of a snippet that has ended, if one has.
    pub fn hear(&mut self) -> io::Result<Option<(u64, i32)>> {
        let (mut bytes, mut space) =
            ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let channel = self.channel.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let received = rustix::net::recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let sender = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmCredentials(sender) => Some(sender.pid),
            _ => None,
        });
        let report = String::from_utf8_lossy(&bytes[..received.bytes]);
        match report.split(' ').collect::<Vec<_>>()[..] {
            ["ready"] if self.pid.is_none() => self.pid = sender,
            ["forked"] if self.carried.is_some() && self.namespace.is_none() => self.carry(None)?,
            ["ended", tag, status] => {
                let known = tag.parse().ok().filter(|tag| self.running.contains(tag));
                let (tag, status) = known.zip(status.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
                if self.carried == Some(tag) {
                    self.carry(None)?;
                }
                self.running.retain(|running| *running != tag);
                return Ok(Some((tag, status)));
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(None)
    }
}
