//! What a supervisor and its descendants hold, as the host sees it.

use std::fs;

use crate::family::Process;
use crate::process::wait_for;
use crate::world::World;

#[derive(Debug, PartialEq)]
pub struct Counts {
    processes: usize,
    zombies: usize,
    descriptors: usize,
    mounts: usize,
    cgroups: usize,
}

#[derive(Debug)]
pub struct Holdings {
    pub counts: Counts,
    /// Anonymous memory.
    pub memory_kib: u64,
}

/// `top` and its descendants, zombies included.
pub fn tree(top: Process) -> Vec<Process> {
    let parents: Vec<_> = Process::all()
        .filter_map(|process| Some((process, Process(process.field("PPid")?.parse().ok()?))))
        .collect();
    let (mut found, mut next) = (vec![top], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(_, its)| *its == parent).map(|(child, _)| *child));
        next += 1;
    }
    found
}

fn has_role(process: Process, role: &str) -> bool {
    process.arguments().get(1).is_some_and(|given| given == role)
}

fn names_in(folder: String) -> impl Iterator<Item = String> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name().display().to_string())
}

fn cgroups_of(launcher: Process) -> usize {
    let (listing, prefix) = (launcher.file("cgroup"), format!("execgate-session-{}-", launcher.0));
    let own = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    own.flat_map(|(controllers, path)| {
        names_in(format!("/sys/fs/cgroup/{controllers}{}", path.trim_end_matches("execgate-supervisor")))
    })
    .filter(|name| name.starts_with(&prefix))
    .count()
}

impl Holdings {
    pub fn of(world: &World, supervisor: Process) -> Self {
        assert!(supervisor.is_alive(), "the supervisor has gone");
        let all = tree(supervisor);
        let sum = |count: &dyn Fn(Process) -> usize| all.iter().copied().map(count).sum::<usize>();
        let counts = Counts {
            processes: all.len(),
            zombies: sum(&|process| usize::from(!process.is_alive())),
            descriptors: sum(&|process| names_in(format!("/proc/{}/fd", process.0)).count()),
            mounts: sum(&|process| process.file("mountinfo").matches(world.unique_name()).count()),
            cgroups: all.iter().copied().find(|process| has_role(*process, "launcher")).map_or(0, cgroups_of),
        };
        let kib = |process: &Process| process.field("RssAnon")?.strip_suffix(" kB")?.parse::<u64>().ok();
        Self { counts, memory_kib: all.iter().filter_map(kib).sum() }
    }

    /// Once the last client's connection is closed and the job has started.
    pub fn when_still(world: &World, supervisor: Process) -> Self {
        wait_for("the supervisor to rest", || {
            let before = Self::of(world, supervisor);
            let is_asleep =
                |process: &Process| process.field("State").is_some_and(|state| state.starts_with('S'));
            let all = tree(supervisor);
            let is_still = all.iter().all(is_asleep)
                && all.iter().any(|process| process.field("Name").as_deref() == Some("sleep"));
            Some(Self::of(world, supervisor)).filter(|after| is_still && after.counts == before.counts)
        })
    }
}
