//! Notices when a session has run into one of its limits, and which request is the cause.

use std::collections::HashMap;

use execgate_protocol::Hint;
use sandbox_profiles::profile::Limits;

use crate::cgroups::{Cgroup, Controller};
use crate::processes::{Census, Processes};

/// A limit that has just been hit.
pub struct Breach {
    pub hint: Hint,
    /// The task that uses the most of it, where the keeper can tell.
    pub culprit: Option<u64>,
}

pub struct Meter<'a> {
    cgroup: &'a Cgroup,
    memory_hits: u64,
    process_hits: u64,
}

fn hint(name: &str, amount: Option<impl std::fmt::Display>) -> Hint {
    let amount = amount.map(|amount| format!(" of {amount}")).unwrap_or_default();
    Hint::new(
        &format!("limit-{name}"),
        format!("The session reached its {name} limit{amount}. `limits.{name}` in the profile sets it."),
    )
}

pub fn scratch_hint(limits: &Limits) -> Hint {
    hint("scratch", limits.scratch)
}

pub fn cpu_hint(limits: &Limits) -> Hint {
    hint("cpu_seconds", limits.cpu_seconds)
}

impl<'a> Meter<'a> {
    pub fn new(cgroup: &'a Cgroup) -> Self {
        Self { cgroup, memory_hits: 0, process_hits: 0 }
    }

    /// How each limit is enforced on this host.
    pub fn enforced(&self, limits: &Limits, has_user_namespace: bool) -> Vec<String> {
        let counted =
            if rustix::process::getuid().is_root() || !has_user_namespace { "polled" } else { "rlimit" };
        let ways = [
            ("memory", limits.memory.map(|_| self.cgroup.version(Controller::Memory).unwrap_or("polled"))),
            ("processes", limits.processes.map(|_| self.cgroup.version(Controller::Pids).unwrap_or(counted))),
            ("cpu-seconds", limits.cpu_seconds.map(|_| "rlimit")),
            ("cpus", limits.cpus.and(self.cgroup.version(Controller::Cpu))),
            ("scratch", limits.scratch.map(|_| "tmpfs")),
        ];
        ways.into_iter().filter_map(|(name, way)| Some(format!("{name}:{}", way?))).collect()
    }

    /// Asks the cgroup what it has refused since the last call, or measures where there is none.
    pub fn check(
        &mut self,
        limits: &Limits,
        census: &Census,
        processes: &Processes,
        first_processes: u64,
    ) -> Option<Breach> {
        let (memory_hits, process_hits) =
            (self.cgroup.hits(Controller::Memory), self.cgroup.hits(Controller::Pids));
        let memory = |culprit| Some(Breach { hint: hint("memory", limits.memory), culprit });
        let crowd = |culprit| Some(Breach { hint: hint("processes", limits.processes), culprit });
        if std::mem::replace(&mut self.memory_hits, memory_hits) < memory_hits {
            return memory(None);
        }
        let lacks = |controller| self.cgroup.version(controller).is_none();
        let was_refused = std::mem::replace(&mut self.process_hits, process_hits) < process_hits;
        if !was_refused && !lacks(Controller::Memory) && !lacks(Controller::Pids) {
            return None;
        }
        let measure = |file, names: &[&str], unit: u64| {
            let mut by_tag = HashMap::new();
            for (process, fields) in census
                .processes
                .iter()
                .filter_map(|process| Some((process, processes.fields(process.pid, file)?)))
            {
                *by_tag.entry(process.tag).or_insert(0) +=
                    unit * names.iter().map(|name| fields.number(name)).sum::<u64>();
            }
            by_tag
        };
        // The largest user, if it accounts for most of the limit; otherwise the cause may have ended already.
        let over = |usage: HashMap<u64, u64>, limit: u64| {
            let largest = usage.iter().max_by_key(|(_, used)| **used).map(|(tag, _)| *tag);
            largest.filter(|_| usage.values().sum::<u64>() >= limit)
        };
        let most = limits.processes.map_or(u64::MAX, |most| most.get());
        if was_refused {
            return crowd(over(measure("status", &["Threads"], 1), most / 2));
        }
        // The keeper and the jails' first processes count towards the rlimit.
        if lacks(Controller::Pids)
            && let Some(tag) =
                over(measure("status", &["Threads"], 1), most.saturating_sub(first_processes + 1))
        {
            return crowd(Some(tag));
        }
        // The quick sum counts shared pages once for each process, so the slow one has the last word.
        let limit = limits.memory.filter(|_| lacks(Controller::Memory))?.0;
        over(measure("status", &["RssAnon", "RssShmem"], 1024), limit)?;
        memory(Some(over(measure("smaps_rollup", &["Pss_Anon", "Pss_Shmem"], 1024), limit)?))
    }
}
