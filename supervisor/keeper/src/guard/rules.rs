//! Which paths in a project are hidden, protected or sealed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_profiles::profile::{Pattern, star_match};

use crate::git::harmless::{MAKES_GIT_FOLDER, is_git_folder};
use crate::planner::Planner;
use crate::resolve::is_beneath;

/// Protected patterns apply to this many names below the top of the workspace. Git's files have no such limit.
pub const PROTECTED_DEPTH: usize = 8;
const GIT_NAMES: [&str; 5] = [".git", "hooks", "config", "config.worktree", "index"];

type IsGit<'a> = &'a dyn Fn(&Path) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protected {
    /// Any content could be run.
    Whole,
    GitConfig,
    GitPointer,
    CommonDir,
    /// A folder on the way to protected files. It matters only if it is a link, which could lead anywhere.
    Passage,
    /// The same, on the way to a submodule's or worktree's git folder.
    GitPassage,
}

impl Protected {
    pub fn is_passage(self) -> bool {
        matches!(self, Self::Passage | Self::GitPassage)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub hidden: bool,
    pub protected: Option<Protected>,
}

/// What the target of one of the host's links or settings stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Alias {
    /// It, and all beneath it, is treated as if it lay at this path.
    Like(PathBuf),
    Hidden,
    Protected,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Selection {
    patterns: Vec<Pattern>,
    exceptions: Vec<Pattern>,
    /// The workspace's own patterns, to which the profile's exceptions do not apply.
    strict: Vec<Pattern>,
}

impl Selection {
    fn all(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().chain(&self.strict)
    }

    /// A pattern that names a folder takes in what is beneath it. A folder called `.env` is a virtualenv.
    fn selects(&self, names: &[&[u8]], depth: usize) -> bool {
        let counts = |length: &usize| *length == names.len() || !names[length - 1].starts_with(b".env");
        let any = |patterns: &[Pattern]| {
            (1..=names.len().min(depth))
                .filter(counts)
                .any(|length| patterns.iter().any(|pattern| pattern.matches(&names[..length])))
        };
        any(&self.strict) || (any(&self.patterns) && !any(&self.exceptions))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub project: Vec<PathBuf>,
    pub home: PathBuf,
    /// Folders that a jail can write to and the guard does not watch.
    pub unguarded: Vec<PathBuf>,
    hidden: Selection,
    protected: Selection,
    /// execgate's own files in the project, and the links there that lead to them.
    sealed: Vec<PathBuf>,
    /// Each place, what it stands for, and the link or file that makes it so.
    aliases: Vec<(PathBuf, Alias, PathBuf)>,
    /// A path matters only if one of its names matches one of these.
    telling: Vec<Vec<u8>>,
}

impl Rules {
    pub fn new(planner: &Planner) -> Self {
        let (profile, tightening, project) = (&planner.profile, &planner.tightening, planner.project());
        let select = |patterns: &Vec<Pattern>, exceptions: &Vec<Pattern>, strict: &Vec<Pattern>| Selection {
            patterns: patterns.clone(),
            exceptions: exceptions.clone(),
            strict: strict.clone(),
        };
        let hidden = select(&profile.hidden, &profile.shown, &tightening.hidden);
        let protected = select(&profile.protected, &profile.unprotected, &tightening.protected);
        let own = planner
            .site
            .sealed
            .iter()
            .flat_map(|sealed| sealed.links.iter().map(|(place, _)| place).chain([&sealed.real]));
        let sealed: Vec<_> = own.filter(|path| is_beneath(path, &project)).cloned().collect();
        let names = hidden
            .all()
            .chain(protected.all())
            .map(Pattern::first_name)
            .chain(GIT_NAMES)
            .chain(MAKES_GIT_FOLDER);
        let sealed_names = sealed.iter().filter_map(|path| path.file_name()).map(OsStr::as_bytes);
        let mut telling: Vec<_> = names.map(str::as_bytes).chain(sealed_names).map(Vec::from).collect();
        telling.sort();
        telling.dedup();
        Self {
            unguarded: planner.writable(),
            aliases: Vec::new(),
            home: planner.site.home.real.clone(),
            project,
            hidden,
            protected,
            sealed,
            telling,
        }
    }

    /// Returns whether that is news.
    pub fn add_alias(&mut self, real: &Path, alias: Alias, source: &Path) -> bool {
        let is_inside = self.names(real).is_some_and(|names| !names.is_empty());
        let alias = (real.to_owned(), alias, source.to_owned());
        let is_new = is_inside && !self.aliases.contains(&alias);
        if is_new {
            self.telling.extend(real.file_name().map(|name| name.as_bytes().to_vec()));
            self.aliases.push(alias);
        }
        is_new
    }

    /// Returns the places that had a role because of something beneath `top`.
    pub fn drop_aliases(&mut self, top: &Path) -> Vec<PathBuf> {
        self.aliases.extract_if(.., |(_, _, source)| source.starts_with(top)).map(|(real, ..)| real).collect()
    }

    /// Whether moving the folder of this covered file would put it out of service, or out of the guard's sight.
    pub fn needs_its_folder(&self, path: &Path, role: Role) -> bool {
        let is_set_apart = |name: &&[u8]| name.starts_with(b".") || *name == b"hooks";
        let folder = path.parent().and_then(|folder| self.names(folder)).unwrap_or_default();
        self.aliases.iter().any(|(real, _, source)| path.starts_with(real) || path == source)
            || (role.protected.is_some() && folder.iter().any(is_set_apart))
    }

    /// The quick test that lets a scan pass over nearly every name.
    pub fn is_telling(&self, name: &[u8]) -> bool {
        self.telling.iter().any(|glob| match glob.first() {
            Some(b'*') => {
                glob.last().is_some_and(|last| *last == b'*' || Some(last) == name.last())
                    && star_match(glob, name)
            }
            first => first == name.first() && star_match(glob, name),
        })
    }

    pub fn has_telling_name(&self, path: &Path) -> bool {
        self.names(path).is_some_and(|names| names.iter().any(|name| self.is_telling(name)))
    }

    pub fn is_sealed(&self, path: &Path) -> bool {
        self.sealed.iter().any(|sealed| sealed == path)
    }

    fn names<'a>(&self, path: &'a Path) -> Option<Vec<&'a [u8]>> {
        let relative = self.project.iter().find_map(|top| path.strip_prefix(top).ok())?;
        Some(relative.iter().map(OsStr::as_bytes).collect())
    }

    /// The role of something that is not a folder.
    pub fn role(&self, path: &Path) -> Role {
        self.role_given(path, &is_git_folder)
    }

    /// The same, in a tree whose git folders are these.
    pub fn role_given(&self, path: &Path, is_git_folder: IsGit) -> Role {
        let mut role = self.own_role(path, is_git_folder);
        for (real, alias, _) in &self.aliases {
            let Ok(rest) = path.strip_prefix(real) else { continue };
            let other = match alias {
                Alias::Like(place) => {
                    self.own_role(&place.iter().chain(rest).collect::<PathBuf>(), is_git_folder)
                }
                Alias::Hidden => Role { hidden: path == real, protected: None },
                Alias::Protected => Role { hidden: false, protected: Some(Protected::Whole) },
            };
            role =
                Role { hidden: role.hidden || other.hidden, protected: role.protected.or(other.protected) };
        }
        role
    }

    fn own_role(&self, path: &Path, is_git_folder: IsGit) -> Role {
        let Some(names) = self.names(path).filter(|names| !names.is_empty()) else { return Role::default() };
        // Packages ship their authors' editor settings, and no editor opens them as a project.
        let applies = !names.contains(&&b"node_modules"[..]);
        let by_pattern = if applies && self.protected.selects(&names, PROTECTED_DEPTH) || self.is_sealed(path)
        {
            Some(Protected::Whole)
        } else {
            let is_passage = applies
                && names.len() < PROTECTED_DEPTH
                && self.protected.all().any(|pattern| pattern.leads_through(&names));
            is_passage.then_some(Protected::Passage)
        };
        Role {
            hidden: self.hidden.selects(&names, usize::MAX),
            protected: git_role(path, &names, is_git_folder).or(by_pattern),
        }
    }
}

fn git_role(path: &Path, names: &[&[u8]], is_git_folder: IsGit) -> Option<Protected> {
    let beneath_git = |wanted: &[&[u8]]| {
        let mut places = path.ancestors().zip(names.iter().rev());
        places.any(|(place, name)| wanted.contains(name) && place.parent().is_some_and(is_git_folder))
    };
    let is_in_git_folder = || path.parent().is_some_and(is_git_folder);
    match *names.last()? {
        b".git" => Some(Protected::GitPointer),
        b"config" | b"config.worktree" if is_in_git_folder() => Some(Protected::GitConfig),
        b"commondir" if is_in_git_folder() => Some(Protected::CommonDir),
        name if !name.ends_with(b".sample") && beneath_git(&[b"hooks"]) => Some(Protected::Whole),
        _ => beneath_git(&[b"modules", b"worktrees"]).then_some(Protected::GitPassage),
    }
}
