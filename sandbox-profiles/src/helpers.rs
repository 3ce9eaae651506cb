//! What execgate's own processes give up.

use std::collections::BTreeMap;

use caps::{CapSet, Capability};
use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use nix::unistd::{self, Gid, Uid};
use rustix::process::{DumpableBehavior, Resource};
use syscalls::Sysno;

use crate::confine::{apply_seccomp, lower};
use crate::syscall_table::{Facts, Fate, SyscallTable, Test, errno};
use crate::{Result, Step, bpf, sys};

/// What the system's resolver reads, and the libraries that it loads.
const RESOLVER: [&str; 10] = [
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/nix/store",
    "/run/systemd/resolve",
    "/run/resolvconf",
    "/run/NetworkManager",
    "/proc/self",
    "/sys/devices/system/cpu",
];

/// Above the number of any system call, and below those of x32.
const LAST_CALL: u32 = 1023;

/// Leaves the screen worker its open channel and `memory` bytes, and no way to open anything else.
pub fn confine_worker(memory: u64) -> Result<()> {
    lower(Resource::As, memory, 0)?;
    lower(Resource::Core, 0, 0)?;
    apply_seccomp(&SyscallTable::for_worker(), Facts::default()).map(drop)
}

/// Leaves the proxy the network and the resolver's files. It can write no file, and read none of execgate's.
pub fn confine_proxy() -> Result<()> {
    let abi = ABI::from(sys::landlock_abi().step("use Landlock")? as i32);
    // The resolver may ask a local service.
    let handled = AccessFs::from_all(abi) & !AccessFs::ResolveUnix;
    let settings = std::fs::canonicalize("/etc/resolv.conf").ok();
    let paths = RESOLVER.into_iter().map(Into::into).chain(settings);
    let restrict = || {
        let ruleset = Ruleset::default().handle_access(handled)?.create()?;
        ruleset.add_rules(path_beneath_rules(paths, AccessFs::ReadFile | AccessFs::ReadDir))?.restrict_self()
    };
    restrict().step("confine the proxy")?;
    caps::clear(None, caps::CapSet::Effective)
        .and_then(|()| caps::clear(None, caps::CapSet::Permitted))
        .step("drop capabilities")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("become non-dumpable")
}

/// Leaves this process the capabilities in `kept`, and no way to any other. It becomes any `user` too.
fn keep_capabilities(kept: &[Capability], user: Option<(Uid, Gid)>) -> Result<()> {
    let step = "give up privileges";
    for capability in caps::runtime::thread_all_supported().into_iter().filter(|known| !kept.contains(known))
    {
        caps::drop(None, CapSet::Bounding, capability).step(step)?;
    }
    if let Some((uid, gid)) = user {
        unistd::setgroups(&[])
            .and_then(|()| unistd::setresgid(gid, gid, gid))
            .and_then(|()| unistd::setresuid(uid, uid, uid))
            .step(step)?;
    }
    let mut left = caps::read(None, CapSet::Permitted).step(step)?;
    left.retain(|capability| kept.contains(capability));
    [CapSet::Ambient, CapSet::Inheritable]
        .into_iter()
        .try_for_each(|set| caps::clear(None, set))
        .step(step)?;
    [CapSet::Effective, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| caps::set(None, set, &left))
        .step(step)?;
    rustix::thread::set_no_new_privs(true).step(step)
}

/// Leaves the system's launcher what it takes to start a keeper as its caller.
pub fn confine_launcher() -> Result<()> {
    let needed = [
        // The caller's ids and groups, and their maps. Mapping root also takes SETFCAP.
        Capability::CAP_SETUID,
        Capability::CAP_SETGID,
        Capability::CAP_SETFCAP,
        // A store that belongs to the caller.
        Capability::CAP_CHOWN,
        Capability::CAP_DAC_OVERRIDE,
        // A user namespace, where ordinary users may make none.
        Capability::CAP_SYS_ADMIN,
    ];
    keep_capabilities(&needed, None)
}

/// Turns root into the service's user. The process must have one thread.
pub fn become_service(uid: u32, gid: u32) -> Result<()> {
    keep_capabilities(&[], Some((uid.into(), gid.into())))
}

/// From now on the kernel gives no thread of this process, and no later child, any socket but a Unix one.
pub fn leave_the_network() -> Result<()> {
    let allowed = Fate::always(libc::SECCOMP_RET_ALLOW);
    let mut fates: BTreeMap<_, _> = (0..=LAST_CALL).map(|call| (call, allowed.clone())).collect();
    let is_not_unix = vec![(0, Test::NoneOf(vec![libc::AF_UNIX as u32]))];
    for call in [Sysno::socket, Sysno::socketpair] {
        fates.insert(
            call.id() as u32,
            Fate { cases: vec![(is_not_unix.clone(), errno(libc::EACCES))], ..allowed.clone() },
        );
    }
    // Each could come by a socket in another way.
    for call in [Sysno::io_uring_setup, Sysno::pidfd_getfd, Sysno::ptrace, Sysno::process_vm_writev] {
        fates.remove(&(call.id() as u32));
    }
    seccompiler::apply_filter_all_threads(&bpf::compile(&fates)).step("take the supervisor off the network")
}
