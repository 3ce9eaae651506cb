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
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use sandbox_profiles::Jail;
use sandbox_profiles::sys::{Answer, Listener, Notice};

use crate::processes::Processes;
use crate::resolve::{Facts, open_in, path_of};

/// Reads the caller's memory at `address`, as far as it is mapped.
fn peek<'a>(notice: &Notice, address: u64, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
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

/// A `chmod` that sets a set-id bit: carried out for a folder, refused for anything else.
pub fn chmod(notice: &Notice, listener: &Listener, processes: &Processes) -> Result<()> {
    let ([first, second, third, ..], caller) = (notice.arguments, Caller { notice, processes });
    let (descriptor, path, mode) = match notice.call {
        "fchmod" => (first as i32, None, second),
        "chmod" => (Caller::CWD, Some(first), second),
        _ => (first as i32, Some(second), third),
    };
    let target = match path.map(|address| caller.path(descriptor, address)).transpose()? {
        None => caller.handle(descriptor)?,
        // This is how glibc spells a chmod that does not follow links.
        Some(path) => {
            match path.to_str().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok()) {
                Some(descriptor) => caller.handle(descriptor)?,
                None => open_in(&caller.own("root")?, &path, OFlags::PATH)?.into(),
            }
        }
    };
    if !listener.still_waits(notice) || Facts::of(&target)?.kind != FileType::Directory {
        return Err(Errno::PERM);
    }
    rustix::fs::chmod(path_of(&target), Mode::from(mode as u32))
}
