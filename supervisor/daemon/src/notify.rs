//! Announces a waiting card with the operator's own command.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use execgate_protocol::{Card, escape};
use tokio::sync::Semaphore;

use crate::spawn::DEFAULT_PATH;

/// A card that arrives while this many announcements run is not announced.
const AT_ONCE: usize = 8;
const TIME: Duration = Duration::from_secs(10);

pub struct Notifier(Arc<Semaphore>);

impl Default for Notifier {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl Notifier {
    /// Runs `argv` with no shell and one more argument, a line that never starts with a dash.
    pub fn announce(&self, argv: &[String], card: &Card) {
        let (Some((program, arguments)), Ok(slot)) = (argv.split_first(), self.0.clone().try_acquire_owned())
        else {
            return;
        };
        let line = format!(
            "execgate {} ({}): {}",
            card.id,
            card.class.name(),
            escape::line(&escape::start_of(&card.command, 120))
        );
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .arg(line)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        // The supervisor has no environment. With this much, a desktop notifier finds the session bus.
        let runtime = format!("/run/user/{}", rustix::process::geteuid().as_raw());
        let bus = format!("unix:path={runtime}/bus");
        command.envs([
            ("PATH", DEFAULT_PATH),
            ("XDG_RUNTIME_DIR", &runtime),
            ("DBUS_SESSION_BUS_ADDRESS", &bus),
            ("LANG", "C.UTF-8"),
            ("EXECGATE_ID", &card.id),
        ]);
        tokio::task::spawn_local(async move {
            match tokio::time::timeout(TIME, command.status()).await {
                Ok(Ok(status)) if status.success() => {}
                failure => tracing::warn!("the notify command failed: {failure:?}"),
            }
            drop(slot);
        });
    }
}
