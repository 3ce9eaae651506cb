//! A cgroup for each session, beneath the supervisor's own, where the host allows one.
//!
//! The launcher makes it and opens its files. The keeper inherits those, and so needs no right to the tree.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sandbox_profiles::profile::Limits;

use crate::{Launch, Share};

const MOUNT: &str = "/sys/fs/cgroup";
const SUPERVISOR: &str = "execgate-supervisor";
const SESSION: &str = "execgate-session-";
const MOST_PIDS: u64 = 1 << 22;
const CPU_PERIOD_US: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Controller {
    Memory,
    Pids,
    Cpu,
}

impl Controller {
    const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    /// The file that sets the limit, and the one that counts how often it was hit.
    fn files(self, unified: bool) -> (&'static str, &'static str) {
        match (self, unified) {
            (Self::Memory, true) => ("memory.max", "memory.events"),
            (Self::Memory, false) => ("memory.limit_in_bytes", "memory.oom_control"),
            (Self::Pids, _) => ("pids.max", "pids.events"),
            (Self::Cpu, true) => ("cpu.max", "cpu.stat"),
            (Self::Cpu, false) => ("cpu.cfs_quota_us", "cpu.stat"),
        }
    }
}

/// This process's folder in the hierarchy that has `controller`; the empty name means cgroup v2.
fn own_folder(controller: &str) -> Option<PathBuf> {
    let listing = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = listing.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    Some(Path::new(MOUNT).join(controller).join(path.trim_start_matches('/')))
}

/// A v2 cgroup can have limited children only while it has no process itself. A supervisor that is alone in
/// one it may write to has been delegated it, and steps down into a child.
pub fn take_delegation() -> io::Result<()> {
    let Some(own) = own_folder("") else { return Ok(()) };
    if fs::read_to_string(own.join("cgroup.procs"))?.trim() != std::process::id().to_string() {
        return Ok(());
    }
    fs::create_dir_all(own.join(SUPERVISOR))?;
    fs::write(own.join(SUPERVISOR).join("cgroup.procs"), "0")?;
    for controller in Controller::ALL {
        // One that was not delegated is refused, and `enforced` then names its stand-in.
        let _ = fs::write(own.join("cgroup.subtree_control"), format!("+{}", controller.name()));
    }
    Ok(())
}

/// Where sessions' cgroups go.
pub(crate) struct Hierarchies {
    parents: Vec<(Controller, PathBuf, bool)>,
    made: u64,
}

impl Hierarchies {
    pub fn find() -> Self {
        let unified =
            own_folder("").map(|own| if own.ends_with(SUPERVISOR) { own.with_file_name("") } else { own });
        let enabled =
            unified.as_ref().and_then(|own| fs::read_to_string(own.join("cgroup.subtree_control")).ok());
        let parent = |controller: Controller| {
            let is_unified = enabled
                .iter()
                .flat_map(|names| names.split_whitespace())
                .any(|name| name == controller.name());
            let folder = if is_unified { unified.clone() } else { own_folder(controller.name()) };
            Some((controller, folder?, is_unified))
        };
        let parents: Vec<_> = Controller::ALL.into_iter().filter_map(parent).collect();
        for (_, folder, _) in &parents {
            remove_abandoned(folder);
        }
        Self { parents, made: 0 }
    }

    pub fn make(&mut self, launch: &Launch) -> Cgroup {
        self.made += 1;
        let mut cgroup = Cgroup::default();
        for (controller, parent, unified) in &self.parents {
            let mut add = || {
                let mut folder = parent.join(format!("{SESSION}{}-{}", std::process::id(), self.made));
                if let Some(share) = launch.share {
                    let user =
                        parent.join(format!("{SESSION}{}-user-{}", std::process::id(), launch.caller.uid));
                    folder = user.join(self.made.to_string());
                    cgroup.add_user(*controller, user, *unified, share)?;
                }
                cgroup.add(*controller, folder, *unified)
            };
            // Having a CPU cgroup at all changes how a build is scheduled, so only a limit or a share gets one.
            let is_wanted = launch.limit_cpus || launch.share.is_some() || *controller != Controller::Cpu;
            if is_wanted && let Err(error) = add() {
                tracing::debug!("no {} cgroup beneath {}: {error}", controller.name(), parent.display());
            }
        }
        cgroup
    }
}

/// Removes the empty cgroups of launchers that were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let launcher = name.to_str().and_then(|name| name.strip_prefix(SESSION)?.split_once('-'));
        if launcher.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            fs::read_dir(entry.path())
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|inner| _ = fs::remove_dir(inner.path()));
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// One session's cgroup. The launcher drops it, and so removes it, once the keeper is gone.
#[derive(Default)]
pub(crate) struct Cgroup {
    folders: Vec<PathBuf>,
    /// A process joins by writing to each of these.
    entrances: Vec<File>,
    controls: Vec<Control>,
}

struct Control {
    controller: Controller,
    unified: bool,
    limit: File,
    events: File,
}

impl Cgroup {
    /// The parent of all one user's sessions. It holds their share, and weighs as much as any other user's.
    fn add_user(
        &mut self,
        controller: Controller,
        folder: PathBuf,
        unified: bool,
        share: Share,
    ) -> io::Result<()> {
        fs::create_dir_all(&folder)?;
        self.folders.insert(0, folder.clone());
        if unified {
            fs::write(folder.join("cgroup.subtree_control"), format!("+{}", controller.name()))?;
        } else if controller == Controller::Memory {
            // Cgroup v1 swaps by the setting of the group that is at its limit.
            let _ = fs::write(folder.join("memory.swappiness"), "0");
        }
        let most = match controller {
            Controller::Memory => share.memory.0,
            Controller::Pids => share.processes.get().min(MOST_PIDS),
            Controller::Cpu => return Ok(()),
        };
        fs::write(folder.join(controller.files(unified).0), most.to_string())
    }

    fn add(&mut self, controller: Controller, folder: PathBuf, unified: bool) -> io::Result<()> {
        let for_writing = |name| File::options().write(true).open(folder.join(name));
        if !self.folders.contains(&folder) {
            fs::create_dir(&folder)?;
            self.folders.push(folder.clone());
            // Moving one thread through `tasks` skips a machine-wide lock that takes milliseconds.
            self.entrances.push(for_writing(if unified { "cgroup.procs" } else { "tasks" })?);
        }
        if controller == Controller::Memory {
            // With swap, the limit would only slow a runaway down. A kernel without swap lacks the file.
            let _ =
                fs::write(folder.join(if unified { "memory.swap.max" } else { "memory.swappiness" }), "0");
        }
        let (limit, events) = controller.files(unified);
        self.controls.push(Control {
            controller,
            unified,
            limit: for_writing(limit)?,
            events: File::open(folder.join(events))?,
        });
        Ok(())
    }

    pub fn entrances(&self) -> Vec<BorrowedFd<'_>> {
        self.entrances.iter().map(AsFd::as_fd).collect()
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let controls =
            self.controls.iter().flat_map(|control| [control.limit.as_fd(), control.events.as_fd()]);
        self.entrances().into_iter().chain(controls).collect()
    }

    fn control(&self, controller: Controller) -> Option<&Control> {
        self.controls.iter().find(|control| control.controller == controller)
    }

    /// What `enforced` calls this controller, if the session has it.
    pub fn version(&self, controller: Controller) -> Option<&'static str> {
        self.control(controller).map(|control| if control.unified { "cgroup-v2" } else { "cgroup-v1" })
    }

    pub fn set(&self, limits: &Limits) -> io::Result<()> {
        for control in &self.controls {
            let value = match control.controller {
                Controller::Memory => limits.memory.map(|size| size.0),
                Controller::Pids => limits.processes.map(|most| most.get().min(MOST_PIDS)),
                Controller::Cpu => limits.cpus.map(|cpus| cpus.get().min(MOST_PIDS) * CPU_PERIOD_US),
            };
            let none = if control.unified || control.controller == Controller::Pids { "max" } else { "-1" };
            control.limit.write_all_at(value.map_or(none.into(), |value| value.to_string()).as_bytes(), 0)?;
        }
        Ok(())
    }

    /// How many processes the kernel has killed for memory, or how many forks it has refused.
    pub fn hits(&self, controller: Controller) -> u64 {
        let key = if controller == Controller::Memory { "oom_kill " } else { "max " };
        let mut text = [0; 512];
        let length = self.control(controller).and_then(|control| control.events.read_at(&mut text, 0).ok());
        let text = str::from_utf8(&text[..length.unwrap_or(0)]).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A user's folder goes with its last session.
        for folder in self.folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}
