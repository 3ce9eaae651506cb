//! Starts each keeper as its caller, in new user, mount and PID namespaces.
//!
//! Under `--system` this is the process with the privilege. It hears only from the supervisor, and only numbers
//! and a folder of the supervisor's choosing.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Gid, Uid};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions};
use sandbox_profiles::channel::Channel;
use sandbox_profiles::toolchains::TOOLCHAINS;
use sandbox_profiles::{Error, Result, Step, SyscallTable, sys};

use crate::cgroups::{Cgroup, Hierarchies};
use crate::{Launch, Notice, cures, keeper};

/// Serves the supervisor until it is gone, then waits for the keepers, which see it go too.
pub fn serve(supervisor: &Channel, system: bool) -> io::Result<()> {
    if system {
        sandbox_profiles::helpers::confine_launcher().map_err(io::Error::other)?;
    }
    rustix::thread::set_name(c"execgate-launch")?;
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let signals = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC)?;
    // Read once here, so that each keeper starts with them.
    let table = SyscallTable::for_jails();
    std::sync::LazyLock::force(&TOOLCHAINS);
    let mut hierarchies = Hierarchies::find();
    let mut keepers: HashMap<Pid, Cgroup> = HashMap::new();
    let stops = if system { WaitOptions::UNTRACED } else { WaitOptions::empty() };
    loop {
        let mut sources = [PollFd::new(supervisor, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None))?;
        if !sources[1].revents().is_empty() {
            signals.read_signal()?;
            reap(&mut keepers, stops | WaitOptions::NOHANG);
        }
        if !sources[0].revents().is_empty() {
            let Ok((launch, mut descriptors)) = supervisor.receive::<Launch>() else { break };
            let Some(channel) = descriptors.pop().map(Channel::from) else { continue };
            let cgroup = hierarchies.make(&launch);
            match start_keeper(&launch, &channel, &cgroup, &table, system) {
                Ok(pid) => drop(keepers.insert(pid, cgroup)),
                Err(error) => drop(channel.send(&Notice::Fatal(error), &[])),
            }
        }
    }
    reap(&mut keepers, stops);
    Ok(())
}

/// A keeper that its caller has stopped would enforce nothing, and hold up a shutdown. The launcher may kill it as
/// the owner of its user namespace.
fn reap(keepers: &mut HashMap<Pid, Cgroup>, options: WaitOptions) {
    while let Ok(Some((pid, status))) = rustix::process::wait(options) {
        if status.stopped() {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        } else {
            keepers.remove(&pid);
        }
    }
}

/// The working directory is how the keeper reaches its store, whose parents the caller may not enter. Only a
/// folder that is made here is given away.
fn enter_store(store: &Path, owner: Option<(Uid, Gid)>) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.mode(0o700).recursive(true).create(store.parent().unwrap_or(store))?;
    let is_new = match builder.recursive(false).create(store) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        made => made.map(|()| true)?,
    };
    let Some((uid, gid)) = owner else { return std::env::set_current_dir(store) };
    let folder =
        rustix::fs::open(store, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if is_new {
        unistd::fchown(&folder, Some(uid), Some(gid))?;
    }
    Ok(rustix::process::fchdir(folder)?)
}

fn start_keeper(
    launch: &Launch,
    channel: &Channel,
    cgroup: &Cgroup,
    table: &SyscallTable,
    system: bool,
) -> Result<Pid> {
    let (caller, store) = (&launch.caller, Path::new(&launch.store));
    let (uid, gid) =
        if system { (caller.uid.into(), caller.gid.into()) } else { (unistd::geteuid(), unistd::getegid()) };
    enter_store(store, system.then_some((uid, gid))).step(format_args!("use {}", store.display()))?;
    if system {
        // Groups cannot be set once the keeper is in its namespace, so it inherits them.
        unistd::setgroups(&caller.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
            .step("take the caller's groups")?;
    }

    let (mapped, mut announce) = io::pipe().step("make a pipe")?;
    let keep = [vec![channel.as_fd(), mapped.as_fd()], cgroup.descriptors()].concat();
    let is_reduced = launch.is_reduced && !system;
    let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    let forked = sys::fork_into(if is_reduced { CloneFlags::empty() } else { namespaces }, &keep, || {
        if rustix::io::read(&mapped, &mut [0]) != Ok(1) {
            return;
        }
        let became = unistd::setresgid(gid, gid, gid).and_then(|()| unistd::setresuid(uid, uid, uid));
        if let Err(error) =
            became.step("become the caller").and_then(|()| keeper::serve(channel, cgroup, table, is_reduced))
        {
            let _ = channel.send(&Notice::Fatal(error), &[]);
        }
    });
    let cured = |error: Error| error.cure(&cures::for_namespaces());
    let pid = forked.step("create user namespaces").map_err(cured)?;
    let maps = [
        ("setgroups", "deny".into()),
        ("gid_map", format!("{gid} {gid} 1")),
        ("uid_map", format!("{uid} {uid} 1")),
    ];
    for (file, line) in maps.into_iter().filter(|_| !is_reduced) {
        fs::write(format!("/proc/{pid}/{file}"), line)
            .step(format_args!("write the user namespace's {file}"))
            .map_err(cured)?;
    }
    announce.write_all(&[1]).step("start the keeper")?;
    Ok(pid)
}
