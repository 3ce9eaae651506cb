//! The keeper's loop. It has one thread, and each wait that is not its poll has a time limit.

mod alarm;
mod answers;
mod lifecycle;
mod review;
mod snippets;
mod start;
mod workspace;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use sandbox_profiles::channel::Channel;
use sandbox_profiles::{Error, Profile, Report, Result, Step, SyscallTable, sys};

use crate::activity::{Activity, Rest};
use crate::cgroups::Cgroup;
use crate::copies::Copy;
use crate::guard::{Guard, Rules};
use crate::interpreters::Interpreter;
use crate::jails::Jails;
use crate::limits::Meter;
use crate::planner::Planner;
use crate::processes::Processes;
use crate::reduced::{self, Reduced};
use crate::resolve::Identity;
use crate::site::Site;
use crate::stage::Stage;
use crate::tasks::Task;
use crate::{Charter, Notice, Order, calls, copies, git};

/// How often the keeper looks at a session that has processes, and at one that it is killing.
const TICK: Duration = Duration::from_millis(100);
const QUICK_TICK: Duration = Duration::from_millis(5);
/// And at one that has only interpreters, all asleep.
const SLOW_TICK: Duration = Duration::from_secs(5);

struct Keeper<'a> {
    supervisor: &'a Channel,
    cgroup: &'a Cgroup,
    table: &'a SyscallTable,
    site: Rc<Site>,
    reduced: Option<Reduced>,
    stage: Stage,
    processes: Processes,
    meter: Meter<'a>,
    profile: Profile,
    /// Made from `profile` and the workspace, when first needed and whenever either has changed.
    planner: Option<Planner>,
    git_settings: Option<git::settings::Published>,
    guard: Option<Guard>,
    /// What the guard was made from.
    guarded: Option<(Rules, Identity)>,
    /// How to get a view in which to ask git.
    view_setup: crate::Setup,
    /// The view that the last `IsPlain` was answered in.
    planned_view: Option<(crate::Setup, u64)>,
    jails: Jails,
    previews: Vec<review::Preview>,
    /// The name of the session's held changes, and once they are needed their copy and its lock.
    review: &'a str,
    copy: Option<(Copy, File)>,
    /// When what the copy holds was last looked at.
    settled_at: Instant,
    tasks: BTreeMap<u64, Task>,
    interpreters: Vec<Interpreter>,
    activity: Activity,
    /// A change that the guard has yet to see could be a jail's.
    is_suspect: bool,
    next_tick: Option<Instant>,
    alarm: alarm::Alarm,
}

enum Source {
    Supervisor,
    Alarm,
    Changes,
    Report(u64),
    Call(u64),
    Interpreter(u64),
}

pub fn serve(supervisor: &Channel, cgroup: &Cgroup, table: &SyscallTable, is_reduced: bool) -> Result<()> {
    let (charter, _): (Charter, _) = supervisor.receive().step("hear from the supervisor")?;
    rustix::thread::set_name(c"execgate-keeper").step("name the keeper")?;
    copies::recover()?;
    let mut keeper = Keeper {
        supervisor,
        cgroup,
        table,
        site: Rc::new(Site::new(&charter)?),
        reduced: is_reduced.then(Reduced::enter).transpose()?,
        stage: Stage::new(is_reduced)?,
        processes: Processes::new(is_reduced)?,
        meter: Meter::new(cgroup),
        profile: Profile::default(),
        planner: None,
        git_settings: None,
        guard: None,
        guarded: None,
        view_setup: Default::default(),
        planned_view: None,
        jails: Jails::default(),
        previews: Vec::new(),
        review: &charter.review,
        copy: None,
        settled_at: Instant::now(),
        tasks: BTreeMap::new(),
        interpreters: Vec::new(),
        activity: Activity::default(),
        is_suspect: false,
        next_tick: None,
        alarm: alarm::Alarm::new().step("make a timer")?,
    };
    let ended = keeper.run();
    // Also when the supervisor was killed: what the jails left must not pass for the host's next time.
    keeper.end_jails(&Error("the session has ended".into()));
    keeper.settle_copy(false);
    ended
        .or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) })
        .step("keep the session")
}

impl Keeper<'_> {
    fn run(&mut self) -> io::Result<()> {
        loop {
            if let Some(due) = self.next_tick.into_iter().chain(self.activity.next_settling()).min() {
                self.alarm.ring_by(due)?;
            }
            for source in self.wait()? {
                match source {
                    Source::Supervisor => self.obey()?,
                    Source::Alarm => self.alarm.silence(),
                    Source::Changes => self.follow_changes(),
                    Source::Call(jail) => self.answer_call(jail),
                    Source::Report(jail) => self.hear(jail),
                    Source::Interpreter(tag) => self.hear_interpreter(tag),
                }
            }
            while let Some((_, report)) = self.jails.deferred.pop_front() {
                self.note(report);
            }
            if self.activity.next_settling().is_some_and(|due| due <= Instant::now()) {
                self.activity.settle(&self.processes);
            }
            if self.next_tick.is_some_and(|due| due <= Instant::now()) {
                self.tick();
            }
            if let Some(fault) = self.guard.as_mut().and_then(|guard| guard.fault.take()) {
                self.end_jails(&Error(fault));
            }
            for jail in std::mem::take(&mut self.jails.closed_doors) {
                self.tell(&Notice::DoorGone(jail));
            }
            let due = Instant::now() + self.pause();
            self.next_tick = (self.is_suspect || !self.tasks.is_empty())
                .then(|| self.next_tick.map_or(due, |old| old.min(due)));
        }
    }

    /// Where jails find the files that the keeper writes for them.
    fn settings(&self) -> &Path {
        self.reduced.as_ref().map_or(Path::new(crate::SETTINGS), |reduced| &reduced.settings)
    }

    fn pause(&self) -> Duration {
        let only_interpreters = !self.tasks.is_empty() && self.tasks.values().all(|task| task.is_resident);
        match self.activity.rest() {
            _ if self.tasks.values().any(|task| task.killed_at.is_some()) => QUICK_TICK,
            // Until they have been seen asleep, the user's own changes could be taken for theirs.
            Rest::Unseen if only_interpreters => QUICK_TICK,
            Rest::Unbroken if only_interpreters => SLOW_TICK,
            _ => TICK,
        }
    }

    fn wait(&self) -> io::Result<Vec<Source>> {
        let mut sources: Vec<(Source, BorrowedFd)> = Vec::new();
        sources.extend(
            self.interpreters
                .iter()
                .filter_map(|known| Some((Source::Interpreter(known.tag), known.channel()?))),
        );
        for kept in &self.jails.all {
            sources.extend(
                kept.jail.listener.as_ref().map(|listener| (Source::Call(kept.id), listener.as_fd())),
            );
            sources.push((Source::Report(kept.id), kept.jail.as_fd()));
        }
        // In a burst of opens each one looks at the changes anyway, and waking for them too would double the cost.
        let guard = self.guard.as_ref().filter(|_| !self.activity.has_just_opened());
        sources.extend(guard.and_then(Guard::events).map(|events| (Source::Changes, events)));
        sources.extend([(Source::Supervisor, self.supervisor.as_fd()), (Source::Alarm, self.alarm.as_fd())]);
        let mut polled: Vec<_> =
            sources.iter().map(|(_, fd)| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
        let is_ready = |source: &Source, events: PollFlags| match source {
            Source::Call(_) => events.contains(PollFlags::IN),
            _ => !events.is_empty(),
        };
        let pairs = sources.into_iter().zip(polled).map(|((source, _), polled)| (source, polled.revents()));
        Ok(pairs.filter(|(source, events)| is_ready(source, *events)).map(|(source, _)| source).collect())
    }

    /// A supervisor that is gone shows up as the end of its orders.
    fn tell(&self, notice: &Notice) {
        self.tell_with(notice, &[]);
    }

    fn tell_with(&self, notice: &Notice, descriptors: &[OwnedFd]) {
        let _ = self.supervisor.send(notice, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    }

    fn obey(&mut self) -> io::Result<()> {
        let (order, descriptors) = self.supervisor.receive()?;
        match order {
            Order::UseProfile(profile) => {
                (self.profile, self.planner, self.planned_view) = (*profile, None, None)
            }
            Order::Run(run) => {
                let tag = run.spawn.tag;
                if let Err(error) = self.start(*run, descriptors) {
                    self.tell(&Notice::Failed(tag, error));
                    self.trim_jails();
                    self.previews.retain(|preview| preview.tag.is_some());
                }
            }
            Order::Kill(tag) => {
                self.withdraw_snippet(tag);
                let census = self.census();
                self.tasks.entry(tag).and_modify(|task| task.terminate(tag, &census));
            }
            Order::Ask(number, question) => {
                let mut descriptors = Vec::new();
                let answer = self.answer(*question, &mut descriptors);
                self.tell_with(&Notice::Answer(number, answer), &descriptors);
            }
        }
        Ok(())
    }

    /// Answers a system call that the filter has passed up.
    fn answer_call(&mut self, id: u64) {
        let Some(jail) = self.jails.get(id) else { return };
        let Some((listener, Ok(call))) =
            jail.listener.as_ref().map(|listener| (listener, listener.receive()))
        else {
            return;
        };
        let own = if jail.plan.is_reduced {
            Some(reduced::calls::answer(&call, listener, jail, &self.processes))
        } else if call.call.contains("chmod") {
            // The mounts decide.
            Some(sys::Answer::Done(calls::chmod(&call, listener, jail, &self.processes, |_| true)))
        } else if !jail.plan.copies.is_empty() {
            let own = self
                .previews
                .iter()
                .find(|preview| preview.jail == id)
                .map(|preview| &preview.throwaway.copy);
            let sight = own.or(self.copy.as_ref().map(|(copy, _)| copy)).zip(self.guard.as_ref());
            let prepared = sight.map_or(Ok(()), |(copy, guard)| {
                copies::rename::prepare(&call, jail, &self.processes, &guard.covers, copy.held.layers())
            });
            Some(if prepared.is_ok() { sys::Answer::Proceed } else { sys::Answer::Done(prepared) })
        } else {
            calls::open_null(&call, jail)
        };
        if let Some(answer) = own {
            return listener.answer(call, answer);
        }
        // A cover that the host's editor has just knocked off is back before the open goes ahead.
        self.follow_changes();
        self.activity.note_open(call.thread);
        self.is_suspect = true;
        if let Some(listener) = self.jails.get(id).and_then(|jail| jail.listener.as_ref()) {
            listener.answer(call, sys::Answer::Proceed);
        }
    }

    fn hear(&mut self, id: u64) {
        // A wait for git may have taken the report already.
        let Some(jail) = self.jails.get(id) else { return };
        if rustix::event::poll(&mut [PollFd::new(jail, PollFlags::IN)], Some(&Timespec::default())) == Ok(0) {
            return;
        }
        match jail.report() {
            Ok(report) => self.note(report),
            Err(_) => self.lose_jail(id, &Error(start::FIRST_KILLED.into())),
        }
    }

    fn note(&mut self, report: Report) {
        match report {
            Report::Spawned => {}
            Report::Failed { tag, why } => {
                for (spawn, _) in
                    self.interpreters.extract_if(.., |known| known.tag == tag).flat_map(|dead| dead.waiting)
                {
                    self.jails.deferred.push_back((0, Report::Failed { tag: spawn.tag, why: why.clone() }));
                }
                if self.tasks.remove(&tag).is_some() {
                    self.tell(&Notice::Failed(tag, Error(why)));
                }
            }
            Report::Exited { tag, status } => {
                self.tasks.entry(tag).and_modify(|task| task.status = Some(status));
                self.bury(tag, status);
                self.reap();
            }
        }
    }
}
