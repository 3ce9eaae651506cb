//! Finds the toolchains on the caller's `PATH`, and the parts of them that a jail needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use execgate_protocol::SHIM_SETTINGS;
use rustix::fs::FileType;
use sandbox_profiles::toolchains::TOOLCHAINS;

use crate::resolve::{Facts, Resolved, is_beneath, resolve, resolve_from};
use crate::stamps::Stamps;

/// Too large to search for links that lead elsewhere, and kept by the package manager anyway.
const PACKAGED: [&str; 5] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix/store"];

fn is_packaged(folder: &Path) -> bool {
    PACKAGED.iter().any(|packaged| folder.starts_with(packaged))
}

pub struct Search<'a> {
    pub home: &'a Path,
    pub variables: &'a BTreeMap<String, String>,
    /// What is read-only in the jail already.
    pub shown: &'a [PathBuf],
    /// A path that leads through these could have been planted, and widens nothing.
    pub writable: &'a [PathBuf],
    pub stamps: &'a mut Stamps,
    pub found: Found,
}

#[derive(Default)]
pub struct Found {
    pub read: Vec<Resolved>,
    pub caches: Vec<Resolved>,
    /// Folders within `read` that hold settings, and are shown empty.
    pub emptied: Vec<PathBuf>,
}

impl Search<'_> {
    pub fn run(mut self) -> Found {
        let path = self.variables.get("PATH").map_or("", String::as_str);
        let entries: Vec<PathBuf> = std::env::split_paths(path)
            .filter(|entry| entry.is_absolute() && !entry.join(SHIM_SETTINGS).exists())
            .collect();
        let mut known_roots = Vec::new();
        let mut on_path = BTreeMap::new();
        for toolchain in &TOOLCHAINS.toolchain {
            let roots: Vec<_> = toolchain.roots.iter().filter_map(|root| self.expand(root)).collect();
            let mut is_on_path = |program| {
                *on_path
                    .entry(program)
                    .or_insert_with(|| entries.iter().any(|entry| entry.join(program).exists()))
            };
            let in_use = entries.iter().any(|entry| is_beneath(entry, &roots))
                || toolchain.programs.iter().any(&mut is_on_path);
            for root in roots.iter().filter(|_| in_use) {
                if !self.stamps.exists_in_quiet_folder(root) {
                    continue;
                }
                let mut parts = |names: &[String]| -> Vec<_> {
                    names.iter().filter_map(|name| self.safe(&root.join(name))).collect()
                };
                let (read, caches) = (parts(&toolchain.read), parts(&toolchain.caches));
                self.found.read.extend(read);
                self.found.caches.extend(caches);
                toolchain.except.iter().for_each(|pattern| self.add_exception(root, pattern));
            }
            known_roots.extend(roots.iter().filter_map(|root| resolve(root)).map(|root| root.real));
        }
        for entry in &entries {
            self.add_entry(entry, &known_roots);
        }
        self.found
    }

    fn add_exception(&mut self, root: &Path, pattern: &str) {
        let Some((versions, inside)) = pattern.split_once("/*/") else { return };
        let versions = root.join(versions);
        if self.stamps.exists_in_quiet_folder(&versions) {
            self.stamps.depends_on(&versions);
        }
        for version in fs::read_dir(versions).into_iter().flatten().flatten() {
            let folder = self.safe(&version.path().join(inside)).map(|folder| folder.real);
            self.found.emptied.extend(folder.filter(|folder| folder.is_dir()));
        }
    }

    fn expand(&self, root: &str) -> Option<PathBuf> {
        let (start, rest) = root.split_once('/').unwrap_or((root, ""));
        let start = match start.strip_prefix('$') {
            Some(variable) => Path::new(self.variables.get(variable)?),
            None if start == "~" => self.home,
            None => Path::new("/"),
        };
        start.is_absolute().then(|| start.join(rest).components().collect())
    }

    /// Where `path` leads, if something is there that may be shown.
    fn safe(&mut self, path: &Path) -> Option<Resolved> {
        let resolved = resolve(path)?;
        let may_be_shown = !resolved.depends_on(self.writable) && !self.home.starts_with(&resolved.real);
        (may_be_shown && self.stamps.exists_in_quiet_folder(path)).then_some(resolved)
    }

    /// The same for a path that no table vouches for. It may lie in another workspace, whose jail could turn it
    /// into a link to anything, so a link must keep the name or stay beside it.
    fn plausible(&mut self, path: &Path) -> Option<Resolved> {
        let resolved = self.safe(path)?;
        let stays = resolved.real.file_name() == path.file_name()
            || is_beneath(&resolved.real, self.shown)
            || resolved.links.last().is_some_and(|(place, _)| {
                place.parent() == resolved.real.parent() && place.parent() != Some(self.home)
            });
        stays.then_some(resolved)
    }

    fn add_entry(&mut self, entry: &Path, known_roots: &[PathBuf]) {
        // These are in the jail already. What they hold decides only which toolchains are in use.
        if is_packaged(entry) {
            self.stamps.depends_on(&resolve(entry).unwrap_or_default().real);
            return;
        }
        let Some(resolved) = self.plausible(entry) else { return };
        let folder = resolved.real.clone();
        self.stamps.depends_on(entry);
        self.found.read.push(resolved);
        self.add_prefix(&folder, known_roots);
        if is_packaged(&folder) {
            return;
        }
        let listing = fs::read_dir(&folder).into_iter().flatten().flatten();
        for link in listing.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Some(program) = resolve_from(&folder, Path::new(&link.file_name())) else { continue };
            let is_program = Facts::at(&program.real)
                .is_some_and(|facts| facts.kind == FileType::RegularFile && facts.mode & 0o100 != 0);
            if is_program && !program.depends_on(self.writable) {
                if let Some(its_folder) = program.real.parent().filter(|its_folder| *its_folder != folder) {
                    self.add_prefix(its_folder, known_roots);
                }
                self.found.read.push(program);
            }
        }
    }

    /// Adds the installation that the folder of programs `bin` belongs to.
    fn add_prefix(&mut self, bin: &Path, known_roots: &[PathBuf]) {
        let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin") || bin.ends_with("sbin")) else {
            return;
        };
        let is_found = self.found.read.iter().any(|found| prefix.starts_with(&found.real));
        if is_found
            || is_beneath(prefix, self.shown)
            || self.home.starts_with(prefix)
            || known_roots.iter().any(|root| root == prefix)
        {
            return;
        }
        let layouts = TOOLCHAINS.prefix.iter().filter(|layout| prefix.join(&layout.marker).exists());
        let parts: Vec<_> = layouts
            .flat_map(|layout| &layout.read)
            .map(|name| prefix.join(name))
            .chain([bin.into()])
            .collect();
        for part in parts {
            let resolved = self.plausible(&part);
            self.found.read.extend(resolved);
        }
    }
}
