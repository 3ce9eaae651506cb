//! Copies of the workspace: the one on which a session holds its changes, and those of previews.
//!
//! A copy is an overlay on the real folder. The guard goes on watching the real one, which no command here can change.

pub mod protected;
pub mod rename;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use execgate_review::{Held, Root};
use sandbox_profiles::plan::{Access, Mount};
use sandbox_profiles::{Plan, Result, Step};

use crate::scrap::Scrap;
use crate::stage::{self, Overlay};

const HELD: &str = "held";
const CURE: &str = "A copy is an overlay. No mount may lie inside the workspace, and execgate's state must lie \
    on a local file system that is no overlay itself";

/// Changes, and the overlays that take them.
pub struct Copy {
    /// One for each of `held`'s layers, or none while it is not mounted.
    overlays: Vec<Overlay>,
    pub held: Held,
}

impl Copy {
    pub fn is_mounted(&self) -> bool {
        !self.overlays.is_empty()
    }

    pub fn is_of(&self, project: &[PathBuf]) -> bool {
        self.held.layers().iter().map(|layer| &layer.root.path).eq(project)
    }

    pub fn mount(&mut self, volatile: bool) -> Result<()> {
        if self.is_mounted() {
            self.overlays.iter().for_each(Overlay::refresh);
            return Ok(());
        }
        let mount = |layer: &execgate_review::Layer| {
            let overlay = Overlay::mount(&layer.root.lower, &layer.upper, &layer.work, volatile);
            overlay
                .step(format_args!("make a copy of {}", layer.root.path.display()))
                .map_err(|error| error.cure(CURE))
        };
        self.overlays = self.held.layers().iter().map(mount).collect::<Result<_>>()?;
        self.held.has_dropped = false;
        Ok(())
    }

    pub fn unmount(&mut self) {
        self.overlays.clear();
    }

    /// As a plan has them.
    pub fn places(&self) -> Vec<(PathBuf, PathBuf)> {
        self.held
            .layers()
            .iter()
            .zip(&self.overlays)
            .map(|(layer, overlay)| (layer.root.path.clone(), overlay.at.clone()))
            .collect()
    }
}

fn roots(places: Vec<(PathBuf, PathBuf)>) -> Vec<Root> {
    places.into_iter().map(|(path, lower)| Root { path, lower }).collect()
}

/// The session's own copy, with the lock that keeps an earlier keeper of the session from having it too.
pub fn open(name: &str, project: &[PathBuf]) -> Result<(Copy, File)> {
    let store = Path::new(HELD).join(name);
    let lock = stage::make_folder(HELD, 0o700).and_then(|()| File::create(store.with_extension("lock")));
    let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).step("lock the held changes")?;
    let held = Held::open(&store, roots(project.iter().map(|top| (top.clone(), top.clone())).collect()))?;
    Ok((Copy { overlays: Vec::new(), held }, lock))
}

/// Finishes or rolls back any apply in this workspace that a crash cut short.
pub fn recover() -> Result<()> {
    let stores = fs::read_dir(HELD).into_iter().flatten().flatten().map(|entry| entry.path());
    stores.filter(|store| store.is_dir()).try_for_each(|store| execgate_review::recover(&store))
}

/// All that one preview writes. Its fields are dropped in their order.
pub struct Throwaway {
    pub copy: Copy,
    _others: Vec<Overlay>,
    _scrap: Scrap,
}

impl Throwaway {
    /// Puts a copy of each writable folder into `plan`. One that cannot be copied becomes read-only.
    pub fn replace(plan: &mut Plan, project: &[PathBuf]) -> Result<Self> {
        let scrap = Scrap::new().step("make a folder for the preview")?;
        let places = project.iter().map(|top| (top.clone(), plan.source_of(top))).collect();
        let mut copy =
            Copy { overlays: Vec::new(), held: Held::open(&scrap.folder.join(HELD), roots(places))? };
        copy.mount(true)?;
        copy.held.begin()?;
        plan.copies = copy.places();
        let mut others = Vec::new();
        for (at, mount) in plan.mounts.iter_mut() {
            match mount {
                Mount::Host(access) if !project.contains(at) => *access = Access::Read,
                Mount::Own(from, access @ Access::Write) => {
                    let layer = scrap.folder.join(others.len().to_string());
                    match Overlay::mount(from, &layer.join("upper"), &layer.join("work"), true) {
                        Ok(overlay) => {
                            from.clone_from(&overlay.at);
                            others.push(overlay);
                        }
                        Err(_) => *access = Access::Read,
                    }
                }
                _ => {}
            }
        }
        Ok(Self { copy, _others: others, _scrap: scrap })
    }
}
