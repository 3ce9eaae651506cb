//! A `chmod` that sets a set-id bit: carried out for a folder, refused for anything else.
//!
//! The keeper makes the call itself, on a handle, because the jail could swap the path after a mere check.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use sandbox_profiles::sys::{Listener, Notice};

use crate::processes::Processes;
use crate::resolve::{Facts, path_of};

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
            let length =
                of_thread("mem", OFlags::RDONLY)?.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
            let path =
                CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Errno::NAMETOOLONG)?.to_bytes();
            // This is how glibc spells a chmod that does not follow links.
            let own =
                str::from_utf8(path).ok().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok());
            match own {
                Some(descriptor) => handle(descriptor)?,
                None => {
                    let (base, scope) = match path.starts_with(b"/") {
                        true => (of_thread("root", OFlags::PATH)?.into(), ResolveFlags::IN_ROOT),
                        false => (handle(descriptor)?, ResolveFlags::BENEATH),
                    };
                    let opened =
                        rustix::fs::openat2(base, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), scope);
                    opened.map_err(|errno| if errno == Errno::XDEV { Errno::PERM } else { errno })?
                }
            }
        }
    };
    if !listener.still_waits(notice) || Facts::of(&target)?.kind != FileType::Directory {
        return Err(Errno::PERM);
    }
    rustix::fs::chmod(path_of(&target), Mode::from(mode as u32))
}
