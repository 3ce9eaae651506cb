//! Starts, feeds and retires a session's warm interpreters.
//!
//! Each is a task that can write, like any job, so the guard gives it no more trust than one.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use execgate_protocol::Hint;
use rustix::process::Signal;
use sandbox_profiles::{Error, Result, Spawn, Step};

use super::Keeper;
use crate::Notice;
use crate::interpreters::{Interpreter, with_driver};
use crate::tasks::Task;

/// Beyond the tags of requests.
const FIRST_TAG: u64 = 1 << 61;
const MAX_NAMESPACES: usize = 16;
/// One that only forks holds nothing, and is retired when unused for this long.
const KEPT_WARM: Duration = Duration::from_secs(10 * 60);

impl Keeper<'_> {
    /// Queues a snippet for its interpreter in `jail`. Returns any hint about its namespace.
    pub(super) fn start_snippet(
        &mut self,
        jail: u64,
        namespace: Option<String>,
        spawn: Spawn,
        descriptors: Vec<OwnedFd>,
    ) -> Result<Option<Hint>> {
        let is_kin = |known: &Interpreter| known.namespace == namespace && known.channel().is_some();
        // A namespace keeps the interpreter that it began with, but never outlives the plan of its jail.
        let fits = |known: &Interpreter| {
            known.jail == jail
                && (namespace.is_some() || (&known.origin.0, &known.origin.1) == (&spawn.program, &spawn.env))
        };
        let found = self.interpreters.iter().position(|known| is_kin(known) && fits(known));
        let hint;
        let index = match found {
            Some(index) => {
                let (began, now) = (&self.interpreters[index].origin.0, &spawn.program);
                hint = (began != now).then(|| {
                    let [began, now] = [began, now].map(|program| program.to_string_lossy());
                    Hint::new("other-interpreter", format!("This namespace began with {began}, and the project now has {now}. Name a new namespace to use that."))
                });
                index
            }
            None => {
                self.retire(|known| is_kin(known) && (known.is_idle() || namespace.is_some()));
                hint = namespace.as_ref().map(|name| {
                    Hint::new(
                        "new-namespace",
                        format!("The namespace {name} is new, and began with no variables."),
                    )
                });
                self.start_interpreter(jail, namespace, &spawn, &descriptors[2])?
            }
        };
        self.interpreters[index].waiting.push_back((spawn, descriptors));
        if self.interpreters[index].advance().is_err() {
            let tag = self.interpreters[index].tag;
            self.retire(|known| known.tag == tag);
        }
        Ok(hint)
    }

    /// It has the first snippet's stderr until it is ready, so that a failure to start is seen.
    fn start_interpreter(
        &mut self,
        jail: u64,
        namespace: Option<String>,
        first: &Spawn,
        stderr: &OwnedFd,
    ) -> Result<usize> {
        let live = self.interpreters.iter().filter(|known| known.channel().is_some());
        let names: Vec<_> = live.filter_map(|known| known.namespace.as_deref()).collect();
        if namespace.is_some() && names.len() >= MAX_NAMESPACES {
            let error =
                Error(format!("this session has {MAX_NAMESPACES} namespaces already: {}", names.join(", ")));
            return Err(error.cure("Use one of them, or end one with `import os; os._exit(0)`"));
        }
        let (tag, role) = (FIRST_TAG + first.tag, if namespace.is_some() { "named" } else { "fresh" });
        let start = || {
            let (interpreter, far) = Interpreter::new(tag, jail, namespace, first)?;
            let null = OwnedFd::from(File::options().read(true).write(true).open("/dev/null")?);
            let descriptors = vec![null.try_clone()?, null, stderr.try_clone()?, far];
            let spawn = with_driver(Spawn { tag, ..first.clone() }, role);
            self.jails.get(jail).ok_or(io::ErrorKind::NotFound)?.spawn(spawn, descriptors)?;
            Ok::<_, io::Error>(interpreter)
        };
        self.interpreters.push({ start }().step("start Python in the jail")?);
        let on_copy = self.jails.get(jail).is_some_and(|jail| !jail.plan.copies.is_empty());
        self.tasks.insert(tag, Task::resident(jail, on_copy));
        Ok(self.interpreters.len() - 1)
    }

    pub(super) fn hear_interpreter(&mut self, tag: u64) {
        let Some(interpreter) = self.interpreters.iter_mut().find(|known| known.tag == tag) else { return };
        let heard = interpreter.hear();
        if heard.is_err() || interpreter.advance().is_err() {
            self.retire(|known| known.tag == tag);
        }
        if let Ok(Some((tag, status))) = heard {
            self.tasks.entry(tag).and_modify(|task| task.status = Some(status));
            self.reap();
        }
    }

    /// Ends the chosen interpreters, with their snippets. `bury` follows, once each has exited.
    fn retire(&mut self, chosen: impl Fn(&Interpreter) -> bool) {
        for interpreter in
            self.interpreters.iter_mut().filter(|known| known.channel().is_some() && chosen(known))
        {
            interpreter.hang_up();
            // No signal yet: one that is exiting by itself keeps its own status.
            for tag in interpreter.running.iter().chain([&interpreter.tag]) {
                self.tasks.entry(*tag).and_modify(Task::doom);
            }
        }
    }

    pub(super) fn retire_unused(&mut self) {
        self.retire(|known| {
            known.namespace.is_none() && known.is_idle() && known.last_used.elapsed() > KEPT_WARM
        });
    }

    /// Settles the snippets of the interpreter with this tag, if it is one's, which has exited with `status`.
    pub(super) fn bury(&mut self, tag: u64, status: i32) {
        self.retire(|known| known.tag == tag);
        let Some(mut dead) = self.interpreters.extract_if(.., |known| known.tag == tag).next() else {
            return;
        };
        if !dead.is_ready() {
            dead.running.extend(dead.waiting.pop_front().map(|(spawn, _)| spawn.tag));
        }
        let is_orphan = dead.namespace.is_none() && dead.is_ready();
        for tag in &dead.running {
            let Some(task) = self.tasks.get_mut(tag) else { continue };
            task.status = Some(if is_orphan { Signal::KILL.as_raw() } else { status });
            if let Some(name) = &dead.namespace {
                task.hint(Hint::new(
                    "lost-namespace",
                    format!("The namespace {name} has ended, and its variables are gone."),
                ));
            }
        }
        for (Spawn { tag, .. }, _) in dead.waiting {
            self.tasks.remove(&tag);
            self.tell(&Notice::Failed(
                tag,
                Error("the interpreter ended before it got to this snippet. Ask again".into()),
            ));
        }
    }

    /// Ends a snippet that has yet to start, if this is the tag of one.
    pub(super) fn withdraw_snippet(&mut self, tag: u64) {
        for interpreter in &mut self.interpreters {
            if let Some(index) = interpreter.waiting.iter().position(|(spawn, _)| spawn.tag == tag) {
                interpreter.waiting.remove(index);
                self.tasks.entry(tag).and_modify(|task| task.status = Some(Signal::TERM.as_raw()));
            }
        }
    }
}
