//! Which changes the operator's paths mean.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};

use execgate_protocol::Text;

use crate::scan::Item;
use crate::stamp::is_folder;
use crate::store::Holding;

/// By its letters alone, since no link is followed.
fn absolute(holdings: &[Holding], path: &Text) -> PathBuf {
    let mut whole = holdings.first().map(|workspace| workspace.path.clone()).unwrap_or_default();
    for part in std::path::Path::new(OsStr::from_bytes(&path.0)).components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            Component::CurDir => {}
            _ => whole.push(part),
        }
    }
    whole
}

/// The items at or beneath `paths` with the other halves of their renames, and the paths that name none.
/// No paths means all.
pub fn by_paths<'a>(
    holdings: &[Holding],
    items: &[Item],
    paths: &'a [Text],
) -> (BTreeSet<usize>, Vec<&'a Text>) {
    if paths.is_empty() {
        return ((0..items.len()).collect(), Vec::new());
    }
    let mut is_used: HashMap<_, _> = paths.iter().map(|path| (absolute(holdings, path), false)).collect();
    let mut chosen = BTreeSet::new();
    for (index, item) in items.iter().enumerate() {
        for path in holdings[item.root].path.join(&item.path).ancestors() {
            if let Some(is_used) = is_used.get_mut(path) {
                *is_used = true;
                chosen.extend(item.partner.into_iter().chain([index]));
            }
        }
    }
    // An empty path is more likely an unset variable than a wish for everything.
    (chosen, paths.iter().filter(|path| path.0.is_empty() || !is_used[&absolute(holdings, path)]).collect())
}

/// The items for the folders that lead to this one.
pub fn above(items: &[Item], index: usize) -> impl Iterator<Item = usize> {
    let item = &items[index];
    let find = |path| items.binary_search_by(|other| (other.root, &*other.path).cmp(&(item.root, path))).ok();
    item.path.ancestors().skip(1).filter_map(find)
}

/// Adds the new folders that the chosen items lie in.
pub fn add_new_folders(items: &[Item], chosen: &mut BTreeSet<usize>) {
    let is_new = |&index: &usize| is_folder(items[index].new) && !is_folder(items[index].old);
    for index in chosen.clone() {
        for folder in above(items, index).filter(is_new) {
            if !chosen.insert(folder) {
                break;
            }
        }
    }
}
