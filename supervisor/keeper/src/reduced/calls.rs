//! The system calls that the keeper checks or carries out where no namespace or mount bounds them.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};
use sandbox_profiles::Jail;
use sandbox_profiles::plan::{Access, Mount};
use sandbox_profiles::sys::{Answer, Listener, Notice};

use crate::calls::{self, Caller};
use crate::processes::Processes;
use crate::resolve::path_of;

pub fn answer(notice: &Notice, listener: &Listener, jail: &Jail, processes: &Processes) -> Answer {
    let may_change = |file: &OwnedFd| {
        let path = std::fs::read_link(path_of(file));
        path.is_ok_and(|path| matches!(jail.plan.mount_of(&path), Some((_, Mount::Host(Access::Write)))))
    };
    match notice.call {
        call if call.contains("chmod") => {
            Answer::Done(calls::chmod(notice, listener, jail, processes, may_change))
        }
        "utimensat" => Answer::Done(set_times(&Caller { notice, processes }, listener, may_change)),
        // Every other call names a process by its first argument, which cannot change while it waits.
        _ => match check_process(notice, jail, processes) {
            Ok(()) => Answer::Proceed,
            refused => Answer::Done(refused),
        },
    }
}

fn check_process(notice: &Notice, jail: &Jail, processes: &Processes) -> Result<()> {
    let is_own = |pid| processes.descends_from(pid, jail.first_pid());
    let is_found = match notice.arguments[0] as i32 {
        -1 => return Err(Errno::PERM),
        // A group lies within one session, and each command starts its own.
        group @ ..0 => {
            let is_member = |pid| processes.kin(pid).is_some_and(|kin| kin.group == group.wrapping_neg());
            processes.list(&[]).processes.iter().any(|process| is_member(process.pid) && is_own(process.pid))
        }
        pid => is_own(pid),
    };
    if is_found { Ok(()) } else { Err(Errno::SRCH) }
}

fn set_times(caller: &Caller, listener: &Listener, may_change: impl Fn(&OwnedFd) -> bool) -> Result<()> {
    let [base, path, times, flags, ..] = caller.notice.arguments;
    let follows = !AtFlags::from_bits_retain(flags as u32).contains(AtFlags::SYMLINK_NOFOLLOW);
    let target = caller.target(
        base as i32,
        (path != 0).then_some(path),
        if follows { OFlags::empty() } else { OFlags::NOFOLLOW },
    )?;
    let mut numbers = [0, UTIME_NOW, 0, UTIME_NOW];
    if times != 0 {
        let mut bytes = [0; 32];
        let words = calls::peek(caller.notice, times, &mut bytes)?.as_chunks().0;
        numbers = <[[u8; 8]; 4]>::try_from(words).map_err(|_| Errno::FAULT)?.map(i64::from_ne_bytes);
    }
    if !listener.still_waits(caller.notice) || !may_change(&target) {
        return Err(Errno::PERM);
    }
    let [last_access, last_modification] =
        [0, 2].map(|at| Timespec { tv_sec: numbers[at], tv_nsec: numbers[at + 1] });
    rustix::fs::utimensat(
        CWD,
        path_of(&target),
        &Timestamps { last_access, last_modification },
        AtFlags::empty(),
    )
}
