//! Turns the changed paths into what the operator is shown, and names them with a token.

use std::collections::BTreeMap;
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use execgate_protocol::{Change, ChangeKind, Detail, Diff, Fold, Node, Text};
use sha2::{Digest, Sha256};

use crate::folder::Folder;
use crate::scan::Item;
use crate::stamp::Stamp;
use crate::store::Holding;
use crate::{choose, content, hunks};

const LARGEST_TEXT: u64 = 1 << 20;
/// Of all the files of one diff.
const MOST_READ: u64 = 64 << 20;
const MOST_PATCH: usize = 4 << 20;
/// Of each of the plain, conflicting and protected changes, so that none crowds out another. With the patch, and with
/// every byte escaped, a diff then still fits in one message of the keeper's.
const ROOM: Room = Room { lines: 10_000, bytes: 1 << 20 };
const TIME_TO_COMPARE: Duration = Duration::from_secs(2);
/// Git looks as far for a zero byte.
const SNIFFED: usize = 8000;

/// From the workspace, or absolute in another root.
pub fn name(holdings: &[Holding], root: usize, path: &Path) -> Text {
    let whole = if root == 0 { path.into() } else { holdings[root].path.join(path) };
    whole.components().as_path().as_os_str().to_owned().into()
}

/// Covers the new side only. A change to the old side is a conflict.
pub fn token(holdings: &[Holding], items: &[Item]) -> String {
    let mut hasher = Sha256::new();
    for item in items {
        hasher.update(holdings[item.root].path.join(&item.path).as_os_str().as_bytes());
        hasher.update([0, item.is_special.into()]);
        hasher.update(item.new.map_or(0, |new| new.mode).to_le_bytes());
        hasher.update(item.digest.unwrap_or_default());
    }
    hex::encode(&hasher.finalize()[..16])
}

pub fn diff(holdings: &[Holding], items: &mut [Item], detail: &Detail) -> Result<Diff> {
    let lowers = holdings.iter().map(Holding::lower).collect::<Result<Vec<_>>>()?;
    let (chosen, _) = choose::by_paths(holdings, items, &detail.paths);
    let mut budget =
        Budget { read: MOST_READ, patch: MOST_PATCH, deadline: Instant::now() + TIME_TO_COMPARE };
    let (mut changes, mut folds) = (Vec::new(), BTreeMap::new());
    let mut rooms = [("more", ROOM), ("more CONFLICT", ROOM), ("more PROTECTED", ROOM)];
    for index in chosen {
        let item = &items[index];
        if item.is_implied || (item.partner.is_some() && item.new.is_none()) {
            continue;
        }
        let halves = || [Some(item), item.partner.map(|source| &items[source])].into_iter().flatten();
        let rank = |it: &Item| if it.is_protected { 2 } else { usize::from(it.conflict.is_some()) };
        let (more, room) = &mut rooms[halves().map(rank).max().unwrap_or(0)];
        let mut fold = item.fold.clone().filter(|_| !detail.all).map(|(path, why)| (item.root, path, why));
        let is_listed = fold.as_ref().is_some_and(|fold| folds.contains_key(fold));
        if !is_listed && !room.take(halves().map(|it| length_of_names(holdings, it)).sum()) {
            fold = Some((item.root, ".".into(), *more));
        }
        if let Some(key) = fold {
            let fold = folds.entry(key).or_insert_with_key(|(root, path, why)| Fold {
                path: name(holdings, *root, path),
                why: (*why).into(),
                files: 0,
                deleted: 0,
                bytes: 0,
            });
            fold.files += 1;
            fold.deleted += u64::from(item.new.is_none() && item.old.is_some());
            fold.bytes = fold.bytes.saturating_add(item.new.filter(Stamp::is_file).map_or(0, |new| new.size));
            continue;
        }
        let mut change = describe(holdings, item, item.partner.map(|source| &items[source]));
        let mut notes = notes(item);
        if item.partner.is_none() {
            let sides = [&lowers[item.root], &holdings[item.root].upper];
            notes.extend(budget.compare(sides, &mut items[index], &mut change, detail.patch));
        }
        change.note = Some(notes.join("; ")).filter(|note| !note.is_empty());
        changes.push(change);
    }
    Ok(Diff {
        token: token(holdings, items),
        changes,
        folded: folds.into_values().collect(),
        ..Diff::default()
    })
}

/// What a diff may still list.
struct Room {
    lines: usize,
    bytes: usize,
}

impl Room {
    fn take(&mut self, bytes: usize) -> bool {
        let left = self.lines.checked_sub(1).zip(self.bytes.checked_sub(bytes));
        left.map(|(lines, bytes)| *self = Self { lines, bytes }).is_some()
    }
}

fn length_of_names(holdings: &[Holding], item: &Item) -> usize {
    let target =
        |node: &Option<Node>| if let Some(Node::Link { target }) = node { target.0.len() } else { 0 };
    name(holdings, item.root, &item.path).0.len() + target(&item.old_node) + target(&item.new_node)
}

fn describe(holdings: &[Holding], item: &Item, source: Option<&Item>) -> Change {
    Change {
        path: name(holdings, item.root, &item.path),
        kind: match (item.old, item.new) {
            _ if source.is_some() => ChangeKind::Renamed,
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Changed,
        },
        from: source.map(|source| name(holdings, source.root, &source.path)),
        old: source.unwrap_or(item).old_node.clone(),
        new: item.new_node.clone(),
        is_binary: false,
        added_lines: 0,
        removed_lines: 0,
        is_protected: item.is_protected || source.is_some_and(|source| source.is_protected),
        conflict: item.conflict.or(source.and_then(|source| source.conflict)).map(String::from),
        patch: None,
        note: None,
    }
}

fn notes(item: &Item) -> Vec<&'static str> {
    let notes = [
        (item.is_special, "a socket, FIFO or device is not applied"),
        (item.old.is_some_and(|old| !old.is_ordinary()), "undo does not bring back a socket, FIFO or device"),
        (
            item.new.is_some_and(|new| new.is_file() && new.mode & 0o6000 != 0),
            "its set-id bit is not applied",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

/// What one diff may still spend.
struct Budget {
    read: u64,
    patch: usize,
    deadline: Instant,
}

impl Budget {
    /// Fills in what the content says, or returns why it cannot. A side that is no file counts as empty.
    fn compare(
        &mut self,
        sides: [&Folder; 2],
        item: &mut Item,
        change: &mut Change,
        with_patch: bool,
    ) -> Option<&'static str> {
        const TOO_MUCH: &str = "too much has changed to show it all, so ask for this path alone";
        let files = [item.old, item.new].map(|side| side.filter(Stamp::is_file));
        let sizes = files.map(|file| file.map_or(0, |file| file.size));
        let is_large = sizes.iter().any(|&size| size > LARGEST_TEXT);
        let limits = if is_large { [SNIFFED as u64; 2] } else { sizes };
        let Some(left) = self.read.checked_sub(limits[0] + limits[1]) else { return Some(TOO_MUCH) };
        self.read = left;
        let read = |side: usize| match files[side] {
            Some(_) => content::read(sides[side], &item.path, limits[side]).ok().flatten(),
            None => Some(Vec::new()),
        };
        let (Some(old), Some(new)) = (read(0), read(1)) else { return Some("it cannot be read") };
        change.is_binary = [&old, &new].iter().any(|bytes| bytes[..bytes.len().min(SNIFFED)].contains(&0));
        if change.is_binary || is_large {
            return (!change.is_binary).then_some("text over 1 MiB is not shown");
        }
        if files[1].is_some() {
            // The token names the very bytes that are shown, whatever a job has done since the scan.
            item.digest = Some(content::digest_of(&new));
        }
        let hunks = hunks::between(&old, &new, self.deadline);
        (change.added_lines, change.removed_lines) = (hunks.added, hunks.removed);
        if with_patch && !hunks.text.is_empty() {
            let Some(left) = self.patch.checked_sub(hunks.text.len()) else { return Some(TOO_MUCH) };
            (self.patch, change.patch) = (left, Some(Text(hunks.text)));
        }
        None
    }
}
