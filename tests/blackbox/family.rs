//! Finding a world's own processes from the host.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::process::{Launch, Running, wait_for, wait_until};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    pub fn all() -> impl Iterator<Item = Self> {
        fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .map(Self)
    }

    /// One of its files in `/proc`, or nothing if it has ended.
    pub fn file(self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{name}", self.0)).unwrap_or_default())
            .into_owned()
    }

    /// A line of its `status` file.
    pub fn field(self, name: &str) -> Option<String> {
        let status = self.file("status");
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }

    pub fn arguments(self) -> Vec<String> {
        self.file("cmdline").split_terminator('\0').map(String::from).collect()
    }

    pub fn is_alive(self) -> bool {
        self.field("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    pub fn children(self) -> Vec<Self> {
        Self::all()
            .filter(|other| other.field("PPid") == Some(self.0.to_string()) && other.is_alive())
            .collect()
    }

    pub fn descendants(self) -> Vec<Self> {
        self.children().into_iter().flat_map(|child| [vec![child], child.descendants()].concat()).collect()
    }

    #[track_caller]
    pub fn only_child(self) -> Self {
        let children = self.children();
        assert_eq!(children.len(), 1, "the children of {self:?}");
        children[0]
    }

    #[track_caller]
    pub fn signal(self, signal: Signal) {
        kill_process(Pid::from_raw(self.0.try_into().unwrap()).unwrap(), signal).unwrap();
    }

    #[track_caller]
    pub fn await_end(self) {
        wait_until(&format!("the end of {self:?} {:?}", self.arguments()), || !self.is_alive());
    }

    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        self.await_end();
    }
}

impl World {
    #[track_caller]
    pub fn supervisor(&self) -> Process {
        Process(self.status()["pid"].as_u64().expect("a supervisor runs").try_into().unwrap())
    }

    /// The supervisor's child with this role: `screen` or `launcher`.
    #[track_caller]
    pub fn helper(&self, role: &str) -> Process {
        let supervisor = self.supervisor();
        let has_role = |child: &Process| child.arguments().get(1).is_some_and(|given| given == role);
        wait_for(role, || supervisor.children().into_iter().find(has_role))
    }

    pub fn has_helper(&self, role: &str) -> bool {
        self.supervisor()
            .children()
            .iter()
            .any(|child| child.arguments().get(1).is_some_and(|given| given == role))
    }

    /// Every process that was started to serve this world's `EXECGATE_HOME`.
    pub fn supervisors(&self) -> Vec<Process> {
        let home = self.execgate_home.display().to_string();
        Process::all().filter(|process| process.arguments().get(2) == Some(&home)).collect()
    }

    /// Runs a command that serves in the foreground, and returns once it listens.
    #[track_caller]
    pub fn serve(&self, command: &mut std::process::Command) -> Running {
        let mut server = command.start();
        wait_until("the supervisor to listen", || {
            assert!(server.is_running(), "it did not start: {}", server.stderr());
            server.stderr().contains("listening")
        });
        server
    }

    /// Serves in a user namespace that allows so many inotify instances. The machine's own limit stays as it is.
    #[track_caller]
    pub fn serve_with_inotify(&self, instances: usize) -> Running {
        let script = format!(
            "echo {instances} > /proc/sys/user/max_inotify_instances && exec {:?} serve",
            self.binary()
        );
        self.serve(self.command("unshare").args(["--map-root-user", "bash", "-c", &script]))
    }

    /// A shell command that sleeps under a name which [`World::sleeping`] finds.
    pub fn sleeper(&self, name: &str) -> String {
        format!("(exec -a {}-{name} sleep 120)", self.unique_name())
    }

    pub fn sleeping(&self, name: &str) -> Option<Process> {
        let name = format!("{}-{name}", self.unique_name());
        Process::all().find(|process| process.arguments().first() == Some(&name))
    }

    #[track_caller]
    pub fn await_sleeper(&self, name: &str) -> Process {
        wait_for(&format!("the sleeper `{name}`"), || self.sleeping(name))
    }
}
