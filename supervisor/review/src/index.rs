//! What git's index says is staged. `git status` rewrites the file only to refresh its cache, which is no edit.

use std::path::Path;

use sha2::{Digest as _, Sha256};

use crate::content::{self, Digest};
use crate::folder::Folder;

const LARGEST: u64 = 128 << 20;
/// The extensions that git can work out again.
const CACHES: [&[u8]; 5] = [b"TREE", b"UNTR", b"FSMN", b"EOIE", b"IEOT"];

/// Absent for any file but a well-formed index.
pub fn staged(top: &Folder, path: &Path) -> Option<Digest> {
    if !path.ends_with("index") {
        return None;
    }
    let bytes = content::read(top, path, LARGEST).ok()??;
    // The file does not say whether its repository names objects by SHA-1 or by SHA-256.
    [20, 32].into_iter().find_map(|id_length| digest(&bytes, id_length))
}

fn number(rest: &mut &[u8], length: usize) -> Option<usize> {
    Some(rest.split_off(..length)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn digest(bytes: &[u8], id_length: usize) -> Option<Digest> {
    let rest = &mut bytes.get(..bytes.len().checked_sub(id_length)?)?.strip_prefix(b"DIRC")?;
    let (version, mut hasher) = (number(rest, 4).filter(|it| (2..=4).contains(it))?, Sha256::new());
    for _ in 0..number(rest, 4)? {
        let entry = *rest;
        // Of the cached metadata, only the mode is staged.
        hasher.update(&rest.split_off(..40)?[24..28]);
        rest.split_off(..id_length)?;
        let flags = number(rest, 2)?;
        rest.split_off(..if flags & 0x4000 == 0 { 0 } else { 2 })?;
        if version == 4 {
            while number(rest, 1)? & 0x80 != 0 {}
        }
        let name = rest.iter().position(|byte| *byte == 0)?;
        let used = entry.len() - rest.len() + name;
        if version < 4 && name.min(0xfff) != flags & 0xfff {
            return None;
        }
        rest.split_off(..name + if version < 4 { 8 - used % 8 } else { 1 })?;
        hasher.update(&entry[40..=used]);
    }
    while !rest.is_empty() {
        let (name, length) = (rest.split_off(..4)?, number(rest, 4)?);
        let content = rest.split_off(..length)?;
        if !CACHES.contains(&name) {
            hasher.update([name, content].concat());
        }
    }
    Some(hasher.finalize().into())
}
