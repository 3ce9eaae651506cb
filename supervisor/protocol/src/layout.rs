//! Where execgate's files are.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// The longest path that fits a socket address.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The folder of `config.toml`.
    pub config: PathBuf,
    /// The ledger, the grants, the log and each workspace's lasting files.
    pub state: PathBuf,
    /// Sockets and locks.
    pub run: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    Request,
    Operator,
}

impl Layout {
    /// A per-user supervisor's sockets lie beside its ledger rather than in `XDG_RUNTIME_DIR`, which
    /// assistants often drop from the environment: one ledger must never have two supervisors.
    pub fn new(config: PathBuf, state: PathBuf) -> Self {
        Self { run: state.join("run"), config, state }
    }

    /// Everything under `EXECGATE_HOME`, if that is set.
    pub fn chosen() -> io::Result<Option<Self>> {
        let Some(home) = std::env::var_os("EXECGATE_HOME").filter(|home| !home.is_empty()) else {
            return Ok(None);
        };
        let home = std::path::absolute(home)?;
        Ok(Some(Self::new(home.clone(), home)))
    }

    pub fn for_user() -> io::Result<Self> {
        let base = |variable, default| {
            let given = std::env::var_os(variable).map(PathBuf::from);
            let default = std::env::home_dir().map(|home| home.join(default));
            let base = given.into_iter().chain(default).find(|path| path.is_absolute());
            base.map(|base| base.join("execgate"))
                .ok_or_else(|| io::Error::other("set HOME or EXECGATE_HOME"))
        };
        Ok(Self::new(base("XDG_CONFIG_HOME", ".config")?, base("XDG_STATE_HOME", ".local/state")?))
    }

    pub fn for_system() -> Self {
        Self {
            config: "/etc/execgate".into(),
            state: "/var/lib/execgate".into(),
            run: "/run/execgate".into(),
        }
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger.db")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("supervisor.log")
    }

    /// Held by the running supervisor.
    pub fn lock(&self) -> PathBuf {
        self.run.join("supervisor.lock")
    }

    pub fn socket(&self, socket: Socket) -> PathBuf {
        self.run.join(socket.file_name())
    }

    /// Calls `action` with a path to `socket` that fits a socket address, however deep the folder is.
    pub fn with_address<T>(
        &self,
        socket: Socket,
        action: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.socket(socket);
        if path.as_os_str().len() <= MAX_SOCKET_PATH {
            return action(&path);
        }
        let folder = File::open(&self.run)?;
        action(Path::new(&format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), socket.file_name())))
    }
}

impl Socket {
    fn file_name(self) -> &'static str {
        match self {
            Self::Request => "request.sock",
            Self::Operator => "operator.sock",
        }
    }
}
