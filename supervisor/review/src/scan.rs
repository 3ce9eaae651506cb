//! Lists how the session's view differs from the real tree, by walking what is held.

use std::ffi::OsStr;
use std::io::Result;
use std::path::{Path, PathBuf};

use execgate_protocol::{Node, Text};

use crate::bases::Base;
use crate::content::{self, Digest};
use crate::folder::{Folder, stamp_in};
use crate::stamp::{Stamp, Time, is_folder};
use crate::store::Holding;
use crate::{at, index, is_too_deep};

/// One path that differs.
#[derive(Default)]
pub struct Item {
    pub root: usize,
    /// From its root.
    pub path: PathBuf,
    pub old: Option<Stamp>,
    pub new: Option<Stamp>,
    pub old_node: Option<Node>,
    pub new_node: Option<Node>,
    /// Of the new content.
    pub digest: Option<Digest>,
    pub conflict: Option<&'static str>,
    /// The session made a socket, FIFO or device here.
    pub is_special: bool,
    /// A folder whose coming or going follows from that of its files.
    pub is_implied: bool,
    /// A folder that the user removed, held only for what the session changed in it.
    is_leftover: bool,
    pub is_protected: bool,
    /// The fold that it belongs in, and why.
    pub fold: Option<(PathBuf, &'static str)>,
    /// The index of the other half of a rename.
    pub partner: Option<usize>,
}

#[derive(Default)]
pub struct Scan {
    /// A folder comes just before what is in it.
    pub items: Vec<Item>,
    /// Files with only a new modification time: the root, the path, the real file and that time.
    pub touched: Vec<(usize, PathBuf, Stamp, Time)>,
}

/// A folder to enter.
#[derive(Default)]
struct Visit {
    path: PathBuf,
    /// The session does not see the real folder's entries.
    is_hidden: bool,
    is_complete: bool,
}

struct Scanner<'a> {
    holding: &'a mut Holding,
    root: usize,
    since: Time,
    waiting: Vec<Visit>,
    found: &'a mut Scan,
}

pub fn run(holdings: &mut [Holding], since: Time) -> Result<Scan> {
    let mut found = Scan::default();
    for (root, holding) in holdings.iter_mut().enumerate() {
        holding.upper_digests.age();
        holding.lower_digests.age();
        Scanner { holding, root, since, waiting: vec![Visit::default()], found: &mut found }.walk()?;
    }
    found.items.sort_by(|one, other| (one.root, &one.path).cmp(&(other.root, &other.path)));

    let mut kept: Vec<Item> = Vec::new();
    for mut item in found.items.into_iter().rev() {
        let has_inner =
            kept.last().is_some_and(|next| next.root == item.root && next.path.starts_with(&item.path));
        let is_open_to_all = item.new.is_some_and(|new| new.mode & 0o002 != 0);
        let comes_or_goes = item.old.is_none() || item.new.is_none();
        item.is_implied =
            has_inner && comes_or_goes && !is_open_to_all && !item.is_special && item.conflict.is_none();
        if has_inner || !item.is_leftover {
            kept.push(item);
        }
    }
    kept.reverse();
    Ok(Scan { items: kept, touched: found.touched })
}

fn node(folder: Option<&Folder>, name: &OsStr, stamp: Option<Stamp>, file_bits: u32) -> Result<Option<Node>> {
    Ok(match folder.zip(stamp) {
        Some((_, it)) if it.is_file() => Some(Node::File { mode: it.mode & file_bits, size: it.size }),
        Some((_, it)) if it.is_folder() => Some(Node::Folder { mode: it.mode & 0o7777 }),
        Some((folder, _)) => folder.target(name)?.map(|target| Node::Link { target: Text(target) }),
        None => None,
    })
}

impl Scanner<'_> {
    fn walk(&mut self) -> Result<()> {
        let top = self.holding.lower()?;
        while let Some(mut visit) = self.waiting.pop() {
            let upper = self.holding.upper.folder(&visit.path).map_err(at(&visit.path))?;
            let lower = top.folder(&visit.path).map_err(at(&visit.path))?;
            visit.is_hidden |= visit.path != Path::new("") && upper.as_ref().is_some_and(Folder::is_opaque);
            let mut names = Vec::new();
            for folder in upper.iter().chain(lower.iter().filter(|_| visit.is_hidden)) {
                names.extend(folder.names()?);
            }
            names.sort();
            names.dedup();
            for name in names {
                let compared = self.compare(&visit, upper.as_ref(), lower.as_ref(), &name);
                self.found.items.extend(compared.map_err(at(&visit.path.join(&name)))?);
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        within: &Visit,
        upper: Option<&Folder>,
        lower: Option<&Folder>,
        name: &OsStr,
    ) -> Result<Option<Item>> {
        let (held, old) = (stamp_in(upper, name)?, stamp_in(lower, name)?);
        let path = within.path.join(name);
        let new = held.filter(Stamp::is_ordinary);
        let is_special = held.is_some_and(|held| !held.is_ordinary() && !held.is_whiteout);
        if (held.is_none() && !within.is_hidden) || (old.is_none() && new.is_none() && !is_special) {
            return Ok(None);
        }
        let base = self.holding.bases.get(&path).unwrap_or_else(|| match within.is_complete {
            true => Base::complete(None),
            false => Base::first(old, held, self.since),
        });
        let mut item =
            Item { root: self.root, old, new, is_special, conflict: base.conflict(old), ..Item::default() };

        if is_too_deep(&path) {
            item.conflict = Some("its path is too long to apply");
        } else if is_folder(old) || is_folder(new) {
            let is_hidden = within.is_hidden || !is_folder(new);
            self.waiting.push(Visit { path: path.clone(), is_hidden, is_complete: base.is_complete });
        }
        match upper.zip(new) {
            _ if is_too_deep(&path) => {}
            Some((_, new)) if new.is_folder() => {
                let was = base.stamp.filter(Stamp::is_folder);
                let is_as_it_was = !base.is_late && was.is_some_and(|was| was.mode == new.mode);
                if old.is_some_and(|old| {
                    old.is_folder() && (old.mode == new.mode || was.is_none() || is_as_it_was)
                }) {
                    return Ok(None);
                }
                item.is_leftover = is_as_it_was && !base.is_complete;
                item.conflict = item.conflict.filter(|_| old.is_some() || was.is_none());
            }
            Some((upper, new)) => {
                item.digest = self.holding.upper_digests.get(upper, name.as_ref(), &new)?;
                if item.digest.is_none() {
                    return Ok(None);
                }
                if let Some((lower, old)) = lower.zip(old).filter(|(_, old)| old.looks_like(&new))
                    && self.holding.lower_digests.get(lower, name.as_ref(), &old)? == item.digest
                {
                    if item.conflict.is_none() && old.modified != new.modified {
                        self.found.touched.push((self.root, path, old, new.modified));
                    }
                    return Ok(None);
                }
                if !within.is_hidden
                    && item.conflict.is_some()
                    && base.staged.is_some()
                    && base.staged == index::staged(upper, name.as_ref())
                {
                    return Ok(None);
                }
                if !within.is_hidden
                    && base.digest == item.digest
                    && base.stamp.is_some_and(|it| it.looks_like(&new))
                {
                    return Ok(None);
                }
            }
            None => {}
        }
        (item.old_node, item.new_node) = (node(lower, name, old, 0o7777)?, node(upper, name, new, 0o777)?);
        if let Some(Node::Link { target }) = &item.new_node {
            // The token names the target that is shown, even if the link was replaced just now.
            item.digest = Some(content::digest_of(&target.0));
        }
        Ok(Some(Item { path, ..item }))
    }
}
