//! The paths that a result was worked out from, to tell cheaply whether it still holds.

use std::path::{Path, PathBuf};

use crate::resolve::{Facts, Identity};

#[derive(Debug, Default)]
pub struct Stamps(Vec<Stamp>);

#[derive(Debug)]
struct Stamp {
    path: PathBuf,
    with_content: bool,
    /// Which file was there and, with `with_content`, when it last changed.
    seen: Option<(Identity, i128)>,
}

fn look(path: &Path, with_content: bool) -> Option<(Identity, i128)> {
    Facts::behind(path).map(|facts| (facts.identity, if with_content { facts.changed } else { 0 }))
}

impl Stamps {
    fn add(&mut self, path: &Path, with_content: bool) -> bool {
        if let Some(known) =
            self.0.iter().find(|known| known.path == path && known.with_content == with_content)
        {
            return known.seen.is_some();
        }
        let seen = look(path, with_content);
        self.0.push(Stamp { path: path.to_owned(), with_content, seen });
        seen.is_some()
    }

    /// Whether `path` exists. The result depends on which file is there.
    pub fn exists(&mut self, path: &Path) -> bool {
        self.add(path, false)
    }

    /// The same, for a path in a folder that seldom changes. One stamp on that folder stands for all its names.
    pub fn exists_in_quiet_folder(&mut self, path: &Path) -> bool {
        if let Some(folder) = path.ancestors().skip(1).find(|folder| folder.exists()) {
            self.add(folder, true);
        }
        path.exists()
    }

    /// Whether `path` exists. The result depends on what it holds.
    pub fn depends_on(&mut self, path: &Path) -> bool {
        self.add(path, true)
    }

    pub fn still_hold(&self) -> bool {
        self.0.iter().all(|stamp| look(&stamp.path, stamp.with_content) == stamp.seen)
    }
}
