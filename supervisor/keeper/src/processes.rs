//! The processes of a session, as the keeper sees them: it takes no jail's word for them.

use std::collections::HashMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, Signal, WaitOptions};
use sandbox_profiles::mounts::new_filesystem;
use sandbox_profiles::{Result, Step, sys};

/// A `/proc` of the keeper's PID namespace, which holds every jail of the session. In the reduced tier it is the
/// host's, and the session's processes are the keeper's descendants.
pub struct Processes {
    proc: OwnedFd,
    is_the_hosts: bool,
}

/// What `stat` says of a process.
pub struct Kin {
    pub parent: i32,
    pub group: i32,
    pub is_dead: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: i32,
    pub tag: u64,
}

pub struct Census {
    pub processes: Vec<Process>,
    /// False if a process ended while it was being counted, as it may have left a child that was not.
    pub is_complete: bool,
}

impl Census {
    pub fn tagged(&self, tag: u64) -> impl Iterator<Item = i32> {
        self.processes.iter().filter(move |process| process.tag == tag).map(|process| process.pid)
    }

    pub fn signal(&self, tag: u64, signal: Signal) {
        for pid in self.tagged(tag).filter_map(Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

impl Processes {
    pub fn new(is_the_hosts: bool) -> Result<Self> {
        if is_the_hosts {
            return Ok(Self { proc: File::open("/proc").step("open /proc")?.into(), is_the_hosts });
        }
        let proc = new_filesystem("proc", &[("subset", "pid")], MountAttrFlags::empty())
            .step("mount a private /proc");
        let cure = "In a container, /proc must not be partly masked (for Docker, --security-opt systempaths=unconfined)";
        Ok(Self { proc: proc.map_err(|error| error.cure(cure))?, is_the_hosts })
    }

    /// Every process but the keeper and those in `except`.
    pub fn list(&self, except: &[i32]) -> Census {
        let mut census = Census { processes: Vec::new(), is_complete: true };
        let all =
            if self.is_the_hosts { self.descendants(&mut census.is_complete) } else { self.numbers(".") };
        for pid in all.into_iter().filter(|pid| *pid != 1 && !except.contains(pid)) {
            match sys::tag_of(pid) {
                Ok(tag) => census.processes.push(Process { pid, tag }),
                Err(_) => census.is_complete = false,
            }
        }
        census
    }

    pub fn kin(&self, pid: i32) -> Option<Kin> {
        let stat = self.fields(pid, "stat")?.0;
        let mut words = stat.rsplit_once(") ")?.1.split(' ');
        // A process whose first thread has ended looks dead too.
        let is_dead = words.next()? == "Z" && self.threads(pid).len() <= 1;
        Some(Kin { is_dead, parent: words.next()?.parse().ok()?, group: words.next()?.parse().ok()? })
    }

    pub fn descends_from(&self, pid: i32, ancestor: i32) -> bool {
        let parent = |pid: &i32| self.kin(*pid).map(|kin| kin.parent);
        std::iter::successors(parent(&pid), parent).take(1 << 16).any(|above| above == ancestor)
    }

    /// The living ones. The keeper adopts those whose jail is gone, and buries them here.
    fn descendants(&self, is_complete: &mut bool) -> Vec<i32> {
        let (own, mut children) = (std::process::id() as i32, HashMap::<i32, Vec<_>>::new());
        for (pid, kin) in self.numbers(".").into_iter().filter_map(|pid| Some((pid, self.kin(pid)?))) {
            children.entry(kin.parent).or_default().push((pid, kin.is_dead));
        }
        let (mut found, mut parents) = (Vec::new(), vec![own]);
        while let Some(parent) = parents.pop() {
            for (pid, is_dead) in children.remove(&parent).unwrap_or_default() {
                parents.push(pid);
                found.extend((!is_dead).then_some(pid));
                if is_dead && parent == own {
                    *is_complete = false;
                    let _ = rustix::process::waitpid(Pid::from_raw(pid), WaitOptions::NOHANG);
                }
            }
        }
        found
    }

    pub fn threads(&self, pid: i32) -> Vec<i32> {
        self.numbers(&format!("{pid}/task"))
    }

    fn numbers(&self, folder: &str) -> Vec<i32> {
        let Ok(folder) = self.open(folder, OFlags::DIRECTORY) else { return Vec::new() };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let (mut listing, mut numbers) = (RawDir::new(folder, &mut buffer), Vec::new());
        while let Some(Ok(entry)) = listing.next() {
            numbers.extend(entry.file_name().to_str().ok().and_then(|name| name.parse::<i32>().ok()));
        }
        numbers
    }

    pub fn open(&self, path: &str, flags: OFlags) -> rustix::io::Result<File> {
        rustix::fs::openat(&self.proc, path, flags | OFlags::CLOEXEC, Mode::empty()).map(File::from)
    }

    /// One of a process's `Name: value` files, or `None` if the process is gone.
    pub fn fields(&self, pid: i32, file: &str) -> Option<Fields> {
        let mut text = vec![0; 4096];
        let length =
            rustix::io::read(self.open(&format!("{pid}/{file}"), OFlags::RDONLY).ok()?, &mut text).ok()?;
        Some(Fields(String::from_utf8_lossy(&text[..length]).into_owned()))
    }
}

pub struct Fields(String);

impl Fields {
    fn word(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
    }

    pub fn number(&self, name: &str) -> u64 {
        self.word(name).and_then(|word| word.parse().ok()).unwrap_or(0)
    }

    /// Whether the thread is running, or is in the middle of work in the kernel.
    pub fn is_busy(&self) -> bool {
        !matches!(self.word("State"), Some("S" | "T" | "t" | "Z" | "X"))
    }
}
