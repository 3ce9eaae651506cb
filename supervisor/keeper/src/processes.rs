//! The processes of a session, as the keeper sees them: it takes no jail's word for them.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, Signal};
use sandbox_profiles::mounts::new_filesystem;
use sandbox_profiles::{Result, Step, sys};

/// A `/proc` of the keeper's PID namespace, which holds every jail of the session.
pub struct Processes(OwnedFd);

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
    pub fn new() -> Result<Self> {
        let proc = new_filesystem("proc", &[("subset", "pid")], MountAttrFlags::empty())
            .step("mount a private /proc");
        let cure = "In a container, /proc must not be partly masked (for Docker, --security-opt systempaths=unconfined)";
        Ok(Self(proc.map_err(|error| error.cure(cure))?))
    }

    /// Every process but the keeper and those in `except`.
    pub fn list(&self, except: &[i32]) -> Census {
        let mut census = Census { processes: Vec::new(), is_complete: true };
        for pid in self.numbers(".").into_iter().filter(|pid| *pid != 1 && !except.contains(pid)) {
            match sys::tag_of(pid) {
                Ok(tag) => census.processes.push(Process { pid, tag }),
                Err(_) => census.is_complete = false,
            }
        }
        census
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
        rustix::fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty()).map(File::from)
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
