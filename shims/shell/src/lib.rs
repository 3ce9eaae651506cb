//! Drop-in `bash` and `python3`, for a host that only lets you name a shell.
//!
//! Each is a copy of `execgate` with `shim.json` beside it. A link could dangle one day, and the host's search
//! of `PATH` would then go on to the real shell.

mod translate;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use execgate_client::{Client, Error, Result, cannot, daemon_path, request};
use execgate_protocol::{Filtering, Layout, Request, SHIM_SETTINGS as SETTINGS, Text};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const PROGRAMS: [&str; 2] = ["bash", "python3"];

/// All of it is fixed at set-up, so nothing in the host's environment moves it.
#[derive(Serialize, Deserialize)]
struct Settings {
    format: u32,
    name: String,
    /// A caller of the service may have none.
    token: Option<String>,
    workspace: String,
    daemon: PathBuf,
    /// The supervisor's folders: policy, state and sockets.
    layout: [PathBuf; 3],
    #[serde(default)]
    binary: bool,
}

/// This program's path, if it is one of the shims.
pub fn this_shim() -> Option<PathBuf> {
    std::env::current_exe().ok().filter(|path| PROGRAMS.iter().any(|name| path.ends_with(name)))
}

/// The request that this process's arguments stand for, the client to make it as, and how its output is
/// filtered.
pub fn request_of(shim: &Path) -> Result<(Client, Request, Filtering)> {
    let path = shim.with_file_name(SETTINGS);
    let read = || serde_json::from_slice::<Settings>(&fs::read(&path)?).map_err(io::Error::from);
    let settings = read().map_err(|error| {
        Error(format!("cannot use {}: {error}. Run `execgate shim` again", path.display()))
    })?;
    let Settings { format: FORMAT, name, token, workspace, daemon, layout: [config, state, run], binary } =
        settings
    else {
        return Err(Error(format!("a newer execgate wrote {}. Run `execgate shim` again", path.display())));
    };
    let (place, cwd) = request::locate(Some(workspace.as_ref()), &name, "default")?;
    if !std::env::current_dir().is_ok_and(|here| here == Path::new(&cwd)) {
        return Err(Error(format!(
            "this shell works only in {workspace}, and the current directory is outside it"
        )));
    }
    let words: Vec<_> = std::env::args_os().skip(1).map(Text::from).collect();
    let command = if shim.ends_with("bash") { translate::bash(words) } else { translate::python(words) };
    let request = request::build(command, place, cwd);
    Ok((
        Client { layout: Layout { config, state, run }, build: None, token, daemon: Some(daemon) },
        request,
        if binary { Filtering::Binary } else { Filtering::Text },
    ))
}

/// Refuses a folder that a command could change, or whose programs are somebody else's.
pub fn check_folder(folder: &Path, workspace: &str) -> Result<()> {
    let fault = if Path::new(&request::real_path(folder)?).starts_with(workspace) {
        "it is in the workspace, where a command could replace them"
    } else if !folder.join(SETTINGS).exists()
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
    {
        "it holds other files. Name a new or empty folder"
    } else {
        return Ok(());
    };
    Err(cannot(format_args!("put the shims in {}", folder.display()))(fault))
}

/// Whether the shims in `folder` are the client `name`'s. Only then does making them again replace that client.
pub fn is_installed(folder: &Path, client: &Client, name: &str) -> bool {
    installed(folder, client, name).is_some()
}

pub fn installed_token(folder: &Path, client: &Client, name: &str) -> Option<String> {
    installed(folder, client, name)?.token
}

fn installed(folder: &Path, client: &Client, name: &str) -> Option<Settings> {
    let settings = fs::read(folder.join(SETTINGS))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Settings>(&bytes).ok());
    settings.filter(|settings| settings.name == name && settings.layout[1] == client.layout.state)
}

/// Makes the shims, or renews them. Returns their paths.
pub fn install(
    folder: &Path,
    client: &Client,
    name: &str,
    token: Option<String>,
    workspace: String,
    binary: bool,
) -> Result<Vec<PathBuf>> {
    let Layout { config, state, run } = client.layout.clone();
    let settings = Settings {
        format: FORMAT,
        name: name.into(),
        token,
        workspace,
        daemon: daemon_path()?,
        layout: [config, state, run],
        binary,
    };
    let place = |name: &str, mode, fill: &dyn Fn(&mut File) -> io::Result<()>| {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        fill(draft.as_file_mut())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.persist(folder.join(name))?;
        std::path::absolute(folder.join(name))
    };
    let make = || {
        fs::create_dir_all(folder)?;
        place(SETTINGS, 0o600, &|file| file.write_all(&serde_json::to_vec_pretty(&settings)?))?;
        let copy = |file: &mut File| io::copy(&mut File::open("/proc/self/exe")?, file).map(drop);
        PROGRAMS.iter().map(|name| place(name, 0o755, &copy)).collect::<io::Result<_>>()
    };
    make().map_err(cannot(format_args!("put the shims in {}", folder.display())))
}
