//! The layers that a process puts on itself and can never take off.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use crate::mounts::{Root, is_folder, open_path};
use crate::plan::{Access, Mount, Plan};
use crate::profile::Limits;
use crate::syscall_table::{Facts, SyscallTable};
use crate::{Error, Result, Step, bpf, sys};

/// ABI 2 brought the right to rename across folders, without which ordinary builds fail.
const OLDEST_LANDLOCK: u32 = 2;
/// From this ABI on, Landlock refuses connections to socket files that were made outside the jail.
pub const LANDLOCK_COVERS_SOCKET_FILES: u32 = 9;

/// Landlock climbs from each file that is opened to the nearest rule. Repeating the workspace's rule on this
/// many of its folders gives nothing new, and makes that climb one step.
const SHORTCUTS: usize = 16_384;
const SHORTCUT_DEPTH: usize = 32;

const LANDLOCK_CURE: &str = "execgate needs Linux 6.1 or later with `landlock` in /sys/kernel/security/lsm \
    (the lsm= boot parameter sets that list)";
const SECCOMP_CURE: &str = "execgate needs a kernel with CONFIG_SECCOMP_FILTER, and cannot run beneath another \
    sandbox that forbids filters or listens to one";

/// Lowers a limit, both soft and hard. `grace` is how far the hard one stays above the soft one.
pub(crate) fn lower(resource: Resource, to: u64, grace: u64) -> Result<()> {
    let hard = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit = Rlimit { current: Some(to.min(hard)), maximum: Some(to.saturating_add(grace).min(hard)) };
    rustix::process::setrlimit(resource, limit).step(format_args!("set the {resource:?} limit"))
}

pub(crate) fn apply_limits(limits: &Limits, cgroup_counts_processes: bool) -> Result<()> {
    // Counted for each user namespace, which is to say each session. The kernel exempts root, and tests
    // this before a cgroup's limit, which would then never record that it was hit.
    limits
        .processes
        .filter(|_| !cgroup_counts_processes)
        .map_or(Ok(()), |most| lower(Resource::Nproc, most.get(), 0))?;
    limits.cpu_seconds.map_or(Ok(()), |most| lower(Resource::Cpu, most.get(), 2))
}

pub fn drop_capabilities() -> Result<()> {
    use caps::CapSet::{Ambient, Bounding, Effective, Inheritable, Permitted};
    // Outside a user namespace, an ordinary user cannot change the bounding set. No new privileges covers it.
    let may_bound =
        caps::has_cap(None, Effective, caps::Capability::CAP_SETPCAP).step("read capabilities")?;
    for set in may_bound.then_some(Bounding).into_iter().chain([Ambient, Inheritable, Effective, Permitted]) {
        caps::clear(None, set).step("drop capabilities")?;
    }
    rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
    // Otherwise a command could trace this process, or take its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("become non-dumpable")
}

/// Repeats the outer bounds of the mounts in Landlock, and returns the kernel's ABI.
pub(crate) fn apply_landlock(root: &Root, plan: &Plan) -> Result<u32> {
    // A rule on a folder of a copy would keep the overlay from forgetting it.
    let (view, workspace) =
        (plan.view, plan.guarded.first().filter(|_| plan.copies.is_empty()).map(|workspace| &**workspace));
    let abi = sys::landlock_abi().step("use Landlock").map_err(|error| error.cure(LANDLOCK_CURE))?;
    if abi < OLDEST_LANDLOCK {
        return Err(Error(format!("Landlock ABI {abi} is too old")).cure(LANDLOCK_CURE));
    }
    // Naming the kernel's own ABI leaves the crate nothing to drop silently.
    let known = ABI::from(abi as i32);
    let all = AccessFs::from_all(known);
    // At each open Landlock climbs until it has found the right to truncate, or the root. Giving it to a view
    // halves the cost of a search; there it is seccomp that backs up the read-only mounts.
    let read = AccessFs::from_read(known) | if view { all & AccessFs::Truncate } else { BitFlags::EMPTY };
    // The right to reach socket files is never given: a jail needs none for the sockets it made itself.
    let write = all & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    let device = read | (all & (AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev));

    let restrict = || -> std::result::Result<RulesetStatus, Box<dyn std::error::Error>> {
        let mut ruleset = Ruleset::default().handle_access(all)?;
        if !Scope::from_all(known).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(known))?;
        }
        let mut ruleset = ruleset.create()?;
        if !plan.is_reduced {
            ruleset = ruleset.add_rule(PathBeneath::new(root.top.as_fd(), AccessFs::ReadDir))?;
        }
        for (at, mount, top) in &root.mounts {
            let mut rights: BitFlags<AccessFs> = match mount {
                Mount::Host(Access::Write) | Mount::Own(_, Access::Write) | Mount::Scratch => write,
                Mount::Terminals if plan.is_reduced => continue,
                Mount::Device | Mount::Terminals => device,
                Mount::Proc if !view && !plan.is_reduced => device,
                Mount::Host(Access::Read) | Mount::Own(_, Access::Read) | Mount::Proc | Mount::Link(_) => {
                    read
                }
            };
            if !is_folder(top)? {
                rights &= AccessFs::from_file(known);
            }
            ruleset = ruleset.add_rule(PathBeneath::new(top.as_fd(), rights))?;
            if workspace == Some(at) {
                each_folder(top, &mut { SHORTCUTS }, 0, &mut |folder| {
                    _ = (&mut ruleset).add_rule(PathBeneath::new(folder, rights))
                });
            }
        }
        Ok(ruleset.restrict_self()?.ruleset)
    };
    match restrict().step("apply Landlock").map_err(|error| error.cure(LANDLOCK_CURE))? {
        RulesetStatus::FullyEnforced => Ok(abi),
        _ => Err(Error("the kernel did not enforce the whole Landlock ruleset".into()).cure(LANDLOCK_CURE)),
    }
}

/// Visits the folders beneath `folder`, through no link, until `budget` is spent.
fn each_folder(folder: &OwnedFd, budget: &mut usize, depth: usize, visit: &mut dyn FnMut(BorrowedFd)) {
    // On most file systems a folder with two links has no folder in it, and need not be listed.
    if depth == SHORTCUT_DEPTH || rustix::fs::fstat(folder).is_ok_and(|stat| stat.st_nlink == 2) {
        return;
    }
    let listing = rustix::fs::openat(folder, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .and_then(Dir::new);
    for entry in listing.into_iter().flatten().map_while(|entry| entry.ok()) {
        let name = entry.file_name().to_bytes();
        if *budget > 0
            && entry.file_type() == FileType::Directory
            && !name.starts_with(b".")
            && let Ok(child) = open_path(folder, Path::new(OsStr::from_bytes(name)))
        {
            *budget -= 1;
            visit(child.as_fd());
            each_folder(&child, budget, depth + 1, visit);
        }
    }
}

/// Applies the allow-list. Any listener is for the keeper.
pub(crate) fn apply_seccomp(table: &SyscallTable, facts: Facts) -> Result<Option<sys::Listener>> {
    let program = bpf::compile(&table.fates(facts));
    let applied = if facts.has_listener() {
        sys::Listener::install(&program).map(Some).step("apply the seccomp filter")
    } else {
        seccompiler::apply_filter(&program).map(|()| None).step("apply the seccomp filter")
    };
    applied.map_err(|error| error.cure(SECCOMP_CURE))
}
