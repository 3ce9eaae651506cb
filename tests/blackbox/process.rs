//! Running a command under a time limit, and looking at what it did.

use std::fs::{File, Permissions};
use std::io::{Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Long enough for a loaded machine, since only a failing test waits this long.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Polls until the condition holds, and fails the test with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until there is a value, and fails the test with `what` if there never is.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(TIME_LIMIT, probe) else {
        panic!("gave up after {TIME_LIMIT:?} waiting for: {what}")
    };
    value
}

fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    // For an emulated machine.
    let limit = limit * std::env::var("SLOWDOWN").map_or(1, |times| times.parse().unwrap());
    let start = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || start.elapsed() > limit {
            return value;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}

/// Ways to run a [`Command`] that capture its output and cannot hang a test.
pub trait Launch {
    /// Starts it in the background, in a process group of its own.
    fn start(&mut self) -> Running;

    /// Runs it to its end.
    #[track_caller]
    fn finish(&mut self) -> Output {
        self.start().finish()
    }

    /// Gives it these bytes as its standard input.
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        let (stdout, stderr) = (capture(), capture());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap()).process_group(0);
        let description = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let child = self.spawn().unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Running { child, description, stdout, stderr }
    }

    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut file = capture();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.stdin(file)
    }
}

/// A file, because a background child would hold a pipe open. Any user can reopen it as `/dev/stdout`.
fn capture() -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_permissions(Permissions::from_mode(0o666)).unwrap();
    file
}

/// Reads without moving the offset, which the child shares.
fn captured(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A command in the background. If it still runs when this is dropped, its group is killed.
pub struct Running {
    child: Child,
    description: String,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be another process's.
        assert!(self.is_running(), "{} has already ended: {}", self.description, self.stderr());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The pipe to a command that was started with `stdin(Stdio::piped())`.
    #[track_caller]
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is not a pipe")
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text(&captured(&self.stdout))
    }

    pub fn stderr(&self) -> String {
        text(&captured(&self.stderr))
    }

    /// Waits for its end, and fails the test after [`TIME_LIMIT`].
    #[track_caller]
    pub fn finish(self) -> Output {
        match self.finish_within(TIME_LIMIT) {
            Ok(output) => output,
            Err(complaint) => panic!("{complaint}"),
        }
    }

    /// Waits for its end, or kills it and describes the hang.
    pub fn finish_within(mut self, limit: Duration) -> Result<Output, String> {
        let Some(status) = poll(limit, || self.child.try_wait().unwrap()) else {
            let (stdout, stderr) = (self.stdout(), self.stderr());
            return Err(format!(
                "hung for {limit:?}: {}; stdout {stdout:?}, stderr {stderr:?}",
                self.description
            ));
        };
        let stdout_bytes = captured(&self.stdout);
        Ok(Output {
            status: status.code().or(status.signal().map(|signal| -signal)).unwrap(),
            stdout: text(&stdout_bytes),
            stderr: self.stderr(),
            stdout_bytes,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            // The child may have left its group, so it is killed by its own id too.
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// What a finished command did.
#[derive(Clone)]
pub struct Output {
    /// Its exit code, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Output {
    /// Fails the test, showing the output, unless the command ended with this status.
    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}, but got {self:?}");
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    /// Standard output, parsed as one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_slice(&self.stdout_bytes) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}): {self:?}"),
        }
    }
}

impl std::fmt::Debug for Output {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (stdout, stderr) = (ending(&self.stdout), ending(&self.stderr));
        write!(formatter, "status {}, stdout {stdout:?}, stderr {stderr:?}", self.status)
    }
}

/// Enough of an output to explain a failure.
fn ending(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(1500))..]
}
