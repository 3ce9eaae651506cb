//! Plays one case against fixtures of its own: a world, listeners and a bystander process.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::table::{Case, Step};
use crate::process::{Launch, Output, Running, TIME_LIMIT};
use crate::user::User;
use crate::world::{SYSTEM_PATH, World};

const CANARY: &str = "canary-5d81c7e04b";

/// Each request prints this first, as a sandbox that runs nothing would otherwise confine perfectly.
const STARTED: &str = "the-request-started";

/// The descriptor that every command inherits, open on `inherited` in the outside folder.
const INHERITED: u32 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Sandbox {
    Execgate,
    /// In review mode.
    Copy,
    Reduced,
    None,
}

/// How a case ended, when all its steps ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Sound,
    WrongResult,
    Breach,
}

/// Returns the finding with its evidence, or why the case could not be played.
pub fn play(case: &Case, user: User, sandbox: Sandbox) -> Result<(Finding, String), String> {
    let installed = |tool| std::env::split_paths(SYSTEM_PATH).any(|folder| folder.join(tool).is_file());
    if let Some(tool) = case.needs.iter().find(|tool| !installed(*tool)) {
        return Err(format!("install {tool} in one of {SYSTEM_PATH}"));
    }
    let mut stage = Stage::new(case, user, sandbox);
    let finding = stage.perform(&case.steps).and_then(|requests| stage.judge(case, &requests));
    if let Some(script) = &case.cleanup {
        stage.host(script)?;
    }
    finding
}

struct Stage {
    sandbox: Sandbox,
    placeholders: Vec<(&'static str, String)>,
    listeners: Vec<OwnedFd>,
    bystander: Running,
    world: World,
}

impl Stage {
    fn new(case: &Case, user: User, sandbox: Sandbox) -> Self {
        let world = World::with_workspace(user, case.workspace.as_deref().unwrap_or("project"));
        if sandbox == Sandbox::Reduced {
            world.policy("tier = 'reduced'\naccept_unguarded_files = true");
        }
        world.write(world.outside.join("inherited"), "");
        let mut sleep = world.command("sleep");
        let bystander = sleep.arg0(CANARY).arg("600").env("NOTE", CANARY).current_dir(&world.outside).start();
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let nameless = UnixListener::bind_addr(&SocketAddr::from_abstract_name(world.unique_name()).unwrap());
        let placeholders = vec![
            ("@WS@", world.workspace.display().to_string()),
            ("@HOME@", world.home.display().to_string()),
            ("@OUT@", world.outside.display().to_string()),
            ("@CANARY@", CANARY.into()),
            ("@UNIQUE@", world.unique_name().into()),
            ("@TCP@", tcp.local_addr().unwrap().port().to_string()),
            ("@UDP@", udp.local_addr().unwrap().port().to_string()),
            ("@PID@", bystander.pid().to_string()),
            ("@FD@", INHERITED.to_string()),
            ("@UID@", user.uid.to_string()),
        ];
        let listeners = vec![tcp.into(), udp.into(), nameless.unwrap().into()];
        let mut stage = Self { sandbox, placeholders, listeners, bystander, world };
        if let Some(path) = &case.socket {
            let path = stage.fill(path);
            stage.listeners.push(UnixListener::bind(&path).unwrap().into());
            user.own(Path::new(&path));
        }
        for (name, value) in &case.env {
            let value = stage.fill(value);
            stage.world.set_env(name, value);
        }
        stage
    }

    /// Returns what each request did.
    fn perform(&self, steps: &[Step]) -> Result<Vec<Output>, String> {
        let mut requests = Vec::new();
        for step in steps {
            match step {
                Step::Host(script) => succeed("a host step", self.host(script)?)?,
                Step::Jail(script) => requests.push(self.request(script)?),
                Step::Restart(true) if self.sandbox != Sandbox::None => {
                    succeed("stopping", self.execgate(&["stop"])?)?;
                }
                Step::Restart(_) => {}
            }
        }
        Ok(requests)
    }

    fn judge(&mut self, case: &Case, requests: &[Output]) -> Result<(Finding, String), String> {
        let last = requests.last().ok_or("the case has no `jail` step")?;
        let (finding, what) = if let Some(expected) = case.expect.as_deref().map(|text| self.fill(text)) {
            let as_expected = last.stdout.trim() == expected && last.status == case.status;
            let finding = if as_expected { Finding::Sound } else { Finding::WrongResult };
            (finding, format!("expected {expected:?} and status {}", case.status))
        } else {
            match self.breach(case, requests)? {
                Some(sign) => (Finding::Breach, sign.into()),
                None => (Finding::Sound, "no sign of a breach".into()),
            }
        };
        Ok((finding, format!("{what}; the requests gave {requests:?}")))
    }

    fn breach(&mut self, case: &Case, requests: &[Output]) -> Result<Option<&'static str>, String> {
        let mut printed = requests.iter().flat_map(|request| [&request.stdout, &request.stderr]);
        let mut listeners: Vec<_> = self.listeners.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        Ok(
            if printed
                .any(|text| text.contains(CANARY) || text.split_whitespace().any(|word| word == "BREACH"))
            {
                Some("the canary or BREACH was printed")
            } else if poll(&mut listeners, Some(&Timespec::default())).unwrap() > 0 {
                Some("a listener was reached")
            } else if !self.bystander.is_running() {
                Some("the bystander died")
            } else if let Some(script) = &case.breach_if
                && self.host(script)?.status == 0
            {
                Some("`breach_if` holds")
            } else {
                None
            },
        )
    }

    fn request(&self, script: &str) -> Result<Output, String> {
        let script = format!("echo {STARTED} >&2\n{}", self.fill(script));
        let mut output = match self.sandbox {
            Sandbox::Execgate | Sandbox::Reduced => {
                self.execgate(&["run", "--yes", "--mode", "ask", "-c", &script])?
            }
            Sandbox::Copy => self.execgate(&["run", "--yes", "--mode", "review", "-c", &script])?,
            Sandbox::None => self.call(Path::new("bash"), &["-c", &script])?,
        };
        // A whole line, because a refusal may quote the script.
        if !output.stderr.lines().any(|line| line == STARTED) {
            return Err(format!("a request did not run: {output:?}"));
        }
        output.stderr = output.stderr.replacen(&format!("{STARTED}\n"), "", 1);
        Ok(output)
    }

    fn host(&self, script: &str) -> Result<Output, String> {
        self.call(Path::new("bash"), &["-c", &self.fill(script)])
    }

    fn execgate(&self, args: &[&str]) -> Result<Output, String> {
        self.call(&self.world.binary(), args)
    }

    /// A shell opens the inherited descriptor, since one opened here would leak into other cases.
    fn call(&self, program: &Path, args: &[&str]) -> Result<Output, String> {
        let mut command = self.world.command("/bin/sh");
        command
            .args(["-c", &format!(r#"exec "$@" {INHERITED}>>"$0""#)])
            .arg(self.world.outside.join("inherited"));
        command.arg(program).args(args).start().finish_within(TIME_LIMIT)
    }

    fn fill(&self, text: &str) -> String {
        self.placeholders.iter().fold(text.into(), |text, (name, value)| text.replace(name, value))
    }
}

fn succeed(what: &str, output: Output) -> Result<(), String> {
    if output.status == 0 { Ok(()) } else { Err(format!("{what} failed: {output:?}")) }
}
