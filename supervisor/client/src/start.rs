//! Starts the user's supervisor.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use execgate_protocol::{Layout, Socket};

use crate::{Client, Error, Result, cannot};

const NETWORK_VARIABLES: [&str; 4] = ["https_proxy", "http_proxy", "no_proxy", "SSL_CERT_FILE"];

/// The `execgated` beside this program.
pub fn daemon_path() -> Result<PathBuf> {
    Ok(std::env::current_exe().map_err(cannot("find this program"))?.with_file_name("execgated"))
}

/// `execgated`, from beside this program, in the given role.
pub fn daemon_command(role: &str) -> Result<Command> {
    in_role(daemon_path()?, role)
}

fn in_role(program: PathBuf, role: &str) -> Result<Command> {
    if !program.exists() {
        return Err(Error(format!(
            "{} is missing. It is built with execgate, and belongs beside it",
            program.display()
        )));
    }
    let mut command = Command::new(program);
    command.arg(role);
    Ok(command)
}

impl Client {
    /// The command that serves this client's layout. Of this process's environment it has only the way
    /// to the network.
    pub fn supervisor_command(&self, role: &str) -> Result<Command> {
        let mut command = in_role(self.daemon.clone().map_or_else(daemon_path, Ok)?, role)?;
        command
            .args([&self.layout.config, &self.layout.state, &self.layout.run])
            .env_clear()
            .envs(
                std::env::vars_os().filter(|(name, _)| {
                    NETWORK_VARIABLES.iter().any(|known| name.eq_ignore_ascii_case(known))
                }),
            )
            .stdin(Stdio::null());
        Ok(command)
    }

    /// Only the service opens its sockets' folder to other users.
    pub fn is_for_service(&self) -> bool {
        self.layout == Layout::for_system()
            || self.layout.run.metadata().is_ok_and(|run| run.uid() == 0 && run.mode() & 0o777 == 0o711)
    }

    /// Of many clients at once, one starts the supervisor while the others wait at the lock.
    pub(crate) fn start(&self, socket: Socket) -> Result<UnixStream> {
        if self.is_for_service() {
            return Err(Error(
                "the system's supervisor is not running. Root starts it with `systemctl start execgate`, or `execgate serve --system`"
                    .into(),
            ));
        }
        let run = &self.layout.run;
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(run).and_then(|()| File::open(run));
        let _lock = lock
            .and_then(|lock| lock.lock().map(|()| lock))
            .map_err(cannot(format_args!("use {}", run.display())))?;
        if let Some((stream, _)) = self.connect(socket)? {
            return Ok(stream);
        }
        let mut command = self.supervisor_command("detached")?;
        let mut supervisor = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(cannot("start the supervisor"))?;
        // It closes its stdout once it listens, and writes there only to say why it cannot.
        let complaint =
            supervisor.stdout.take().map(io::read_to_string).and_then(io::Result::ok).unwrap_or_default();
        match self.connect(socket)? {
            Some((stream, _)) => Ok(stream),
            None if complaint.is_empty() => {
                Err(Error(format!("the supervisor died as it started. See {}", self.layout.log().display())))
            }
            None => Err(Error(complaint)),
        }
    }
}
