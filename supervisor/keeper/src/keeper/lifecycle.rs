//! Follows tasks to their end: exits, jobs, kills and limits.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use sandbox_profiles::Error;

use super::Keeper;
use crate::activity::Activity;
use crate::guard::Guard;
use crate::processes::Census;
use crate::{Notice, limits};

const ORPHAN_TIME: Duration = Duration::from_secs(5);
/// How often the keeper looks at what jobs have changed in the copy.
const SETTLING: Duration = Duration::from_secs(1);

impl Keeper<'_> {
    pub(super) fn census(&self) -> Census {
        let count = || self.processes.list(&self.jails.first_pids());
        (0..3).map(|_| count()).find(|census| census.is_complete).unwrap_or_else(count)
    }

    pub(super) fn tick(&mut self) {
        self.next_tick = None;
        if self.guard.as_ref().is_some_and(Guard::has_unwatched) {
            self.with_guard(|guard, is_hosts| guard.recheck_unwatched(is_hosts));
            self.follow_changes();
        }
        if self.is_suspect {
            self.activity.settle(&self.processes);
            let sample = Activity::sample(&self.processes, &self.census());
            self.follow_changes();
            self.with_guard(|guard, is_hosts| guard.sweep(is_hosts));
            let is_caught_up = self.absorb(Instant::now());
            self.activity.remember(sample.filter(|_| is_caught_up));
        }
        self.retire_unused();
        self.reap();
        // With no command in the foreground, a new hidden file is nobody's work in progress.
        if !self.tasks.is_empty()
            && self.tasks.values().all(|task| task.is_job)
            && let Err(error) = self.cover(true)
        {
            self.end_jails(&error);
        }
    }

    /// Reports each command that has exited and each job that has ended.
    pub(super) fn reap(&mut self) {
        let census = self.census();
        self.check_limits(&census);
        for stray in census.processes.iter().filter(|process| !self.tasks.contains_key(&process.tag)) {
            census.signal(stray.tag, Signal::KILL);
        }
        let lives = |tag: u64| !census.is_complete || census.tagged(tag).next().is_some();
        let mut due = Vec::new();
        for (&tag, task) in &self.tasks {
            task.press(tag, &census);
            // A killed request returns only once all of it is gone.
            let returns = !task.is_job && task.killed_at.is_none();
            due.extend(task.status.filter(|_| returns || !lives(tag)).map(|status| (tag, status)));
        }
        let is_quiet =
            self.tasks.iter().all(|(&tag, task)| !task.can_write || (task.status.is_some() && !lives(tag)));
        let has_writer_ended = due.iter().any(|(tag, _)| self.tasks[tag].can_write);
        let is_inspected = self.is_suspect && (has_writer_ended || is_quiet) && self.inspect_after_writer();
        if is_inspected && is_quiet {
            self.is_suspect = false;
            self.activity.end();
        }
        let is_copy_due = due.iter().any(|(tag, _)| self.tasks[tag].writes_copy)
            || (self.settled_at.elapsed() > SETTLING && self.tasks.values().any(|task| task.writes_copy));
        for (tag, status) in due {
            self.conclude(tag, status, lives(tag));
        }
        if is_copy_due {
            self.settle_copy(false);
        }
        self.trim_jails();
    }

    fn conclude(&mut self, tag: u64, status: i32, lives: bool) {
        let Some(task) = self.tasks.get_mut(&tag) else { return };
        let notice = if task.is_job {
            Notice::JobEnded(tag)
        } else {
            let limits = self.jails.get(task.jail).map(|jail| jail.plan.limits).unwrap_or_default();
            let exit = ExitStatus::from_raw(status);
            if exit.signal().or(exit.code().map(|code| code - 128)) == Some(Signal::XCPU.as_raw()) {
                task.suspected_limit = Some(limits::cpu_hint(&limits));
            } else if status != 0 && task.had_scratch_left && self.stage.is_scratch_full() {
                task.suspected_limit = Some(limits::scratch_hint(&limits));
            }
            Notice::Ended(tag, task.end(status, lives))
        };
        if !lives {
            self.activity.note_exit();
            self.tasks.remove(&tag);
        }
        self.tell(&notice);
    }

    fn check_limits(&mut self, census: &Census) {
        let Some(limits) = self.planner.as_ref().map(|planner| planner.limits()) else { return };
        let Some(breach) = self.meter.check(&limits, census, &self.processes, self.jails.all.len() as u64)
        else {
            return;
        };
        let mut requests = self.tasks.iter().filter(|(_, task)| !task.is_resident).map(|(tag, _)| *tag);
        let sole = requests.next().filter(|_| requests.next().is_none());
        match breach.culprit.or(sole).and_then(|tag| self.tasks.get_mut(&tag)) {
            Some(task) => (task.limit, task.killed_at) = (Some(breach.hint), Some(Instant::now())),
            None => self.tasks.values_mut().for_each(|task| task.suspected_limit = Some(breach.hint.clone())),
        }
    }

    /// With no PID namespace, a jail's processes outlive its first one, and pass to the keeper.
    fn end_orphans(&self) {
        let (firsts, deadline) = (self.jails.first_pids(), Instant::now() + ORPHAN_TIME);
        while self.reduced.is_some() && Instant::now() < deadline {
            let mut census = self.census();
            census.processes.retain(|process| {
                !firsts.iter().any(|first| self.processes.descends_from(process.pid, *first))
            });
            if census.processes.is_empty() && census.is_complete {
                return;
            }
            census
                .processes
                .iter()
                .filter_map(|process| Pid::from_raw(process.pid))
                .for_each(|pid| _ = rustix::process::kill_process(pid, Signal::KILL));
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn trim_jails(&mut self) {
        self.jails.trim(|id| self.tasks.values().any(|task| task.jail == id));
    }

    /// Ends a jail, with every task in it.
    pub(super) fn lose_jail(&mut self, id: u64, why: &Error) {
        self.jails.remove(id);
        self.end_orphans();
        self.interpreters.retain(|known| known.jail != id);
        // The kernel may have picked the first process when memory ran out.
        self.check_limits(&self.census());
        if self.is_suspect {
            self.inspect_after_writer();
        }
        let lost: Vec<_> = self.tasks.extract_if(.., |_, task| task.jail == id).collect();
        for (tag, mut task) in lost {
            self.tell(&match task.limit.is_some() || task.suspected_limit.is_some() {
                _ if task.is_job => Notice::JobEnded(tag),
                true => Notice::Ended(tag, task.end(Signal::KILL.as_raw(), false)),
                false => Notice::Failed(tag, why.clone()),
            });
        }
    }

    pub(super) fn end_jails(&mut self, why: &Error) {
        while let Some(id) = self.jails.all.last().map(|kept| kept.id) {
            self.lose_jail(id, why);
        }
    }
}
