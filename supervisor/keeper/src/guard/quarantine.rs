//! Where protected files that a jail made are kept, until the operator releases them.
//!
//! Each is a file `ID` with a record `ID.json`, in the keeper's store.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use execgate_protocol::{Quarantined, Text, now_ms};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use sandbox_profiles::mounts::open_path;
use sandbox_profiles::{Error, Result, Step};
use serde::{Deserialize, Serialize};

use super::tree::open_folder;
use crate::resolve::{Facts, open_exactly};
use crate::stage::{hex, make_folder};

const FOLDER: &str = "quarantine";
const FORMAT: u32 = 1;
/// When the store is on another file system, a file is copied, and no further than this.
const MAX_COPY: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    path: Text,
    time_ms: u64,
    reason: String,
}

fn random_name() -> io::Result<String> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex(&bytes))
}

fn describe(id: String, record: Record) -> Quarantined {
    let stored_at = std::env::current_dir().unwrap_or_default().join(FOLDER).join(&id).display().to_string();
    Quarantined {
        id,
        path: record.path.spelled().into_owned(),
        time_ms: record.time_ms,
        reason: record.reason,
        stored_at,
    }
}

fn split(path: &Path) -> io::Result<(File, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open_folder(folder)?, name))
}

/// Takes the file at `path` into quarantine. A `replacement` takes its place in one step.
pub fn take(path: &Path, reason: &str, replacement: Option<&[u8]>) -> io::Result<Quarantined> {
    let (folder, name) = split(path)?;
    let (id, facts) = (random_name()?, Facts::of(open_path(&folder, Path::new(name))?)?);
    let record = Record {
        format: FORMAT,
        path: path.as_os_str().to_owned().into(),
        time_ms: now_ms(),
        reason: reason.into(),
    };
    let kept = Path::new(FOLDER).join(&id);
    // Says whether the file has left its place already.
    let keep = || -> io::Result<bool> {
        make_folder(FOLDER, 0o700)?;
        fs::write(kept.with_extension("json"), serde_json::to_vec(&record)?)?;
        // A file with another name could still be changed through that one.
        let is_moved = replacement.is_none()
            && facts.links == 1
            && rustix::fs::renameat(&folder, name, CWD, &kept).is_ok();
        if is_moved { Ok(true) } else { copy(&folder, Path::new(name), CWD, &kept).map(|()| false) }
    };
    // A jail must not keep its file in service by filling the disk. It is then disarmed where it lies.
    let (kept, aside) = (keep(), format!("quarantined-{id}.sample"));
    let clear = || match (replacement, &kept) {
        (Some(content), _) => put(&folder, name, content, facts.mode)
            .or_else(|_| Ok(rustix::fs::renameat(&folder, name, &folder, &aside)?)),
        // Whatever has that name by now is another file, and gets its own turn.
        (None, Ok(true)) => Ok(()),
        (None, Ok(false)) => Ok(rustix::fs::unlinkat(&folder, name, AtFlags::empty())?),
        (None, Err(_)) => Ok(rustix::fs::renameat(&folder, name, &folder, &aside)?),
    };
    let cleared: io::Result<()> = clear().or_else(|error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        // The keeper's capabilities do not reach a folder of one of the caller's other groups.
        _ => Ok(rustix::fs::fchmod(&folder, Mode::from(Facts::of(&folder)?.mode | 0o700))?)
            .and_then(|()| clear()),
    });
    cleared.and(kept).map(|_| describe(id, record))
}

/// Writes `content` at `path`, in one step.
pub fn restore(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = split(path)?;
    put(&folder, name, content, 0o644)
}

fn put(folder: &File, name: &OsStr, content: &[u8], mode: u32) -> io::Result<()> {
    let draft = format!("execgate-{}.sample", random_name()?);
    let written =
        create(folder, Path::new(&draft), mode | 0o600).and_then(|mut file| file.write_all(content));
    let placed = written.and_then(|()| Ok(rustix::fs::renameat(folder, &draft, folder, name)?));
    placed.inspect_err(|_| _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty()))
}

fn create(folder: impl AsFd, name: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::from(0o600))?);
    file.set_permissions(fs::Permissions::from_mode(mode & 0o777))?;
    Ok(file)
}

fn copy(from: impl AsFd, name: &Path, to: impl AsFd, new_name: &Path) -> io::Result<()> {
    let facts = Facts::of(open_path(&from, name)?)?;
    if facts.kind == FileType::Symlink {
        return Ok(rustix::fs::symlinkat(rustix::fs::readlinkat(from, name, Vec::new())?, to, new_name)?);
    }
    let mut target = create(to, new_name, facts.mode)?;
    if facts.kind == FileType::RegularFile {
        io::copy(&mut open_exactly(from, name, OFlags::RDONLY)?.take(MAX_COPY), &mut target)?;
    }
    Ok(())
}

fn read_record(id: &str) -> Result<Record> {
    let unknown = || Error(format!("nothing in this workspace's quarantine has the id {id}"));
    let text =
        id.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| fs::read(format!("{FOLDER}/{id}.json")).ok());
    let record: Record = serde_json::from_slice(&text.flatten().ok_or_else(unknown)?)
        .step(format_args!("read the record of {id}"))?;
    if record.format != FORMAT {
        return Err(Error(format!("{id} was quarantined by a newer execgate")));
    }
    Ok(record)
}

/// Oldest first.
pub fn list() -> Vec<Quarantined> {
    let names = fs::read_dir(FOLDER)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut items: Vec<_> =
        names.filter_map(|id| Some(describe(id.clone(), read_record(&id).ok()?))).collect();
    items.sort_by_key(|item| item.time_ms);
    items
}

/// Puts an item back. Only git config, which was left in a cleaned form, replaces what is there now.
pub fn release(id: &str, may_replace: impl Fn(&Path) -> bool) -> Result<(PathBuf, Quarantined)> {
    let record = read_record(id)?;
    let (path, kept) = (PathBuf::from(OsStr::from_bytes(&record.path.0)), Path::new(FOLDER).join(id));
    let put_back = || -> io::Result<()> {
        let missing: Vec<_> =
            path.ancestors().skip(1).take_while(|folder| Facts::at(folder).is_none()).collect();
        for folder in missing.into_iter().rev() {
            let (parent, name) = split(folder)?;
            rustix::fs::mkdirat(parent, name, Mode::from(0o755))?;
        }
        let (folder, name) = split(&path)?;
        let draft = PathBuf::from(format!("execgate-{id}.sample"));
        copy(CWD, &kept, &folder, &draft)?;
        let flags = if may_replace(&path) { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        let placed = rustix::fs::renameat_with(&folder, &draft, &folder, name, flags);
        placed.inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))?;
        fs::remove_file(kept.with_extension("json"))?;
        fs::remove_file(&kept)
    };
    put_back().step(format_args!("release {id} to {}", path.display()))?;
    Ok((path, describe(id.into(), record)))
}
