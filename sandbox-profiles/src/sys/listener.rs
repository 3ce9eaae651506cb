//! The keeper's end of a jail's seccomp filter.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use seccompiler::BpfProgramRef;
use syscalls::Sysno;

use super::check;

#[derive(Debug)]
pub struct Listener(pub(crate) OwnedFd);

/// A system call that waits for the keeper's answer.
#[derive(Debug)]
pub struct Notice {
    id: u64,
    pub thread: u32,
    /// The call's name.
    pub call: &'static str,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The kernel carries the call out.
    Proceed,
    /// The keeper has carried it out, or refuses to.
    Done(rustix::io::Result<()>),
    /// The call returns a copy of this descriptor, which closes on exec if the flag says so.
    Opened(OwnedFd, bool),
}

impl Listener {
    /// Puts this process under `program`.
    pub(crate) fn install(program: BpfProgramRef) -> io::Result<Self> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
        // Once the keeper has picked a call up, only a fatal signal interrupts it.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: seccompiler's `sock_filter` has the kernel's layout, and the kernel only copies the program.
        let fd = check(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })?;
        const WAKE_ON_THIS_CPU: u64 = 1;
        // SAFETY: the flags are passed by value. A kernel before 6.6 refuses them, and is merely slower.
        unsafe { libc::ioctl(fd as i32, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, WAKE_ON_THIS_CPU) };
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// The call that made the descriptor readable. It is an error if a signal has withdrawn it since.
    pub fn receive(&self) -> io::Result<Notice> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request's number encodes the size of `seccomp_notif`, which is what the kernel writes.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) })?;
        let call = Sysno::new(notice.data.nr as usize).map_or("", |call| call.name());
        Ok(Notice { id: notice.id, thread: notice.pid, call, arguments: notice.data.args })
    }

    /// Whether the call still waits, and so whether its thread id still means that thread.
    pub fn still_waits(&self, notice: &Notice) -> bool {
        // SAFETY: the kernel reads one `u64`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id) == 0 }
    }

    fn hand_over(&self, notice: &Notice, file: &OwnedFd, closes_on_exec: bool) -> io::Result<i32> {
        let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let (flags, srcfd) = (libc::SECCOMP_ADDFD_FLAG_SEND as u32, file.as_raw_fd() as u32);
        let request = libc::seccomp_notif_addfd { id: notice.id, flags, srcfd, newfd: 0, newfd_flags };
        // SAFETY: the kernel reads one `seccomp_notif_addfd`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
    }

    /// Lets the call go on. A caller that has been killed meanwhile needs no answer.
    pub fn answer(&self, notice: Notice, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Opened(file, closes_on_exec) => match self.hand_over(&notice, &file, closes_on_exec) {
                Ok(_) => return,
                Err(error) => (-error.raw_os_error().unwrap_or(libc::EMFILE), 0),
            },
            Answer::Done(result) => (result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let response = libc::seccomp_notif_resp { id: notice.id, val: 0, error, flags };
        // SAFETY: the kernel reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
