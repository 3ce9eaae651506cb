//! A throwaway home, workspace and supervisor for one test.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::process::{Launch, Output, Running, TIME_LIMIT};
use crate::user::User;

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Not `/tmp`, which a jail replaces and which cases use as something to hide.
const PARENT: &str = "/var/tmp";

/// Its supervisor is stopped and its files are removed when it is dropped.
pub struct World {
    pub user: User,
    /// `HOME`.
    pub home: PathBuf,
    /// Where commands start, inside `home`.
    pub workspace: PathBuf,
    /// A folder outside both.
    pub outside: PathBuf,
    /// `EXECGATE_HOME`, which does not exist at first.
    pub execgate_home: PathBuf,
    env: BTreeMap<String, OsString>,
    base: TempDir,
    binaries: Arc<TempDir>,
}

impl World {
    /// Runs a test in a new world for each of [`User::all`].
    pub fn for_each_user(test: impl Fn(&mut World)) {
        for user in User::all() {
            // Shown only if the test fails.
            println!("as {user:?}");
            test(&mut Self::new(user));
        }
    }

    pub fn new(user: User) -> Self {
        Self::with_workspace(user, "project")
    }

    /// A world whose workspace is at this path under its home.
    pub fn with_workspace(user: User, workspace: &str) -> Self {
        let base = temporary_folder("execgate-", 0o700);
        user.own(base.path());
        let [home, outside, execgate_home] =
            ["home", "outside", "execgate"].map(|name| base.path().join(name));
        let env = BTreeMap::from([
            ("PATH".into(), SYSTEM_PATH.into()),
            ("LANG".into(), "C.UTF-8".into()),
            ("HOME".into(), home.clone().into()),
            ("EXECGATE_HOME".into(), execgate_home.clone().into()),
        ]);
        let workspace = home.join(workspace);
        let world = Self { user, home, workspace, outside, execgate_home, env, base, binaries: binaries() };
        world.make_folder(&world.workspace, 0o755);
        world.make_folder(&world.outside, 0o755);
        world
    }

    /// A file name that no other world has.
    pub fn unique_name(&self) -> &str {
        self.base.path().file_name().and_then(OsStr::to_str).unwrap()
    }

    /// The `execgate` under test, with `execgated` beside it.
    pub fn binary(&self) -> PathBuf {
        self.binaries.path().join("execgate")
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Any program as this world's user, in its workspace, with its variables only and no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.workspace).env_clear().envs(&self.env).stdin(Stdio::null());
        self.user.assume(&mut command);
        command
    }

    /// `execgate` with these arguments, to adjust and then run through [`Launch`].
    pub fn execgate(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        command.args(args);
        command
    }

    /// Runs `execgate` with these arguments to its end.
    #[track_caller]
    pub fn call(&self, args: &[&str]) -> Output {
        self.execgate(args).finish()
    }

    /// Starts `execgate` with these arguments in the background.
    pub fn start(&self, args: &[&str]) -> Running {
        self.execgate(args).start()
    }

    /// Runs a script as one approved request.
    #[track_caller]
    pub fn jail(&self, script: &str) -> Output {
        self.call(&["run", "--yes", "-c", script])
    }

    /// Runs a script unconfined, and fails the test unless it succeeds.
    #[track_caller]
    pub fn host(&self, script: &str) -> Output {
        self.command("bash").args(["-c", script]).finish().succeeded()
    }

    /// Writes a file that the user owns, with its folders. A relative path is in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.workspace.join(path);
        self.make_folder(path.parent().unwrap(), 0o755);
        fs::write(&path, content).unwrap();
        self.user.own(&path);
    }

    /// A file's text, if it exists. A relative path is in the workspace.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        match fs::read_to_string(self.workspace.join(path)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            text => Some(text.unwrap()),
        }
    }

    /// Writes the policy file.
    pub fn policy(&self, toml: &str) {
        self.make_folder(&self.execgate_home, 0o700);
        self.write(self.execgate_home.join("config.toml"), toml);
    }

    fn make_folder(&self, path: &Path, mode: u32) {
        if !path.exists() {
            self.make_folder(path.parent().unwrap(), mode);
            DirBuilder::new().mode(mode).create(path).unwrap();
            self.user.own(path);
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // The test may have removed its workspace.
        let stopped = self.execgate(&["stop"]).current_dir("/").start().finish_within(TIME_LIMIT);
        if fs::remove_dir_all(&self.base).is_err() {
            // An ordinary user cannot empty a read-only folder. `base` tries again as it is dropped.
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.base.path()).status();
        }
        if !std::thread::panicking() {
            stopped.unwrap();
        }
    }
}

fn temporary_folder(prefix: &str, mode: u32) -> TempDir {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(PARENT).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
    folder
}

/// The two binaries in a folder that every user can reach, which the checkout may not be. Worlds
/// share it, and the last one removes it. `BINARIES` names a folder with another build.
fn binaries() -> Arc<TempDir> {
    static SHARED: Mutex<Weak<TempDir>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    shared.upgrade().unwrap_or_else(|| {
        let folder = Arc::new(temporary_folder("execgate-bin-", 0o755));
        let cargos = Path::new(env!("CARGO_BIN_EXE_execgate")).with_file_name("");
        let source = std::env::var_os("BINARIES").map_or(cargos, PathBuf::from);
        for built in &["execgate", "execgated"].map(|name| source.join(name)) {
            let copy = folder.path().join(built.file_name().unwrap());
            let anyone_may_run = built.metadata().unwrap().mode() & 0o005 == 0o005;
            if !anyone_may_run || fs::hard_link(built, &copy).is_err() {
                // Another process copies. Written from here, the file could stay open in another
                // thread's fork, and running it would fail with ETXTBSY.
                Command::new("install").args(["-m", "755"]).args([built, &copy]).finish().succeeded();
            }
        }
        *shared = Arc::downgrade(&folder);
        folder
    })
}
