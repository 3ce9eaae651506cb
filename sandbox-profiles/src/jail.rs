//! Starts a jail, and gives the keeper its handles on it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::UnmountFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Signal, WaitOptions};
use rustix::pty::OpenptFlags;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::init::{self, Builtin, Report, Spawn};
use crate::mounts::{self, COVER, attach, clone_tree, open_path};
use crate::plan::{Mount, Plan};
use crate::syscall_table::{Facts, SyscallTable};
use crate::{Error, Result, Step, confine, sys};

const NAMESPACE_CURE: &str = "Check that no user.max_*_namespaces setting is 0, or used up";

/// A running jail. Dropping it ends every process in it, and waits until they are gone.
#[derive(Debug)]
pub struct Jail {
    pub plan: Plan,
    pub landlock_abi: u32,
    /// The mount points that were made for it, parents first.
    pub made: Vec<PathBuf>,
    pub listener: Option<sys::Listener>,
    /// The top of the jail's tree.
    pub root: OwnedFd,
    first: Reaped,
    channel: Channel,
    mount_namespace: OwnedFd,
    network_namespace: OwnedFd,
    terminals: OwnedFd,
    /// The top of each of the plan's guarded folders, as the jail sees it.
    guarded: Vec<OwnedFd>,
    /// A tag passes by inheritance, so the first process takes one command at a time. It has the front one.
    spawns: VecDeque<(Spawn, Vec<OwnedFd>)>,
}

/// A child that is ended, and waited for, when this is dropped.
#[derive(Debug)]
struct Reaped(sys::Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// Sent with the root, the mount and network namespaces, the terminals, the guarded folders and the listener, in that order.
#[derive(Serialize, Deserialize)]
struct Ready {
    landlock_abi: u32,
    made: Vec<OsString>,
}

impl Jail {
    /// Applies `plan` in a new process, which first joins each of `cgroups` by writing to it. The caller
    /// has one thread and every capability in its user namespace. It can do `meanwhile` while it waits.
    pub fn start(
        plan: Plan,
        table: &SyscallTable,
        cgroups: &[BorrowedFd],
        builtin: Builtin,
        meanwhile: impl FnOnce(),
    ) -> Result<Self> {
        let (channel, far) = Channel::pair().step("make a channel to the jail")?;
        let namespaces = if plan.is_reduced {
            CloneFlags::empty()
        } else {
            CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID
        };
        let first = sys::fork_into(namespaces, &[cgroups, &[far.as_fd()]].concat(), || {
            match confine_self(&plan, table, cgroups, &far) {
                Ok(()) => drop(init::serve(&far, builtin)),
                Err(error) => drop(far.send(&Err::<Ready, _>(error), &[])),
            }
        });
        let first = Reaped(
            first
                .step("create the jail's mount and PID namespaces")
                .map_err(|error| error.cure(NAMESPACE_CURE))?,
        );
        drop(far);
        meanwhile();
        let (ready, descriptors): (Result<Ready>, _) = channel.receive().step("start the jail")?;
        let Ready { landlock_abi, made } = ready?;
        let mut descriptors = descriptors.into_iter();
        let mut next =
            || descriptors.next().ok_or_else(|| Error("the keeper has too many open files".into()));
        Ok(Self {
            root: next()?,
            mount_namespace: next()?,
            network_namespace: next()?,
            terminals: next()?,
            guarded: plan.guarded.iter().map(|_| next()).collect::<Result<_>>()?,
            listener: (!plan.view || plan.is_reduced).then(next).transpose()?.map(sys::Listener),
            made: made.into_iter().map(PathBuf::from).collect(),
            spawns: VecDeque::new(),
            plan,
            landlock_abi,
            first,
            channel,
        })
    }

    /// The first process's id in the keeper's PID namespace.
    pub fn first_pid(&self) -> i32 {
        self.first.0.as_raw_nonzero().get()
    }

    pub fn spawn(&mut self, spawn: Spawn, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        self.spawns.push_back((spawn, descriptors));
        if self.spawns.len() == 1 { self.send_front() } else { Ok(()) }
    }

    fn send_front(&mut self) -> io::Result<()> {
        let Some((spawn, descriptors)) = self.spawns.front_mut() else { return Ok(()) };
        sys::set_tag(self.first.0, spawn.tag)?;
        let descriptors = std::mem::take(descriptors);
        self.channel.send(spawn, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    /// Reads the report that made the jail readable. An error means that the jail is lost.
    pub fn report(&mut self) -> io::Result<Report> {
        let (report, _) = self.channel.receive()?;
        if matches!(report, Report::Spawned | Report::Failed { .. }) {
            self.spawns.pop_front();
            self.send_front()?;
        }
        Ok(report)
    }

    /// A new terminal that exists only in this jail: its master side, then the command's.
    pub fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let master = rustix::fs::openat(&self.terminals, "ptmx", flags, Mode::empty())?;
        rustix::pty::unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let peer = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        Ok((master, peer))
    }

    /// New TCP sockets of the jail's network: one for IPv4, and one for IPv6 if the kernel has that. The keeper could
    /// not come back from that namespace, so a child makes them.
    pub fn sockets(&self) -> io::Result<Vec<OwnedFd>> {
        let (near, far) = Channel::pair()?;
        let child =
            sys::fork_into(CloneFlags::empty(), &[far.as_fd(), self.network_namespace.as_fd()], || {
                if nix::sched::setns(&self.network_namespace, CloneFlags::CLONE_NEWNET).is_ok() {
                    let make = |family| rustix::net::socket(family, SocketType::STREAM, None).ok();
                    let sockets: Vec<_> =
                        [AddressFamily::INET, AddressFamily::INET6].into_iter().map_while(make).collect();
                    let _ = far.send(&(), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>());
                }
            })?;
        let _child = Reaped(child);
        drop(far);
        near.receive().map(|((), sockets)| sockets)
    }

    /// The top of a guarded folder, as the jail sees it.
    pub fn guarded(&self, folder: &Path) -> Option<BorrowedFd<'_>> {
        self.plan
            .guarded
            .iter()
            .position(|guarded| guarded == folder)
            .map(|index| self.guarded[index].as_fd())
    }

    /// Mounts `with`, a path of the keeper's, read-only over `target`, a handle in the jail. With `None`,
    /// `target` covers itself, and so becomes read-only and immovable.
    pub fn cover(&self, target: &OwnedFd, with: Option<&Path>) -> io::Result<()> {
        let source = with.map(|path| clone_tree(open_path(CWD, path)?, COVER)).transpose()?;
        self.within(|| Ok(attach(&source.map_or_else(|| clone_tree(target, COVER), Ok)?, target)?))
    }

    /// Makes the folder `target`, a handle in the jail, a mount point, which cannot be moved or removed.
    pub fn pin(&self, target: &OwnedFd) -> io::Result<()> {
        self.within(|| Ok(attach(&clone_tree(target, 0)?, target)?))
    }

    /// Removes the cover from `name` in `folder`, a handle in the jail.
    pub fn uncover(&self, folder: &OwnedFd, name: &Path) -> io::Result<()> {
        self.within(|| {
            rustix::process::fchdir(folder)?;
            Ok(rustix::mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
        })
    }

    /// The kernel changes only the mounts of the caller's own namespace, so the keeper steps in and out.
    fn within(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let (namespace, cwd) = (File::open("/proc/self/ns/mnt")?, open_path(CWD, Path::new("."))?);
        nix::sched::setns(&self.mount_namespace, CloneFlags::CLONE_NEWNS)?;
        let result = change();
        nix::sched::setns(namespace, CloneFlags::CLONE_NEWNS)
            .expect("the keeper can return to its own mounts");
        rustix::process::fchdir(cwd).expect("the keeper can return to its own folder");
        result
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// Every layer, in order. Seccomp comes last because it forbids the steps before it.
fn confine_self(plan: &Plan, table: &SyscallTable, cgroups: &[BorrowedFd], keeper: &Channel) -> Result<()> {
    sys::reset_signals();
    for cgroup in cgroups {
        rustix::io::write(cgroup, b"0").step("join the session's cgroup")?;
    }
    sys::close_inherited(&[keeper.as_fd()]).step("close the keeper's descriptors")?;
    if plan.is_reduced {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .step("adopt the jail's orphans")?;
    } else {
        let namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
        nix::sched::unshare(namespaces)
            .step("create the jail's network, IPC and UTS namespaces")
            .map_err(|error| error.cure(NAMESPACE_CURE))?;
        sys::raise_loopback().step("bring up the jail's loopback")?;
    }
    let mount_namespace = File::open("/proc/self/ns/mnt").step("open the jail's mount namespace")?;
    let network_namespace = File::open("/proc/self/ns/net").step("open the jail's network namespace")?;
    let root = if plan.is_reduced { mounts::open_in_place(plan) } else { mounts::enter_new_root(plan) }?;
    // The standard streams lead to the supervisor's log.
    let null = File::options().read(true).write(true).open("/dev/null").step("open /dev/null")?;
    for replace in [rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout, rustix::stdio::dup2_stderr] {
        replace(&null).step("close the keeper's streams")?;
    }
    confine::apply_limits(&plan.limits, plan.cgroup_counts_processes)?;
    confine::drop_capabilities()?;
    let landlock_abi = confine::apply_landlock(&root, plan)?;
    let facts = Facts {
        uid: rustix::process::getuid().as_raw(),
        gid: rustix::process::getgid().as_raw(),
        writable: !plan.view,
        on_copy: !plan.copies.is_empty(),
        reduced: plan.is_reduced,
        open_socket_files: plan.view && landlock_abi < confine::LANDLOCK_COVERS_SOCKET_FILES,
    };
    let listener = confine::apply_seccomp(table, facts)?;

    let top_of = |wanted: &dyn Fn(&Path, &Mount) -> bool| {
        let found = root.mounts.iter().find(|(at, mount, _)| wanted(at, mount));
        found.map(|(_, _, top)| top.as_fd()).ok_or_else(|| Error("the jail's plan lacks a mount".into()))
    };
    let mut descriptors = vec![
        root.top.as_fd(),
        mount_namespace.as_fd(),
        network_namespace.as_fd(),
        top_of(&|_, mount| *mount == Mount::Terminals)?,
    ];
    for folder in &plan.guarded {
        descriptors.push(top_of(&|at, _| at == folder)?);
    }
    descriptors.extend(listener.as_ref().map(AsFd::as_fd));
    let made = root.made.iter().map(|path| path.clone().into_os_string()).collect();
    keeper.send(&Ok::<_, Error>(Ready { landlock_abi, made }), &descriptors).step("answer the keeper")
}
