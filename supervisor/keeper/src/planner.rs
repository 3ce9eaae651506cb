//! Turns a profile and a request's rights into the plan of a jail.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::FileType;
use sandbox_profiles::mounts::{BLANK_FILE, BLANK_FOLDER};
use sandbox_profiles::plan::{Access, Mount};
use sandbox_profiles::profile::{HostPath, Limits, Tightening};
use sandbox_profiles::{Error, Plan, Profile, Result, Step};

use crate::resolve::{Facts, Resolved, is_beneath, read_exactly, resolve};
use crate::site::{Site, check_place};
use crate::stage::{self, Stage};
use crate::stamps::Stamps;
use crate::toolchains::{Found, Search};
use crate::{Setup, git};

pub const WORKSPACE_PROFILE: &str = ".execgate.toml";
/// Where a jail finds the settings that the keeper writes for it.
pub const SETTINGS: &str = "/.execgate";
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const REMEMBERED_PLANS: usize = 8;

pub struct Planner {
    pub site: Rc<Site>,
    pub profile: Profile,
    pub tightening: Tightening,
    /// The git folder that a linked worktree or a submodule shares with its main repository.
    pub common_git: Option<PathBuf>,
    cgroup_counts_processes: bool,
    stamps: Stamps,
    plans: Vec<(Setup, Stamps, Rc<Plan>)>,
}

impl Planner {
    pub fn new(site: Rc<Site>, profile: Profile, cgroup_counts_processes: bool) -> Result<Self> {
        let mut stamps = Stamps::default();
        if !stamps.exists(&site.workspace) {
            return Err(Error(format!(
                "the workspace {} does not exist, or may not be entered",
                site.workspace.display()
            )));
        }
        let file = site.workspace.join(WORKSPACE_PROFILE);
        let mut tightening = Tightening::default();
        if stamps.depends_on(&file) && !file.is_dir() {
            let text = read_exactly(&resolve(&file).unwrap_or_default().real, 1 << 20)
                .step(format_args!("read {}", file.display()))?;
            tightening = toml::from_slice(&text)
                .step(format_args!("use {}, which can only tighten a profile", file.display()))?;
        }
        let common_git = git::worktree::common_folder(&site, &mut stamps);
        Ok(Self { site, profile, tightening, common_git, cgroup_counts_processes, stamps, plans: Vec::new() })
    }

    /// Whether the workspace is still the same folder, with the same settings and repository.
    pub fn is_current(&self) -> bool {
        self.stamps.still_hold()
    }

    pub fn limits(&self) -> Limits {
        self.profile.limits.tightened(self.tightening.limits)
    }

    /// The workspace, and any git folder that goes with it.
    pub fn project(&self) -> Vec<PathBuf> {
        [self.site.workspace.clone()].into_iter().chain(self.common_git.clone()).collect()
    }

    /// The host's folders that some jail of this profile can write to.
    pub fn writable(&self) -> Vec<PathBuf> {
        let extra = self.profile.write.iter().filter_map(|path| resolve(&self.expand(path)));
        let stores = self.site.sealed.iter().filter(|sealed| !self.site.workspace.starts_with(&sealed.real));
        self.project()
            .into_iter()
            .chain(extra.map(|path| path.real))
            .chain(stores.map(|path| path.real.clone()))
            .collect()
    }

    fn expand(&self, path: &HostPath) -> PathBuf {
        path.0
            .strip_prefix("~/")
            .map_or_else(|| PathBuf::from(&path.0), |rest| self.site.home.real.join(rest))
    }

    pub fn plan(&mut self, setup: &Setup, stage: &mut Stage) -> Result<Rc<Plan>> {
        if let Some(index) = self.plans.iter().position(|(known, ..)| known == setup) {
            if self.plans[index].1.still_hold() {
                return Ok(self.plans[index].2.clone());
            }
            self.plans.remove(index);
        }
        let mut stamps = Stamps::default();
        let plan = Rc::new(self.draw(setup, stage, &mut stamps)?);
        self.plans.truncate(REMEMBERED_PLANS - 1);
        self.plans.insert(0, (setup.clone(), stamps, plan.clone()));
        Ok(plan)
    }

    fn draw(&self, setup: &Setup, stage: &mut Stage, stamps: &mut Stamps) -> Result<Plan> {
        let access = if setup.view { Access::Read } else { Access::Write };
        let mut plan = Plan {
            view: setup.view,
            door: (!setup.view && (setup.has_standing_door || setup.rights.has_door())).then(|| {
                let standing = self.profile.ports.iter().filter(|_| setup.has_standing_door);
                standing.chain(&setup.rights.ports).copied().collect()
            }),
            limits: self.limits(),
            cgroup_counts_processes: self.cgroup_counts_processes,
            guarded: self.project(),
            ..Plan::default()
        };
        self.add_private(&mut plan, access);

        let project = self.project();
        let mut host: Vec<(Resolved, Access)> = Vec::new();
        for (paths, access) in [(&self.profile.read, Access::Read), (&self.profile.write, access)] {
            let existing = paths
                .iter()
                .map(|path| self.expand(path))
                .filter(|path| is_system(path) || stamps.exists_in_quiet_folder(path));
            let resolved = existing.filter_map(|path| resolve(&path)).filter(|path| path.real.exists());
            host.extend(
                resolved
                    .filter(|path| !path.depends_on(&project) && !self.site.is_own(&path.real))
                    .map(|path| (path, access)),
            );
        }
        let shown: Vec<_> = host.iter().map(|(path, _)| path.real.clone()).collect();
        let (home, writable) = (&self.site.home.real, self.writable());
        let search = Search {
            home,
            variables: &setup.variables,
            shown: &shown,
            writable: &writable,
            stamps,
            found: Found::default(),
        };
        let mut found = search.run();
        found.read.retain(|path| !plan.mounts.contains_key(&path.real) && check_place(&path.real).is_ok());
        host.extend(found.read.into_iter().map(|path| (path, Access::Read)));
        for (paths, access) in [(&setup.rights.read, Access::Read), (&setup.rights.write, Access::Write)] {
            for path in paths.iter().map(PathBuf::from) {
                self.site.check_right(&path)?;
                let refuse = |fault| Err(Error(format!("cannot grant {}: {fault}", path.display())));
                if resolve(&path).is_none_or(|resolved| !resolved.links.is_empty()) {
                    return refuse("there is a link in its path");
                }
                if !is_beneath(&path, &project) && !stamps.exists(&path) {
                    return refuse("it does not exist. Name a folder that does");
                }
                match is_beneath(&path, &project) {
                    true => plan.lifted.push((path, access)),
                    false => host.push((Resolved { real: path, links: Vec::new() }, access)),
                }
            }
        }

        // Parents first, and the wider right first, so that what is already given is not mounted again.
        host.sort_by(|(a, a_access), (b, b_access)| a.real.cmp(&b.real).then(b_access.cmp(a_access)));
        for (path, access) in &host {
            check_place(&path.real)?;
            if !matches!(plan.mount_of(&path.real), Some((_, Mount::Host(given))) if given >= access) {
                plan.mounts.insert(path.real.clone(), Mount::Host(*access));
            }
        }
        for cache in found.caches.iter().filter(|cache| !setup.view && cache.real.is_dir()) {
            let is_granted = matches!(plan.mount_of(&cache.real), Some((_, Mount::Host(Access::Write))));
            if let Some(overlay) = stage.cache(&cache.real).filter(|_| !is_granted) {
                plan.mounts.insert(cache.real.clone(), Mount::Own(overlay, Access::Write));
            }
        }
        for folder in &found.emptied {
            if matches!(plan.mount_of(folder), Some((top, Mount::Host(Access::Read))) if top != folder) {
                plan.mounts.insert(folder.clone(), Mount::Own(stage::EMPTY.into(), Access::Read));
            }
        }
        let is_frozen = self.profile.read_only || self.tightening.read_only;
        for folder in project {
            plan.mounts.insert(folder, Mount::Host(if is_frozen { Access::Read } else { access }));
        }
        let paths = host.iter().map(|(path, _)| path).chain(&found.caches).chain([&self.site.home]);
        for (place, target) in paths.flat_map(|path| &path.links) {
            if !matches!(plan.mount_of(place), Some((_, Mount::Host(_)))) {
                plan.mounts.insert(place.clone(), Mount::Link(target.clone()));
            }
        }
        let git_folder = self.common_git.clone().unwrap_or_else(|| self.site.workspace.join(".git"));
        for pointer in
            if setup.view { Vec::new() } else { git::worktree::linked_pointers(&git_folder, stamps) }
        {
            if !matches!(plan.mount_of(&pointer), Some((_, Mount::Host(_)))) {
                plan.mounts.insert(pointer, Mount::Own(BLANK_FILE.into(), Access::Read));
            }
        }
        self.add_etc(&mut plan);
        self.seal(&mut plan);
        let sources = plan.mounts.iter().filter(|(_, mount)| matches!(mount, Mount::Host(_)));
        plan.sources = sources.filter_map(|(path, _)| Some(Facts::at(path)?.identity.inode)).collect();
        Ok(plan)
    }

    /// What the jail has of its own in place of the host's.
    fn add_private(&self, plan: &mut Plan, access: Access) {
        let mut add = |at: &str, mount| plan.mounts.insert(at.into(), mount);
        add("/proc", Mount::Proc);
        add("/dev/pts", Mount::Terminals);
        add(SETTINGS, Mount::Own(stage::SETTINGS.into(), Access::Read));
        for device in DEVICES {
            add(device, Mount::Device);
        }
        for (link, target) in DEVICE_LINKS {
            add(link, Mount::Link(target.into()));
        }
        for (at, folder) in stage::SCRATCH_PLACES {
            add(
                at,
                if access == Access::Read {
                    Mount::Scratch
                } else {
                    Mount::Own(folder.into(), Access::Write)
                },
            );
        }
        // Some service accounts have / for a home.
        if self.site.home.real.parent().is_some() {
            plan.mounts.insert(self.site.home.real.clone(), Mount::Own(stage::HOME.into(), access));
        }
    }

    fn add_etc(&self, plan: &mut Plan) {
        let hosts = Path::new("/etc/hosts");
        if Facts::at(hosts).is_some_and(|facts| facts.kind == FileType::RegularFile) {
            plan.mounts.entry(hosts.into()).or_insert(Mount::Own(stage::HOSTS.into(), Access::Read));
        }
        plan.guarded.push("/etc".into());
    }

    /// Covers execgate's own files wherever a mount would show them. The guard does so in the workspace.
    fn seal(&self, plan: &mut Plan) {
        for sealed in self
            .site
            .sealed
            .iter()
            .map(|sealed| &sealed.real)
            .filter(|path| !is_beneath(path, &self.project()))
        {
            let (Some((top, &Mount::Host(access))), Some(facts)) = (plan.mount_of(sealed), Facts::at(sealed))
            else {
                continue;
            };
            // A mount point cannot be moved away to make room for a forged one.
            let parents: Vec<_> =
                sealed.ancestors().skip(1).take_while(|parent| *parent != top).map(PathBuf::from).collect();
            plan.mounts.extend(parents.into_iter().map(|parent| (parent, Mount::Host(access))));
            let cover = match facts.kind {
                FileType::Directory if self.site.workspace.starts_with(sealed) => Mount::Scratch,
                FileType::Directory => Mount::Own(BLANK_FOLDER.into(), Access::Read),
                _ => Mount::Own(BLANK_FILE.into(), Access::Read),
            };
            plan.mounts.insert(sealed.clone(), cover);
        }
    }
}

/// Whether `path` is one that hosts do not add or remove while a session lives.
fn is_system(path: &Path) -> bool {
    path.components().count() == 2
        || ["/sys", "/nix/store", "/run/current-system"].iter().any(|system| path.starts_with(system))
}
