//! Replaces several files, all or none.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use execgate_client::{Error, Result, cannot};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 64 << 20;
const PRIVATE: u32 = 0o600;

/// A file as it was found.
pub struct Found {
    /// Past any links, so that they survive.
    pub path: PathBuf,
    pub text: Option<String>,
    metadata: Option<Metadata>,
}

pub struct Change {
    pub found: Found,
    /// Absent to remove the file.
    pub text: Option<String>,
    pub private: bool,
}

impl Found {
    pub fn read(named: &Path) -> Result<Self> {
        let read = || {
            let metadata = match fs::metadata(named) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                metadata => Some(metadata?),
            };
            // A loop of links has failed by now.
            let mut path = named.to_owned();
            while let Ok(target) = fs::read_link(&path) {
                path = path.with_file_name("").join(target);
            }
            let text = match &metadata {
                None => None,
                Some(it) if !it.is_file() => return Err(io::Error::other("it is not a regular file")),
                Some(it) if it.len() > MAX_BYTES => return Err(io::Error::other("it is over 64 MiB")),
                Some(_) => Some(
                    String::from_utf8(fs::read(&path)?)
                        .map_err(|_| io::Error::other("it is not UTF-8. Save it as UTF-8"))?,
                ),
            };
            Ok(Self { path, text, metadata })
        };
        read().map_err(cannot(format_args!("read {}", named.display())))
    }

    /// `text` in a new file beside this one, with its owner.
    fn draft(&self, text: &str, private: bool) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::Builder::new().prefix(".execgate-").tempfile_in(folder)?;
        if let Some(old) = &self.metadata {
            if old.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            let new = draft.as_file().metadata()?;
            if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
                fchown(&draft, Some(old.uid()), Some(old.gid()))?;
            }
        }
        let mode = self.metadata.as_ref().filter(|_| !private).map_or(PRIVATE, |old| old.mode() & 0o777);
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }

    fn put(&self, text: Option<&str>, private: bool) -> Result<()> {
        match text {
            Some(text) => {
                self.draft(text, private).and_then(|draft| Ok(draft.into_temp_path().persist(&self.path)?))
            }
            None => fs::remove_file(&self.path),
        }
        .map_err(self.cannot_write())
    }

    fn cannot_write(&self) -> impl FnOnce(io::Error) -> Error {
        cannot(format!("write {}", self.path.display()))
    }
}

impl Change {
    pub fn is_needed(&self) -> bool {
        let exposed = self.private && self.found.metadata.as_ref().is_some_and(|old| old.mode() & 0o077 != 0);
        exposed || self.text != self.found.text
    }
}

/// Finds what would stop [`commit`], before a step that cannot be taken back.
pub fn rehearse(changes: &[Change]) -> Result<()> {
    changes.iter().filter(|change| change.is_needed()).try_for_each(|Change { found, text, private }| {
        found.draft(text.as_deref().unwrap_or_default(), *private).map(drop).map_err(found.cannot_write())
    })
}

/// Makes the changes in order, and takes them back if one fails.
pub fn commit(changes: &[Change]) -> Result<()> {
    let changes: Vec<_> = changes.iter().filter(|change| change.is_needed()).collect();
    for (done, change) in changes.iter().enumerate() {
        let Err(Error(mut message)) = change.found.put(change.text.as_deref(), change.private) else {
            continue;
        };
        for Change { found, .. } in changes[..done].iter().rev() {
            if let Err(Error(also)) = found.put(found.text.as_deref(), false) {
                message += &format!("\nTo take the change back: {also}");
            }
        }
        return Err(Error(message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_midway_takes_back_the_earlier_changes() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&paths[0], "before").unwrap();
        fs::set_permissions(&paths[0], Permissions::from_mode(0o644)).unwrap();
        let change =
            |path| Change { found: Found::read(path).unwrap(), text: Some("after".into()), private: true };
        let changes: Vec<_> = paths.iter().map(PathBuf::as_path).map(change).collect();
        fs::create_dir(&paths[2]).unwrap();

        assert!(commit(&changes).unwrap_err().0.contains("blocked"));
        assert_eq!(fs::read_to_string(&paths[0]).unwrap(), "before");
        assert_eq!(paths[0].metadata().unwrap().mode() & 0o777, 0o644);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        fs::remove_dir(&paths[2]).unwrap();
        commit(&changes).unwrap();
        assert!(paths.iter().all(|path| fs::read_to_string(path).unwrap() == "after"));
    }
}
