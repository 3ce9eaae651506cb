//! The keeper's loop. It has one thread, and each wait that is not its poll has a time limit.

mod alarm;
mod lifecycle;
mod snippets;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use sandbox_profiles::channel::Channel;
use sandbox_profiles::{Error, Profile, Report, Result, Step, SyscallTable, sys};

use crate::activity::{Activity, Rest};
use crate::cgroups::Cgroup;
use crate::guard::{Guard, Rules, quarantine};
use crate::interpreters::{self, Interpreter};
use crate::jails::Jails;
use crate::limits::Meter;
use crate::planner::Planner;
use crate::processes::Processes;
use crate::resolve::Identity;
use crate::site::Site;
use crate::stage::Stage;
use crate::tasks::{NAMESPACE_GRACE, Task};
use crate::{Answer, Launch, Notice, Order, Question, Run, Runner, calls, file_tools, git, hints, inspect};

/// How often the keeper looks at a session that has processes, and at one that it is killing.
const TICK: Duration = Duration::from_millis(100);
const QUICK_TICK: Duration = Duration::from_millis(5);
/// And at one that has only interpreters, all asleep.
const SLOW_TICK: Duration = Duration::from_secs(5);

const STARTING: &str = "start the command in its jail";

struct Keeper<'a> {
    supervisor: &'a Channel,
    cgroup: &'a Cgroup,
    table: &'a SyscallTable,
    site: Rc<Site>,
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

pub fn serve(launch: &Launch, supervisor: &Channel, cgroup: &Cgroup, table: &SyscallTable) -> Result<()> {
    rustix::thread::set_name(c"execgate-keeper").step("name the keeper")?;
    let mut keeper = Keeper {
        supervisor,
        cgroup,
        table,
        site: Rc::new(Site::new(launch)?),
        stage: Stage::new()?,
        processes: Processes::new()?,
        meter: Meter::new(cgroup),
        profile: Profile::default(),
        planner: None,
        git_settings: None,
        guard: None,
        guarded: None,
        view_setup: Default::default(),
        planned_view: None,
        jails: Jails::default(),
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
            let due = Instant::now() + self.pause();
            self.next_tick = (self.is_suspect || !self.tasks.is_empty())
                .then(|| self.next_tick.map_or(due, |old| old.min(due)));
        }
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
        sources.extend(guard.map(|guard| (Source::Changes, guard.as_fd())));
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
        let _ = self.supervisor.send(notice, &[]);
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
                }
            }
            Order::Kill(tag) => {
                self.withdraw_snippet(tag);
                let census = self.census();
                self.tasks.entry(tag).and_modify(|task| task.terminate(tag, &census));
            }
            Order::Ask(number, question) => {
                let answer = self.answer(question);
                self.tell(&Notice::Answer(number, answer));
            }
        }
        Ok(())
    }

    fn start(
        &mut self,
        Run { mut spawn, setup, runner, window, is_planned }: Run,
        mut descriptors: Vec<OwnedFd>,
    ) -> Result<()> {
        let planned = self
            .planned_view
            .take()
            .filter(|(known, id)| is_planned && *known == setup && self.jails.get(*id).is_some());
        let id = match planned {
            Some((_, id)) => id,
            None => self.jail_for(&setup)?,
        };
        self.prepare()?;
        if !setup.view {
            self.stage.refresh_caches();
        }
        let path = setup.variables.get("PATH");
        match runner {
            Runner::AsGiven => {}
            Runner::Python => interpreters::choose(&mut spawn, None, path)?,
            Runner::Snippet(_) => {
                let own = interpreters::of_project(spawn.cwd.as_ref(), &self.site.workspace);
                interpreters::choose(&mut spawn, own, path)?
            }
        }
        spawn.env.extend(CString::new(git::settings::variable()));
        let jail = self.jails.get(id).ok_or_else(|| Error("the jail was lost".into()))?;
        if spawn.builtin.is_some() {
            spawn.argv = file_tools::lasting_places(&jail.plan);
        }
        let mut master = None;
        if let Some((ws_row, ws_col)) = window {
            let (near, far) = jail.open_terminal().step("open a terminal in the jail")?;
            let size = rustix::termios::Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
            rustix::termios::tcsetwinsize(&near, size).step("size the terminal")?;
            let streams: io::Result<Vec<_>> = (0..3).map(|_| far.try_clone()).collect();
            descriptors.splice(..0, streams.step("open a terminal in the jail")?);
            master = Some(near);
        }
        let (tag, limits, abi) = (spawn.tag, jail.plan.limits, jail.landlock_abi);
        let mut task = Task::new(id, !setup.view, !self.stage.is_scratch_full());
        if matches!(runner, Runner::Snippet(Some(_))) {
            task.grace = NAMESPACE_GRACE;
        }
        match runner {
            Runner::Snippet(namespace) if setup.rights.is_empty() => self
                .start_snippet(id, namespace, spawn, descriptors)?
                .into_iter()
                .for_each(|hint| task.hint(hint)),
            // Nothing stays warm in a jail that has one request's rights.
            Runner::Snippet(_) => {
                jail.spawn(interpreters::with_driver(spawn, "once"), descriptors).step(STARTING)?
            }
            Runner::AsGiven | Runner::Python => jail.spawn(spawn, descriptors).step(STARTING)?,
        }
        self.tasks.insert(tag, task);
        if !setup.view {
            self.is_suspect = true;
            self.activity.note_spawn();
        }
        let layers = "user-namespace mount-namespace pid-namespace ipc-namespace uts-namespace network-namespace \
            new-root no-capabilities landlock seccomp scrubbed-environment";
        let mut enforced: Vec<String> = layers.split(' ').map(String::from).collect();
        enforced.extend([
            format!("landlock-abi-{abi}"),
            if setup.view { "read-only-view" } else { "workspace-guard" }.into(),
        ]);
        enforced.extend(self.meter.enforced(&limits));
        let started =
            Notice::Started { tag, enforced, kept_bytes: limits.output.map_or(u64::MAX, |size| size.0) };
        let _ = self.supervisor.send(&started, master.as_ref().map(AsFd::as_fd).as_slice());
        Ok(())
    }

    fn answer(&mut self, question: Question) -> Result<Answer> {
        let lost = || Error("the jail was lost".into());
        Ok(match question {
            Question::IsPlain { needs, setup, cwd } => {
                let id = self.jail_for(&setup)?;
                let (jail, planner) = self.jails.get(id).zip(self.planner.as_ref()).ok_or_else(lost)?;
                let path = setup.variables.get("PATH").map_or("", String::as_str);
                let doubt = inspect::doubt(&needs, planner, &jail.root, path, &cwd);
                self.planned_view = Some((setup, id));
                Answer::Doubt(doubt)
            }
            Question::Digests { files, mut setup } => {
                // Nothing has been approved yet, so no jail is built with these rights.
                let rights = std::mem::take(&mut setup.rights);
                let asked: Vec<PathBuf> =
                    rights.read.into_iter().chain(rights.write).map(PathBuf::from).collect();
                asked.iter().try_for_each(|path| self.site.check_right(path))?;
                let id = self.jail_for(&setup)?;
                self.prepare()?;
                let jail = self.jails.get(id).ok_or_else(lost)?;
                Answer::Digests(inspect::digests(&jail.root, &files, &asked).step("read the script files")?)
            }
            Question::Explain { output, command, failed, setup, cwd } => {
                let (planner, guard) = self.planner.as_mut().zip(self.guard.as_ref()).ok_or_else(lost)?;
                let plan = planner.plan(&setup, &mut self.stage)?;
                let scene = hints::Scene {
                    plan: &plan,
                    site: &self.site,
                    covers: &guard.covers,
                    cwd: cwd.as_ref(),
                    command: &command,
                };
                Answer::Hints(scene.explain(&output, failed))
            }
            Question::Quarantine => Answer::Quarantine(quarantine::list()),
            Question::Release(id) => {
                self.refresh()?;
                self.ensure_guard()?;
                let item = self.guard.as_mut().ok_or_else(lost)?.release(&id)?;
                self.follow_changes();
                Answer::Quarantine(vec![item])
            }
        })
    }

    /// Answers a system call that the filter has passed up.
    fn answer_call(&mut self, id: u64) {
        let Some(jail) = self.jails.get(id) else { return };
        let Some((listener, Ok(call))) =
            jail.listener.as_ref().map(|listener| (listener, listener.receive()))
        else {
            return;
        };
        let own = match call.call.contains("chmod") {
            true => Some(sys::Answer::Done(calls::chmod(&call, listener, &self.processes))),
            false => calls::open_null(&call, jail),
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
            Err(_) => self.lose_jail(id, &Error("the jail's first process was killed".into())),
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
