//! The system calls that the keeper carries out for a jail.
//!
//! It never checks a path and then lets the call go on, because the jail could swap the path in between.

use std::ffi::{CStr, OsStr};
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use sandbox_profiles::Jail;
use sandbox_profiles::sys::{Answer, Listener, Notice};

use crate::processes::Processes;
use crate::resolve::{Facts, open_in, path_of};

/// Reads the caller's memory at `address`, as far as it is mapped.
pub fn peek<'a>(notice: &Notice, address: u64, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let place = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    let length =
        process_vm_readv(Pid::from_raw(notice.thread as i32), &mut [IoSliceMut::new(buffer)], &place);
    Ok(&buffer[..length.map_err(|_| Errno::FAULT)?])
}

/// Answers an open of `/dev/null`. It is the commonest open for writing, and this way casts no suspicion.
pub fn open_null(notice: &Notice, jail: &Jail) -> Option<Answer> {
    const NULL: &[u8] = b"/dev/null\0";
    let (path, flags) = match (notice.call, notice.arguments) {
        ("openat", [_, path, flags, ..]) | ("open", [path, flags, ..]) => {
            (path, OFlags::from_bits_retain(flags as u32))
        }
        _ => return None,
    };
    let passed = OFlags::RWMODE | OFlags::APPEND | OFlags::NONBLOCK;
    let is_plain =
        (passed | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::LARGEFILE)
            .contains(flags);
    (is_plain && peek(notice, path, &mut [0; NULL.len()]).ok()? == NULL).then_some(())?;
    let file =
        rustix::fs::openat(&jail.root, "dev/null", flags & passed | OFlags::CLOEXEC, Mode::empty()).ok()?;
    Some(Answer::Opened(file, flags.contains(OFlags::CLOEXEC)))
}

/// The thread that waits in a call.
pub struct Caller<'a> {
    pub notice: &'a Notice,
    pub processes: &'a Processes,
}

impl Caller<'_> {
    /// `AT_FDCWD`.
    pub const CWD: i32 = -100;

    fn own(&self, name: &str) -> Result<OwnedFd> {
        self.processes.open(&format!("{}/{name}", self.notice.thread), OFlags::PATH).map(OwnedFd::from)
    }

    /// The file that a call names by a descriptor and any path from there.
    pub fn target(&self, base: i32, address: Option<u64>, flags: OFlags) -> Result<OwnedFd> {
        let Some(path) = address.map(|address| self.path(base, address)).transpose()? else {
            return self.handle(base);
        };
        // This is how glibc spells a chmod that does not follow links.
        match path.to_str().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok()) {
            Some(descriptor) => self.handle(descriptor),
            None => open_in(&self.own("root")?, &path, OFlags::PATH | flags).map(OwnedFd::from),
        }
    }

    fn handle(&self, descriptor: i32) -> Result<OwnedFd> {
        self.own(&if descriptor == Self::CWD { "cwd".into() } else { format!("fd/{descriptor}") })
    }

    /// The path at `address`, from the top of its jail.
    pub fn path(&self, base: i32, address: u64) -> Result<PathBuf> {
        let mut bytes = [0; 4096];
        let path = CStr::from_bytes_until_nul(peek(self.notice, address, &mut bytes)?)
            .map_err(|_| Errno::NAMETOOLONG)?;
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        if path.is_absolute() {
            return Ok(path.into());
        }
        // The link names the folder as the jail does, so `..` and links resolve as they would there.
        let base = rustix::fs::readlink(path_of(&self.handle(base)?), Vec::new())?;
        Ok(Path::new(OsStr::from_bytes(base.as_bytes())).join(path))
    }
}

/// Carries out a `chmod` of a file that the jail `may_change`. Only a folder gets a set-id bit.
pub fn chmod(
    notice: &Notice,
    listener: &Listener,
    jail: &Jail,
    processes: &Processes,
    may_change: impl Fn(&OwnedFd) -> bool,
) -> Result<()> {
    let ([first, second, third, ..], caller) = (notice.arguments, Caller { notice, processes });
    let (descriptor, path, mode) = match notice.call {
        "fchmod" => (first as i32, None, second),
        "chmod" => (Caller::CWD, Some(first), second),
        _ => (first as i32, Some(second), third),
    };
    let follows = notice.call != "fchmodat2"
        || !AtFlags::from_bits_retain(notice.arguments[3] as u32).contains(AtFlags::SYMLINK_NOFOLLOW);
    let target = caller.target(descriptor, path, if follows { OFlags::empty() } else { OFlags::NOFOLLOW })?;
    let facts = Facts::of(&target)?;
    let is_harmless = mode & 0o6000 == 0 || facts.kind == FileType::Directory;
    // On a copy not even a folder gains one, so that an apply has none to carry.
    let withheld = if jail.plan.copies.is_empty() { 0 } else { 0o6000 & !facts.mode };
    if !listener.still_waits(notice) || !is_harmless || !may_change(&target) {
        return Err(Errno::PERM);
    }
    rustix::fs::chmod(path_of(&target), Mode::from(mode as u32 & !withheld))
}
