//! The system calls that the keeper carries out for a jail.
//!
//! It never checks a path and then lets the call go on, because the jail could swap the path in between.

use std::ffi::{CStr, OsStr};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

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

/// A `chmod` that sets a set-id bit: carried out for a folder, refused for anything else.
pub fn chmod(notice: &Notice, listener: &Listener, processes: &Processes) -> Result<()> {
    let [first, second, third, ..] = notice.arguments;
    let at_cwd = rustix::fs::CWD.as_raw_fd();
    let (descriptor, path, mode) = match notice.call {
        "fchmod" => (first as i32, None, second),
        "chmod" => (at_cwd, Some(first), second),
        _ => (first as i32, Some(second), third),
    };
    let of_thread = |name: &str, flags| processes.open(&format!("{}/{name}", notice.thread), flags);
    let handle = |descriptor: i32| {
        let name = if descriptor == at_cwd { "cwd".into() } else { format!("fd/{descriptor}") };
        of_thread(&name, OFlags::PATH).map(OwnedFd::from)
    };
    let target = match path {
        None => handle(descriptor)?,
        Some(address) => {
            let mut bytes = [0; 4096];
            let path = CStr::from_bytes_until_nul(peek(notice, address, &mut bytes)?)
                .map_err(|_| Errno::NAMETOOLONG)?
                .to_bytes();
            // This is how glibc spells a chmod that does not follow links.
            let own =
                str::from_utf8(path).ok().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok());
            match own {
                Some(descriptor) => handle(descriptor)?,
                None => {
                    // The link names the folder as the jail does, so `..` and links resolve as they would there.
                    let base = rustix::fs::readlink(path_of(&handle(descriptor)?), Vec::new())?;
                    let path = Path::new(OsStr::from_bytes(base.as_bytes())).join(OsStr::from_bytes(path));
                    open_in(&of_thread("root", OFlags::PATH)?, &path, OFlags::PATH)?.into()
                }
            }
        }
    };
    if !listener.still_waits(notice) || Facts::of(&target)?.kind != FileType::Directory {
        return Err(Errno::PERM);
    }
    rustix::fs::chmod(path_of(&target), Mode::from(mode as u32))
}
