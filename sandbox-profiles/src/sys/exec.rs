//! Starting a command from a jail's first process, without copying that process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::RawFd;
use std::ptr;

use super::check;

pub(crate) struct Exec<'a> {
    /// Tried in order, as a search of `PATH` would.
    pub candidates: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// These become descriptors 0, 1, 2 and so on. Each is above the last of those numbers.
    pub descriptors: &'a [RawFd],
    /// Whether descriptor 0 becomes the controlling terminal.
    pub terminal: bool,
}

/// What the child reads, and the one field that it writes.
struct Shared<'a> {
    exec: &'a Exec<'a>,
    /// Has a spare slot in front, to run a script that lacks `#!` through the shell as execvp does.
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: c_int,
}

const SHELL: &CStr = c"/bin/sh";

impl Exec<'_> {
    /// Returns the child's id once it has become the command, in a session of its own, or why it could not.
    /// In that case the child has ended with a shell's status: 127 for a missing program, otherwise 126.
    pub fn start(&self) -> io::Result<(i32, Option<io::Error>)> {
        let pointers =
            |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).chain([ptr::null()]).collect();
        let argv = [vec![SHELL.as_ptr()], pointers(self.argv)].concat();
        let mut shared = Shared { exec: self, argv, env: pointers(self.env), failure: 0 };
        let mut stack = std::mem::MaybeUninit::<[u128; 2048]>::uninit();
        let top = stack.as_mut_ptr().wrapping_add(1).cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: CLONE_VFORK suspends this, the only thread, until the child execs or exits, so the child has
        // `stack` and `shared` to itself. This process has no signal handler that could run on its behalf.
        let pid = check(unsafe { libc::clone(become_command, top, flags, (&raw mut shared).cast()) })?;
        Ok((pid, (shared.failure != 0).then(|| io::Error::from_raw_os_error(shared.failure))))
    }
}

extern "C" fn become_command(shared: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `Shared`, and does not touch it until this process has gone.
    let shared = unsafe { &mut *shared.cast::<Shared>() };
    let error = prepare(shared.exec).err().unwrap_or_else(|| try_candidates(shared));
    shared.failure = error.raw_os_error().unwrap_or(libc::EINVAL);
    if shared.failure == libc::ENOENT { 127 } else { 126 }
}

fn prepare(exec: &Exec) -> io::Result<()> {
    rustix::process::setsid()?;
    for (target, &source) in exec.descriptors.iter().enumerate() {
        // SAFETY: this process has its own descriptor table, and no Rust value uses it again.
        check(unsafe { libc::dup2(source, target as c_int) })?;
    }
    if exec.terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
}

fn try_candidates(shared: &mut Shared) -> io::Error {
    let mut failure = libc::ENOENT;
    for candidate in shared.exec.candidates {
        // SAFETY: both arrays end in a null pointer, and point at C strings that `Exec` borrows.
        unsafe { libc::execve(candidate.as_ptr(), shared.argv[1..].as_ptr(), shared.env.as_ptr()) };
        match nix::errno::Errno::last_raw() {
            libc::ENOENT | libc::ENOTDIR => {}
            libc::EACCES => failure = libc::EACCES,
            libc::ENOEXEC => {
                shared.argv[1] = candidate.as_ptr();
                // SAFETY: as above.
                unsafe { libc::execve(SHELL.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) };
                return io::Error::last_os_error();
            }
            other => return io::Error::from_raw_os_error(other),
        }
    }
    io::Error::from_raw_os_error(failure)
}
