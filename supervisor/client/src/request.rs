//! Builds a request from this process's folder and environment.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use execgate_protocol::{Command, LOOKUP_VARIABLES, Place, Request, Text};
use rustix::fs::Mode as Permissions;
use sandbox_profiles::environment;

use crate::{Error, Result, cannot};

/// One byte more than a script may have.
const MAX_FILE: u64 = (1 << 20) + 1;

fn text_of(path: PathBuf) -> Result<String> {
    path.into_os_string()
        .into_string()
        .map_err(|path| Error(format!("the path {} is not UTF-8", path.display())))
}

/// The session's place, and the working directory in it. The default workspace is the enclosing git work tree,
/// else the current directory.
pub fn locate(workspace: Option<&Path>, client: &str, session: &str) -> Result<(Place, String)> {
    let cwd = std::env::current_dir().map_err(cannot("find the current directory"))?;
    let home = std::env::home_dir()
        .filter(|home| home.is_absolute())
        .ok_or_else(|| Error("HOME must be an absolute path".into()))?;
    let workspace = match workspace {
        Some(folder) => match folder.canonicalize() {
            Ok(real) if real.is_dir() => real,
            // An operator names a caller's project from outside. Only a keeper enters it, as that caller.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && is_direct(folder) => {
                folder.components().collect()
            }
            other => {
                return Err(cannot(format_args!("use the workspace {}", folder.display()))(
                    other.err().unwrap_or(std::io::ErrorKind::NotADirectory.into()),
                ));
            }
        },
        None => enclosing_work_tree(&cwd, &home).unwrap_or(&cwd).to_owned(),
    };
    let cwd = if cwd.starts_with(&workspace) { cwd } else { workspace.clone() };
    let (workspace, home) = (text_of(workspace)?, text_of(home)?);
    Ok((Place { client: client.into(), session: session.into(), workspace, home }, text_of(cwd)?))
}

fn is_direct(path: &Path) -> bool {
    path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
}

/// A repository of dotfiles at the home folder, or above it, is not a project.
fn enclosing_work_tree<'a>(cwd: &'a Path, home: &Path) -> Option<&'a Path> {
    let is_work_tree = |folder: &&Path| {
        folder.join(".git").metadata().is_ok_and(|git| git.is_file() || folder.join(".git/HEAD").exists())
    };
    cwd.ancestors()
        .find(is_work_tree)
        .filter(|top| !home.canonicalize().as_deref().unwrap_or(home).starts_with(top))
}

/// A request with this process's allowed variables and its umask.
pub fn build(command: Command, place: Place, cwd: String) -> Request {
    static UMASK: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        let umask = rustix::process::umask(Permissions::from(0o077));
        rustix::process::umask(umask);
        umask.bits()
    });
    let env = variables(|name| environment::is_default(name) || LOOKUP_VARIABLES.contains(&name));
    Request { env, umask: *UMASK, ..Request::new(command, place, cwd) }
}

/// This process's variables that are `allowed`. No other ever leaves it.
pub fn variables(allowed: impl Fn(&str) -> bool) -> BTreeMap<String, Text> {
    let all = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into())));
    all.filter(|(name, _)| allowed(name)).collect()
}

/// The card shows where a right really leads. The end of the path need not exist.
pub fn real_path(path: &Path) -> Result<String> {
    let failed = || cannot(format!("resolve {}", path.display()));
    let path = std::path::absolute(path).map_err(failed())?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == std::io::ErrorKind::NotFound => {
            text_of(Path::new(&real_path(parent)?).join(name))
        }
        (real, _) => text_of(real.map_err(failed())?),
    }
}

/// Reads source code. A link that a command left in the workspace must not turn one of the host's files into it.
pub fn read_source(path: &Path, workspace: &str) -> Result<Text> {
    let failed = || cannot(format!("read {}", path.display()));
    let spelled = std::path::absolute(path).map_err(failed())?;
    let leads_out = |place: &Path| {
        let lies_inside = place
            .parent()
            .and_then(|folder| folder.canonicalize().ok())
            .is_some_and(|folder| folder.starts_with(workspace));
        lies_inside
            && place.is_symlink()
            && place.canonicalize().is_ok_and(|real| !real.starts_with(workspace))
    };
    if spelled.ancestors().any(leads_out) {
        return Err(Error(format!(
            "{} is a link that leads out of the workspace. Name the file itself",
            path.display()
        )));
    }
    // A FIFO there would never be written to.
    if spelled.canonicalize().is_ok_and(|real| real.starts_with(workspace) && !real.is_file()) {
        return Err(failed()(std::io::Error::other("it is not a regular file")));
    }
    let mut source = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut source)).map_err(failed())?;
    if source.len() as u64 == MAX_FILE {
        return Err(Error(format!("{} is over the limit of 1 MiB for a script", path.display())));
    }
    Ok(Text(source))
}
