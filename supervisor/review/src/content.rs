//! Reads, hashes and copies files. A hole costs nothing, however large.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{Read, Result};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use crate::folder::{Folder, required};
use crate::stamp::Stamp;

pub type Digest = [u8; 32];

const BLOCK: usize = 64 << 10;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Calls `take` with each block that is not all zeros, and its offset.
fn each_block(file: &File, size: u64, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; size.min(BLOCK as u64) as usize];
    let mut offset = 0;
    while offset < size {
        offset = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Ok(data) if data < size => data - data % BLOCK as u64,
            Ok(_) | Err(Errno::NXIO) => break,
            Err(_) => offset,
        };
        let wanted = (size - offset).min(BLOCK as u64) as usize;
        match file.read_exact_at(&mut buffer[..wanted], offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => break,
            other => other?,
        }
        if buffer[..wanted] != ZEROS[..wanted] {
            take(offset, &buffer[..wanted])?;
        }
        offset += BLOCK as u64;
    }
    Ok(())
}

struct Hasher(Sha256);

impl Hasher {
    fn new(size: u64) -> Self {
        Self(Sha256::new_with_prefix(size.to_le_bytes()))
    }

    fn add(&mut self, offset: u64, block: &[u8]) {
        self.0.update(offset.to_le_bytes());
        self.0.update(block);
    }
}

/// The same as that of a file with these bytes.
pub fn digest_of(bytes: &[u8]) -> Digest {
    let mut hasher = Hasher::new(bytes.len() as u64);
    for (index, block) in bytes.chunks(BLOCK).enumerate().filter(|(_, it)| **it != ZEROS[..it.len()]) {
        hasher.add((index * BLOCK) as u64, block);
    }
    hasher.0.finalize().into()
}

/// Of a file's content or a link's target. Anything else has none.
pub fn digest(folder: &Folder, path: &Path, stamp: &Stamp) -> Result<Option<Digest>> {
    if !stamp.is_file() {
        return Ok(folder.target(path)?.map(|target| digest_of(&target)));
    }
    let Some(file) = folder.file(path)? else { return Ok(None) };
    let mut hasher = Hasher::new(stamp.size);
    each_block(&file, stamp.size, |offset, block| {
        hasher.add(offset, block);
        Ok(())
    })?;
    Ok(Some(hasher.0.finalize().into()))
}

/// The digests of one tree that the last scan used. A write through a mapping can leave a stamp as it was,
/// so an apply starts with none.
#[derive(Default)]
pub struct Digests {
    older: HashMap<Stamp, Digest>,
    newer: HashMap<Stamp, Digest>,
}

impl Digests {
    pub fn get(&mut self, folder: &Folder, path: &Path, stamp: &Stamp) -> Result<Option<Digest>> {
        let known = self.newer.get(stamp).or(self.older.get(stamp)).copied();
        let found = if known.is_some() { known } else { digest(folder, path, stamp)? };
        self.newer.extend(found.map(|found| (*stamp, found)));
        Ok(found)
    }

    pub fn age(&mut self) {
        self.older = std::mem::take(&mut self.newer);
    }
}

/// At most `limit` bytes.
pub fn read(folder: &Folder, path: impl AsRef<Path>, limit: u64) -> Result<Option<Vec<u8>>> {
    let Some(file) = folder.file(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// Copies a file or link, or makes an empty folder like it. No extended attribute goes along, nor a file's set-id bits.
pub fn copy(from: &Folder, path: &Path, stamp: &Stamp, to: &Folder, name: &str) -> Result<()> {
    if stamp.is_folder() {
        return make_folder_like(stamp, to, name).map(drop);
    }
    if stamp.is_link() {
        to.make_link(name, &required(from.target(path)?)?)?;
        to.try_set_owner(name, stamp);
    } else {
        let (source, copy) = (required(from.file(path)?)?, to.make_file(name)?);
        each_block(&source, stamp.size, |offset, block| copy.write_all_at(block, offset))?;
        copy.set_len(stamp.size)?;
        to.try_set_owner(name, stamp);
        copy.set_permissions(Permissions::from_mode(stamp.mode & 0o777))?;
    }
    to.set_time(name, stamp.modified)
}

pub fn make_folder_like(stamp: &Stamp, parent: &Folder, name: &str) -> Result<Folder> {
    let folder = parent.make_folder(name)?;
    parent.try_set_owner(name, stamp);
    folder.set_mode(stamp.mode)?;
    Ok(folder)
}
