//! Which held changes the host would run later: those that the guard would not let a command make.

use std::path::{Path, PathBuf};

use execgate_protocol::Node;
use execgate_review::{Layer, Subject};

use crate::git::config;
use crate::git::harmless::{MAKES_GIT_FOLDER, Surroundings, is_git_folder, looks_like_git};
use crate::guard::{Protected, Rules};
use crate::resolve::{Facts, read_exactly};

const MAX_CONFIG: u64 = 4 << 20;

pub struct Judge<'a> {
    pub rules: &'a Rules,
    /// Each root, with its lower and upper folder.
    pub layers: Vec<[PathBuf; 3]>,
}

impl<'a> Judge<'a> {
    pub fn new(rules: &'a Rules, layers: &[Layer]) -> Self {
        let paths = |layer: &Layer| [layer.root.path.clone(), layer.root.lower.clone(), layer.upper.clone()];
        Self { rules, layers: layers.iter().map(paths).collect() }
    }

    /// Where `path` is as it was, and where as it is held.
    fn places(&self, path: &Path) -> Option<[PathBuf; 2]> {
        self.layers.iter().find_map(|[top, lower, upper]| {
            path.strip_prefix(top).ok().map(|rest| [lower.join(rest), upper.join(rest)])
        })
    }

    fn has(&self, path: &Path) -> bool {
        self.places(path).iter().flatten().any(|place| Facts::at(place).is_some())
    }

    pub fn is_protected(&self, Subject { path, old, new }: &Subject) -> bool {
        let would_be_git = |folder: &Path| looks_like_git(folder, |name| self.has(&folder.join(name)));
        let is_link = [old, new].iter().any(|node| matches!(node, Some(Node::Link { .. })));
        // Files that were applied as plain ones could become a repository's config and hooks.
        let wakes = |part: &Path| {
            let has = |folder: &Path| {
                ["config", "hooks", "commondir"].iter().any(|name| Facts::at(&folder.join(name)).is_some())
            };
            MAKES_GIT_FOLDER.iter().any(|name| part.ends_with(name))
                && part
                    .parent()
                    .is_some_and(|folder| has(folder) && !is_git_folder(folder) && would_be_git(folder))
        };
        match self.rules.role_given(path, &would_be_git).protected {
            _ if path.ancestors().any(wakes) => true,
            Some(what) if what.is_passage() => is_link,
            Some(Protected::GitConfig) if !is_link && new.is_some() => {
                !self.is_harmless_config(path, old.is_some()).unwrap_or(false)
            }
            role => role.is_some(),
        }
    }

    fn is_harmless_config(&self, path: &Path, existed: bool) -> Option<bool> {
        let [old, new] = self.places(path)?.map(|place| read_exactly(&place, MAX_CONFIG).ok());
        let ((trusted, _), (entries, is_understood)) =
            (config::parse(&if existed { old? } else { Vec::new() }), config::parse(&new?));
        let place = Surroundings {
            folder: path.parent()?,
            guarded: &self.rules.project,
            unguarded: &self.rules.unguarded,
        };
        let additions = entries.iter().all(|entry| trusted.contains(entry) || place.may_add(entry, &trusted));
        Some(
            is_understood
                && additions
                && trusted.iter().all(|entry| entries.contains(entry) || Surroundings::may_remove(entry)),
        )
    }
}
