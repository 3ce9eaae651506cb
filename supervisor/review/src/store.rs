//! The folder in which changes are held, and its small records.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::RenameFlags;
use sandbox_profiles::{Error, Result, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bases::Bases;
use crate::content::{self, Digests};
use crate::folder::Folder;
use crate::{Root, named};

const FORMAT: &[u8] = b"held changes 1\n";
/// An empty file. Whatever has no base yet was first changed after its modification time.
pub const SINCE: &str = "since";
pub const SHOWN: &str = "shown";
pub const JOURNAL: &str = "journal";
/// What the last apply replaced.
pub const UNDO: &str = "undo";
/// What the apply or undo under way replaces.
pub const SAVED: &str = "saved";
/// Originals that a roll-back could not put back.
pub const RESCUED: &str = "rescued";
pub const BASES: &str = "bases";

pub fn open(path: &Path) -> Result<Folder> {
    let step = || format!("open the held changes in {}", named(path));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).step(step())?;
    let store = Folder::trusted(path).step(step())?;
    let _lock = store.lock().step(step())?;
    match content::read(&store, "format", 64).step(step())? {
        None => write(&store, SINCE, b"").and_then(|()| write(&store, "format", FORMAT)).step(step())?,
        Some(format) if format == FORMAT => {}
        Some(_) => {
            let error = Error(format!("cannot {}: they are in another format", step()));
            return Err(error.cure("Apply or discard them with the version of execgate that made them"));
        }
    }
    Ok(store)
}

/// All of it or none, and on the disk.
fn write(folder: &Folder, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = format!("{name}.new");
    folder.remove_one(&draft)?;
    let mut file = folder.make_file(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    folder.rename(&draft, folder, name, RenameFlags::empty())?;
    folder.sync()
}

pub fn save(folder: &Folder, name: &str, value: &impl Serialize) -> io::Result<()> {
    write(folder, name, &postcard::to_vec(value).map_err(io::Error::other)?)
}

pub fn load<T: DeserializeOwned>(folder: &Folder, name: &str) -> io::Result<Option<T>> {
    let damaged = |_| io::Error::other(format!("the record `{name}` is damaged"));
    content::read(folder, name, u64::MAX)?
        .map(|bytes| postcard::from_bytes(&bytes).map_err(damaged))
        .transpose()
}

/// A root as a record names it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRoot {
    path: OsString,
    lower: OsString,
}

/// One root, and what is held for it.
pub struct Holding {
    pub path: PathBuf,
    lower: PathBuf,
    /// Holds `upper`, `work` and the bases.
    pub home: Folder,
    pub upper: Folder,
    pub bases: Bases,
    pub upper_digests: Digests,
    pub lower_digests: Digests,
}

impl Holding {
    pub fn name_for(root: &Path) -> String {
        format!("layer-{}", hex::encode(&content::digest_of(root.as_os_str().as_bytes())[..8]))
    }

    pub fn open(store: &Folder, root: &Root) -> io::Result<Self> {
        let home = store.make_folder(&Self::name_for(&root.path))?;
        home.make_folder("work")?;
        Ok(Self {
            path: root.path.clone(),
            lower: root.lower.clone(),
            upper: home.make_folder("upper")?,
            bases: load(&home, BASES)?.unwrap_or_default(),
            home,
            upper_digests: Digests::default(),
            lower_digests: Digests::default(),
        })
    }

    pub fn reopen(store: &Folder, root: &StoredRoot) -> io::Result<Self> {
        Self::open(store, &Root { path: root.path.clone().into(), lower: root.lower.clone().into() })
    }

    pub fn stored(&self) -> StoredRoot {
        StoredRoot { path: self.path.clone().into(), lower: self.lower.clone().into() }
    }

    /// Opened for each use, because the user may have put another folder in its place.
    pub fn lower(&self) -> io::Result<Folder> {
        Folder::root(&self.lower).map_err(crate::at(&self.lower))
    }

    pub fn save_bases(&mut self) -> io::Result<()> {
        if self.bases.is_unsaved {
            save(&self.home, BASES, &self.bases)?;
            self.bases.is_unsaved = false;
        }
        Ok(())
    }

    /// The top of the overlay has the mode and owner of the upper folder.
    pub fn mirror_top(&self, lower: &Folder) -> io::Result<()> {
        let (real, held) = (lower.own_stamp()?, self.upper.own_stamp()?);
        if (real.mode, real.uid, real.gid) != (held.mode, held.uid, held.gid) {
            self.home.try_set_owner("upper", &real);
            self.upper.set_mode(real.mode)?;
        }
        Ok(())
    }
}
