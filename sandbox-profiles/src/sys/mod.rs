//! The system calls that no library wraps safely. Every `unsafe` block of execgate is beneath here.

mod exec;
mod fork;
mod listener;

use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub(crate) use exec::Exec;
pub use fork::{Child, close_inherited, fork_into};
pub use listener::{Answer, Listener, Notice};

fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Sets `attributes` on a mount and all beneath it, and stops mounts from propagating to them.
pub(crate) fn restrict_mount(mount: impl AsFd, attributes: u64, recursive: bool) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel reads an empty C string and `size` bytes of `change`, which outlive the call.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &change, size) })?;
    Ok(())
}

/// Brings up the loopback interface of this process's network namespace.
pub(crate) fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, of which it uses the name and the flags.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

/// The kernel's Landlock ABI version.
pub fn landlock_abi() -> io::Result<u32> {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel takes no ruleset and touches no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    Ok(check(version)? as u32)
}

/// The supplementary groups that the process at the other end of `socket` had when it connected.
pub fn peer_groups(socket: impl AsFd) -> io::Result<Vec<u32>> {
    const MOST_GROUPS: usize = 1 << 16;
    let mut groups = vec![0u32; MOST_GROUPS];
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&groups[..]) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `groups`, and then how many it wrote to `size`.
    check(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, groups.as_mut_ptr().cast(), &mut size)
    })?;
    Ok(groups[..size as usize / size_of::<u32>()].to_vec())
}

/// The tag of a process: its `RLIMIT_LOCKS`, which children inherit, the kernel ignores, and the
/// system call table keeps a jail from changing.
pub fn tag_of(pid: i32) -> io::Result<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one `rlimit64` to `limit`, and sets nothing when given a null pointer.
    check(unsafe { libc::prlimit64(pid, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) })?;
    Ok(limit.rlim_cur)
}

/// Marks a process, and the children that it starts from now on.
pub fn set_tag(pid: rustix::process::Pid, tag: u64) -> io::Result<()> {
    use rustix::process::{Resource, Rlimit};
    let limit = Rlimit { current: Some(tag), maximum: rustix::process::getrlimit(Resource::Locks).maximum };
    Ok(rustix::process::prlimit(Some(pid), Resource::Locks, limit).map(drop)?)
}

/// Gives every signal its default action and unblocks it, whatever the parent left behind.
pub fn reset_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours. The few signals that refuse it stay as they are.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
}

/// Makes a write to a closed pipe, or past the file size limit, an error rather than the end of the process.
pub fn ignore_write_signals() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: ignoring a signal runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Gives the kernel back the free pages in the middle of the heap, which glibc otherwise keeps.
pub fn trim_heap() {
    // SAFETY: it takes the allocator's own locks, and touches only memory that has been freed.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
