//! Starts a command in the jail that its plan calls for.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;

use sandbox_profiles::profile::Limits;
use sandbox_profiles::{Error, LANDLOCK_COVERS_SOCKET_FILES, Result, Step};

use super::Keeper;
use crate::tasks::{NAMESPACE_GRACE, Task};
use crate::{Notice, Run, Runner, Setup, doors, file_tools, git, interpreters};

pub(super) const FIRST_KILLED: &str = "the jail's first process was killed";

fn as_started(sent: io::Result<()>) -> Result<()> {
    match sent.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Err(Error(FIRST_KILLED.into())),
        _ => sent.step("start the command in its jail"),
    }
}

impl Keeper<'_> {
    pub(super) fn start(
        &mut self,
        Run { mut spawn, setup, runner, window, is_planned, files }: Run,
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
        let (writes_copy, writes_host) = (
            setup.on_copy && !setup.view && !setup.is_preview,
            !setup.view && !setup.on_copy && !setup.is_preview && self.reduced.is_none(),
        );
        if let Some((copy, _)) = self.copy.as_mut().filter(|_| writes_copy) {
            copy.held.begin()?;
        }
        self.previews
            .iter_mut()
            .filter(|preview| preview.jail == id)
            .for_each(|preview| preview.tag = Some(spawn.tag));
        self.prepare()?;
        if !setup.view {
            self.stage.refresh_caches();
        }
        for (name, content) in &files {
            doors::publish(name, content).step(format_args!("give the jail its {name}"))?;
        }
        self.open_door(id, spawn.tag)?;
        let path = setup.variables.get("PATH");
        match runner {
            Runner::AsGiven => {}
            Runner::Python => interpreters::choose(&mut spawn, None, path)?,
            Runner::Snippet(_) => {
                let own = self.jails.get(id).and_then(|jail| {
                    interpreters::of_project(spawn.cwd.as_ref(), &self.site.workspace, &jail.plan)
                });
                interpreters::choose(&mut spawn, own, path)?
            }
        }
        spawn.env.extend(CString::new(git::settings::variable(self.settings())));
        self.reduced.iter().for_each(|reduced| reduced.move_in(&mut spawn));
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
        let mut task = Task::new(id, writes_host, !self.stage.is_scratch_full());
        task.writes_copy = writes_copy;
        if matches!(runner, Runner::Snippet(Some(_))) {
            task.grace = NAMESPACE_GRACE;
        }
        match runner {
            Runner::Snippet(namespace) if setup.rights.is_empty() && !setup.is_preview => self
                .start_snippet(id, namespace, spawn, descriptors)?
                .into_iter()
                .for_each(|hint| task.hint(hint)),
            // Nothing stays warm in a jail that has one request's rights.
            Runner::Snippet(_) => {
                as_started(jail.spawn(interpreters::with_driver(spawn, "once"), descriptors))?
            }
            Runner::AsGiven | Runner::Python => as_started(jail.spawn(spawn, descriptors))?,
        }
        self.tasks.insert(tag, task);
        if writes_host {
            self.is_suspect = true;
            self.activity.note_spawn();
        }
        let enforced = self.enforced(&setup, limits, abi);
        let started =
            Notice::Started { tag, enforced, kept_bytes: limits.output.map_or(u64::MAX, |size| size.0) };
        self.tell_with(&started, master.as_slice());
        Ok(())
    }

    /// The layers in force, and after `gap:` what an old kernel leaves to no layer.
    fn enforced(&self, setup: &Setup, mut limits: Limits, abi: u32) -> Vec<String> {
        let is_full = self.reduced.is_none();
        let namespaces = "user-namespace mount-namespace pid-namespace ipc-namespace uts-namespace network-namespace new-root";
        let layers = [
            (if is_full { namespaces } else { execgate_protocol::REDUCED }, true),
            ("no-capabilities landlock seccomp scrubbed-environment", true),
            (&format!("landlock-abi-{abi}"), true),
            ("read-only-view", setup.view),
            ("workspace-guard", is_full && !setup.view),
            (execgate_protocol::ON_COPY, setup.on_copy || setup.is_preview),
            ("gap:sockets-in-granted-folders", is_full && !setup.view && abi < LANDLOCK_COVERS_SOCKET_FILES),
        ];
        limits.scratch = limits.scratch.filter(|_| is_full);
        let names = layers.into_iter().filter(|(_, holds)| *holds).flat_map(|(names, _)| names.split(' '));
        names.map(String::from).chain(self.meter.enforced(&limits, is_full)).collect()
    }

    /// Tells the supervisor who is about to use the jail's door, and the first time gives it the listeners.
    fn open_door(&mut self, jail: u64, tag: u64) -> Result<()> {
        let Some(kept) = self.jails.all.iter_mut().find(|kept| kept.id == jail) else { return Ok(()) };
        let Some(ports) = &kept.jail.plan.door else { return Ok(()) };
        let mut entrances = Vec::new();
        for port in ports.iter().copied().map(Some).chain([None]).filter(|_| !kept.has_open_door) {
            let number = port.unwrap_or(doors::PROXY_PORT);
            entrances.push((
                port,
                doors::listen(&kept.jail, number).step(format_args!("open port {number} in the jail"))?,
            ));
        }
        kept.has_open_door = true;
        self.tell(&Notice::Door { jail, tag });
        for (port, listeners) in entrances {
            self.tell_with(&Notice::Entrance { jail, port }, &listeners);
        }
        Ok(())
    }
}
