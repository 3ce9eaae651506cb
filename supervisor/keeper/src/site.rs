//! Where a session is: its workspace, its home, and the places that no jail may be given.

use std::path::{Path, PathBuf};

use sandbox_profiles::{Error, Result};

use crate::Charter;
use crate::planner::SETTINGS;
use crate::resolve::{Resolved, resolve};

/// The paths that stay the same for a session's whole life.
#[derive(Debug)]
pub struct Site {
    pub workspace: PathBuf,
    pub home: Resolved,
    pub sealed: Vec<Resolved>,
}

impl Site {
    pub fn new(charter: &Charter) -> Result<Self> {
        let follow = |path: &Path| {
            resolve(path).ok_or_else(|| Error(format!("{} is a loop of links", path.display())))
        };
        let site = Self {
            workspace: PathBuf::from(&charter.workspace),
            home: follow(Path::new(&charter.home))?,
            sealed: charter.sealed.iter().map(|path| follow(Path::new(path))).collect::<Result<_>>()?,
        };
        let workspace = &site.workspace;
        let fault = if follow(workspace)?.real.as_os_str() != workspace.as_os_str() {
            "its path must be absolute and have no link in it"
        } else if site.home.real.starts_with(workspace) {
            "it is the home folder or one above it"
        } else if ["/proc", "/sys", "/etc"].iter().any(|system| workspace.starts_with(system))
            || workspace == Path::new("/dev")
        {
            "it belongs to the system"
        } else if site.is_own(workspace) {
            "it holds execgate's own files"
        } else {
            return Ok(site);
        };
        Err(Error(format!("{} cannot be a workspace: {fault}", workspace.display()))
            .cure("Work in a project's folder, or name one with --workspace"))
    }

    /// Whether `path` is one of execgate's own files. A workspace may lie beside them in `EXECGATE_HOME`.
    pub fn is_own(&self, path: &Path) -> bool {
        self.sealed.iter().any(|sealed| {
            let holds_workspace = self.workspace.starts_with(&sealed.real) && self.workspace != sealed.real;
            path.starts_with(&sealed.real) && !(holds_workspace && path.starts_with(&self.workspace))
        })
    }

    /// Refuses a right that could never be given. It does not look at whether the path exists.
    pub fn check_right(&self, path: &Path) -> Result<()> {
        if self.is_own(path) {
            return Err(Error(format!(
                "cannot grant {}: no right opens execgate's own files",
                path.display()
            )));
        }
        check_place(path)
    }
}

pub fn check_place(path: &Path) -> Result<()> {
    let is_the_jails_own =
        ["/proc", "/dev", SETTINGS].iter().any(|own| path.starts_with(own)) && !path.starts_with("/dev/shm");
    if is_the_jails_own || path.parent().is_none() {
        return Err(Error(format!(
            "cannot grant {}: a jail has its own. Name the folders that are needed",
            path.display()
        )));
    }
    Ok(())
}
