//! Says of each changed path whether it is protected, folded, or half of a rename.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::folder::Folder;
use crate::scan::Item;
use crate::stamp::{Stamp, is_folder};
use crate::store::Holding;
use crate::{IsProtected, Subject, content};

const LARGEST_IGNORE_FILE: u64 = 1 << 20;

pub fn run(holdings: &mut [Holding], items: &mut [Item], is_protected: IsProtected) -> Result<()> {
    let lowers = holdings.iter().map(Holding::lower).collect::<Result<Vec<_>>>()?;
    let Some(workspace) = lowers.first() else { return Ok(()) };
    let excludes = match lowers.get(1) {
        Some(common) => rules(common, Path::new("info/exclude")),
        None => rules(workspace, Path::new(".git/info/exclude")),
    };
    let mut ignored = Ignored { workspace, excludes, way: Vec::new() };
    for item in items.iter_mut() {
        let path = holdings[item.root].path.join(&item.path);
        let subject = Subject { path: &path, old: item.old_node.as_ref(), new: item.new_node.as_ref() };
        let is_only_folder = item.old.iter().chain(&item.new).all(Stamp::is_folder);
        item.is_protected = !is_only_folder && is_protected(&subject);
        if item.is_protected || item.conflict.is_some() {
            continue;
        }
        item.fold = match git_folder(item) {
            Some(git) => item.path.strip_prefix(git).is_ok_and(is_gits_own).then(|| (git.into(), "git")),
            None => ignored.top(&item.path, is_folder(item.new.or(item.old))).map(|top| (top, "ignored")),
        };
    }
    pair_renames(holdings, &lowers, items)
}

fn git_folder(item: &Item) -> Option<&Path> {
    match item.root {
        0 => item.path.ancestors().filter(|path| path.ends_with(".git")).last(),
        _ => Some(Path::new("")),
    }
}

/// Objects, references, samples and the state of work in progress. Anything else in a git folder is shown.
fn is_gits_own(path: &Path) -> bool {
    const NAMES: [&str; 10] = [
        "objects",
        "refs",
        "reftable",
        "logs",
        "branches",
        "rr-cache",
        "index",
        "packed-refs",
        "shallow",
        "AUTO_MERGE",
    ];
    let name = path.file_name().unwrap_or_default().as_bytes();
    path.iter().any(|part| NAMES.iter().any(|name| part == *name))
        || ["HEAD", "MSG", ".sample", "description"].iter().any(|end| name.ends_with(end.as_bytes()))
}

/// A file that cannot be read, or a line that cannot be understood, folds nothing.
fn rules(folder: &Folder, path: &Path) -> Option<Gitignore> {
    let text = content::read(folder, path, LARGEST_IGNORE_FILE).ok()??;
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
        let _ = builder.add_line(None, line);
    }
    builder.build().ok().filter(|_| (text.len() as u64) < LARGEST_IGNORE_FILE)
}

/// The real tree's rules. Paths come in order, so each folder's are read once.
struct Ignored<'a> {
    workspace: &'a Folder,
    excludes: Option<Gitignore>,
    /// The folders that lead to the last path and are not ignored, with their rules.
    way: Vec<(PathBuf, Option<Gitignore>)>,
}

impl Ignored<'_> {
    /// The first part of `path` that is ignored.
    fn top(&mut self, path: &Path, is_folder: bool) -> Option<PathBuf> {
        while self.way.pop_if(|(folder, _)| !path.starts_with(folder)).is_some() {}
        if self.way.is_empty() {
            self.way.push((PathBuf::new(), rules(self.workspace, Path::new(".gitignore"))));
        }
        loop {
            let part: PathBuf = path.iter().take(self.way.len()).collect();
            let ruled =
                self.way.iter().rev().filter_map(|(folder, rules)| Some((&**folder, rules.as_ref()?)));
            let verdict = ruled
                .chain(self.excludes.iter().map(|rules| (Path::new(""), rules)))
                .map(|(folder, rules)| {
                    rules.matched(part.strip_prefix(folder).unwrap_or(&part), is_folder || part != path)
                })
                .find(|verdict| !verdict.is_none());
            if verdict.is_some_and(|verdict| verdict.is_ignore()) {
                return Some(part);
            }
            if part == path {
                return None;
            }
            let rules = rules(self.workspace, &part.join(".gitignore"));
            self.way.push((part, rules));
        }
    }
}

/// Pairs a deleted file with an added one of the same content, by their names first. Empty files pair only so.
fn pair_renames(holdings: &mut [Holding], lowers: &[Folder], items: &mut [Item]) -> Result<()> {
    let only = |item: &Item, side: Option<Stamp>, other: Option<Stamp>| {
        side.filter(|it| other.is_none() && !it.is_folder() && item.fold.is_none() && !item.is_special)
    };
    let sizes: HashSet<_> =
        items.iter().filter_map(|it| only(it, it.new, it.old)).map(|new| new.size).collect();
    let (mut deleted, mut added) = (Vec::new(), Vec::new());
    for (index, item) in items.iter().enumerate() {
        if let Some(old) = only(item, item.old, item.new).filter(|old| sizes.contains(&old.size)) {
            // One that cannot be read is still a deletion.
            let digest = holdings[item.root].lower_digests.get(&lowers[item.root], &item.path, &old);
            deleted.extend(digest.ok().flatten().map(|digest| (index, old, digest)));
        }
        added.extend(
            only(item, item.new, item.old).zip(item.digest).map(|(new, digest)| (index, new, digest)),
        );
    }
    for by_name in [true, false] {
        let key = |item: &Item, stamp: &Stamp, digest: &content::Digest| {
            let name = item.path.file_name().filter(|_| by_name || stamp.size == 0).map(OsStr::to_owned);
            (item.root, stamp.is_link(), *digest, name)
        };
        let mut sources: HashMap<_, VecDeque<usize>> = HashMap::new();
        for (index, old, digest) in deleted.iter().filter(|(index, ..)| items[*index].partner.is_none()) {
            sources.entry(key(&items[*index], old, digest)).or_default().push_back(*index);
        }
        for (index, new, digest) in &added {
            if items[*index].partner.is_none()
                && let Some(source) =
                    sources.get_mut(&key(&items[*index], new, digest)).and_then(VecDeque::pop_front)
            {
                (items[*index].partner, items[source].partner) = (Some(source), Some(*index));
            }
        }
    }
    Ok(())
}
