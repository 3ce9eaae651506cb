//! The reduced tier, for a host without namespaces: Landlock and seccomp only.
//!
//! It starts from the plan of a full jail. What that hides behind a mount is left out here, or the request is refused.

pub mod calls;

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_profiles::plan::{Access, Mount};
use sandbox_profiles::{Error, Plan, Result, Spawn, Step};

use crate::clean_home::make_through_no_link;
use crate::planner::Planner;
use crate::resolve::is_beneath;
use crate::scrap::Scrap;
use crate::stage;

/// The folders that stand in for a full jail's own, by their real paths.
pub struct Reduced {
    home: PathBuf,
    scratch: PathBuf,
    pub settings: PathBuf,
    _own: Scrap,
}

fn refusal(what: impl std::fmt::Display) -> Error {
    Error(format!("the reduced tier cannot {what}"))
}

/// The keeper sets a new file's mode, and with no capability it can see the descriptors only of a dumpable process.
/// This copy of the jail's first process has closed all of that one's.
pub fn perform_file_command(order: &[u8], places: &[CString]) -> i32 {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable);
    crate::file_tools::perform(order, places)
}

impl Reduced {
    /// Moves the keeper from its store into a folder of its own there.
    pub fn enter() -> Result<Self> {
        sandbox_profiles::drop_capabilities()?;
        let enter = || {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            stage::make_folder(stage::HOME, 0o700)?;
            let (store, mut own) = (std::env::current_dir()?, Scrap::new()?);
            own.folder = store.join(&own.folder);
            std::env::set_current_dir(&own.folder)?;
            let [scratch, settings] =
                [stage::SCRATCH_PLACES[0].1, stage::SETTINGS].map(|name| own.folder.join(name));
            Ok::<_, std::io::Error>(Self { home: store.join(stage::HOME), scratch, settings, _own: own })
        };
        enter().step("prepare the session's folders")
    }

    pub fn plan(&self, full: &Plan, planner: &Planner) -> Result<Plan> {
        if !planner.tightening.hidden.is_empty() || !planner.tightening.protected.is_empty() {
            return Err(refusal("hide or protect the files that .execgate.toml names"));
        }
        let project = planner.project();
        if planner.site.sealed.iter().any(|own| own.depends_on(&project)) {
            return Err(refusal("hide execgate's own files inside the workspace"));
        }
        let access = if full.view { Access::Read } else { Access::Write };
        let mut plan =
            Plan { is_reduced: true, guarded: project, cgroup_counts_processes: true, ..full.clone() };
        plan.mounts.retain(|_, mount| matches!(mount, Mount::Device | Mount::Proc));
        for (top, mount) in &full.mounts {
            let Mount::Host(given) = *mount else { continue };
            let is_hole = |(at, inner): &(&PathBuf, &Mount)| match inner {
                Mount::Host(inner) => *inner < given,
                Mount::Link(_) => false,
                _ => *at != Path::new("/etc/hosts"),
            };
            let holes: Vec<_> = full
                .mounts
                .range(top.clone()..)
                .take_while(|(at, _)| at.starts_with(top))
                .filter(is_hole)
                .map(|(at, _)| at.clone())
                .collect();
            match holes.first().filter(|_| given == Access::Write) {
                Some(hole) => {
                    return Err(refusal(format_args!(
                        "give {} and keep {} from the jail",
                        top.display(),
                        hole.display()
                    )));
                }
                None => {
                    open(top, &holes).into_iter().for_each(|path| _ = plan.mounts.insert(path, mount.clone()))
                }
            }
            self.link_into_home(top, &planner.site.home.real);
        }
        plan.mounts.extend([
            ("/dev".into(), Mount::Terminals),
            (self.home.clone(), Mount::Host(access)),
            (self.scratch.clone(), Mount::Host(access)),
            (self.settings.clone(), Mount::Host(Access::Read)),
        ]);
        Ok(plan)
    }

    /// Tools look for their toolchains from `$HOME`.
    fn link_into_home(&self, path: &Path, real_home: &Path) -> Option<()> {
        let place = self.home.join(path.strip_prefix(real_home).ok()?);
        rustix::fs::symlinkat(path, make_through_no_link(place.parent()?).ok()?, place.file_name()?).ok()
    }

    pub fn move_in(&self, spawn: &mut Spawn) {
        for (name, folder) in [("HOME=", &self.home), ("TMPDIR=", &self.scratch)] {
            spawn.env.retain(|pair| !pair.as_bytes().starts_with(name.as_bytes()));
            spawn.env.extend(CString::new([name.as_bytes(), folder.as_os_str().as_bytes()].concat()));
        }
    }
}

/// Landlock cannot subtract, so a folder with a hole in it is given as its other entries. Root could read what is
/// private in `/etc`, and so each such file is a hole.
fn open(top: &Path, holes: &[PathBuf]) -> Vec<PathBuf> {
    let hides_private = top.starts_with("/etc") && rustix::process::getuid().is_root();
    let Ok(facts) = top.symlink_metadata() else { return Vec::new() };
    if facts.is_symlink() || is_beneath(top, holes) || (hides_private && facts.mode() & 0o004 == 0) {
        return Vec::new();
    }
    if !facts.is_dir() || !(hides_private || holes.iter().any(|hole| hole.starts_with(top))) {
        return vec![top.into()];
    }
    let entries: Vec<_> = fs::read_dir(top)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| !path.is_symlink())
        .collect();
    let parts: Vec<_> = entries.iter().flat_map(|entry| open(entry, holes)).collect();
    if parts == entries && !holes.iter().any(|hole| hole.starts_with(top)) { vec![top.into()] } else { parts }
}
