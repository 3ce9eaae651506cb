//! Folders of the store that last for one request. The keepers of a workspace share their parent.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::stage;

const SCRAPS: &str = "scraps";

/// Removed when dropped.
pub struct Scrap {
    /// From the keeper's working directory, as the caller may not enter its parents.
    pub folder: PathBuf,
    /// Tells it from one that a killed keeper left.
    _lock: File,
}

impl Scrap {
    pub fn new() -> io::Result<Self> {
        stage::make_folder(SCRAPS, 0o700)?;
        let turn = File::open(SCRAPS)?;
        turn.lock()?;
        for left in fs::read_dir(SCRAPS)?.flatten().map(|entry| entry.path()) {
            if File::open(&left).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(left);
            }
        }
        let mut names = (0..).map(|number| Path::new(SCRAPS).join(number.to_string()));
        let folder = names.find(|name| !name.exists()).unwrap_or_default();
        stage::make_folder(&folder, 0o700)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }
}

impl Drop for Scrap {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
