//! Starts each keeper as its caller, in new user, mount and PID namespaces.
//!
//! Under `--system` this is the process with the privilege. It hears only from the supervisor.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Gid, Uid, User};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions};
use sandbox_profiles::channel::Channel;
use sandbox_profiles::toolchains::TOOLCHAINS;
use sandbox_profiles::{Result, Step, SyscallTable, sys};

use crate::cgroups::{Cgroup, Hierarchies};
use crate::{Launch, Notice, keeper};

const NAMESPACE_CURE: &str = "execgate needs user namespaces. Check the sysctls user.max_user_namespaces, \
    kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns; a container must allow \
    nested namespaces";

/// Serves the supervisor until it is gone, then waits for the keepers, which see it go too.
pub fn serve(supervisor: &Channel) -> io::Result<()> {
    rustix::thread::set_name(c"execgate-launch")?;
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let signals = SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC)?;
    // Read once here, so that each keeper starts with them.
    let table = SyscallTable::for_jails();
    std::sync::LazyLock::force(&TOOLCHAINS);
    let mut hierarchies = Hierarchies::find();
    let mut keepers: HashMap<Pid, Cgroup> = HashMap::new();
    loop {
        let mut sources = [PollFd::new(supervisor, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None))?;
        if !sources[1].revents().is_empty() {
            signals.read_signal()?;
            while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::NOHANG) {
                keepers.remove(&pid);
            }
        }
        if !sources[0].revents().is_empty() {
            let Ok((launch, mut descriptors)) = supervisor.receive::<Launch>() else { break };
            let Some(channel) = descriptors.pop().map(Channel::from) else { continue };
            let cgroup = hierarchies.make(launch.limit_cpus);
            match start_keeper(&launch, &channel, &cgroup, &table) {
                Ok(pid) => drop(keepers.insert(pid, cgroup)),
                Err(error) => drop(channel.send(&Notice::Fatal(error), &[])),
            }
        }
    }
    while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::empty()) {
        keepers.remove(&pid);
    }
    Ok(())
}

fn start_keeper(launch: &Launch, channel: &Channel, cgroup: &Cgroup, table: &SyscallTable) -> Result<Pid> {
    let (uid, gid) = (Uid::from_raw(launch.uid), Gid::from_raw(launch.gid));
    let is_other_user = uid != unistd::geteuid();
    let gid = if is_other_user { gid } else { unistd::getegid() };
    // The working directory is how the keeper reaches its store, whose parents the caller may not enter.
    let store = &launch.store;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(store)
        .step(format_args!("make {}", store.display()))?;
    std::env::set_current_dir(store).step(format_args!("enter {}", store.display()))?;
    let own_groups = unistd::getgroups().step("read the launcher's groups")?;
    if is_other_user {
        unistd::chown(".", Some(uid), Some(gid)).step("give the caller its store")?;
        // Groups cannot be set once the keeper is in its namespace, so it inherits them.
        unistd::setgroups(&groups_of(uid, gid)).step("take the caller's groups")?;
    }

    let (mapped, mut announce) = io::pipe().step("make a pipe")?;
    let keep = [vec![channel.as_fd(), mapped.as_fd()], cgroup.descriptors()].concat();
    let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    let forked = sys::fork_into(namespaces, &keep, || {
        if rustix::io::read(&mapped, &mut [0]) != Ok(1) {
            return;
        }
        let became = unistd::setresgid(gid, gid, gid).and_then(|()| unistd::setresuid(uid, uid, uid));
        if let Err(error) =
            became.step("become the caller").and_then(|()| keeper::serve(launch, channel, cgroup, table))
        {
            let _ = channel.send(&Notice::Fatal(error), &[]);
        }
    });
    if is_other_user {
        unistd::setgroups(&own_groups).step("restore the launcher's groups")?;
    }
    let pid = forked.step("create a user namespace").map_err(|error| error.cure(NAMESPACE_CURE))?;
    for (file, line) in [
        ("setgroups", "deny".into()),
        ("gid_map", format!("{gid} {gid} 1")),
        ("uid_map", format!("{uid} {uid} 1")),
    ] {
        let written = fs::write(format!("/proc/{pid}/{file}"), line);
        written
            .step(format_args!("write the user namespace's {file}"))
            .map_err(|error| error.cure(NAMESPACE_CURE))?;
    }
    announce.write_all(&[1]).step("start the keeper")?;
    Ok(pid)
}

fn groups_of(uid: Uid, gid: Gid) -> Vec<Gid> {
    let name = User::from_uid(uid).ok().flatten().and_then(|user| std::ffi::CString::new(user.name).ok());
    name.and_then(|name| unistd::getgrouplist(&name, gid).ok()).unwrap_or_default()
}
