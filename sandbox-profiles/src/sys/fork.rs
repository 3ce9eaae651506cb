//! Forking into new namespaces.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use rustix::process::Pid;

use super::check;

/// A child's process id, as its parent sees it.
pub type Child = Pid;

/// Runs `child` in a copy of this process that is in the new `namespaces` and has, besides the standard
/// streams, only the descriptors in `keep`. `child` must use no other descriptor of the parent's.
///
/// Fails in a process with more than one thread, whose copy could hold a lock for ever.
pub fn fork_into(namespaces: CloneFlags, keep: &[BorrowedFd], child: impl FnOnce()) -> io::Result<Child> {
    // The kernel accepts this, and does nothing, exactly when no other thread shares the address space.
    nix::sched::unshare(CloneFlags::CLONE_VM)?;
    let flags = (namespaces.bits() | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: without CLONE_VM and a stack this is fork, and there is one thread, so the copy is consistent.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    if let Some(pid) = Pid::from_raw(pid as i32) {
        return Ok(pid);
    }
    let failed = close_inherited(keep).is_err() || catch_unwind(AssertUnwindSafe(child)).is_err();
    // SAFETY: ending here keeps the parent's values, whose descriptors are closed, from being dropped.
    unsafe { libc::_exit(i32::from(failed)) }
}

/// Closes every descriptor above the standard streams that is not in `keep`. This is for the start of a
/// process, when no value that will be used again owns one of them.
pub fn close_inherited(keep: &[BorrowedFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([u32::MAX]) {
        if first < next {
            // SAFETY: closing touches no memory, and the caller uses no owner of these descriptors again.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}
