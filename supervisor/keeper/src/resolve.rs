//! Paths in a tree that a jail may have tampered with.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Component, Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Where a path leads, and how.
#[derive(Debug, Default)]
pub struct Resolved {
    /// Has no link in it. Its end may not exist.
    pub real: PathBuf,
    /// Each link on the way, by its real place, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Resolved {
    /// Whether whoever can write beneath `folders` has a say in where the path leads or what is there.
    pub fn depends_on(&self, folders: &[PathBuf]) -> bool {
        let places = self.links.iter().map(|(place, _)| place).chain([&self.real]);
        places.into_iter().any(|place| is_beneath(place, folders))
    }
}

pub fn is_beneath(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Follows the absolute `path` as the kernel would, without opening anything. `None` means a loop of links.
pub fn resolve(path: &Path) -> Option<Resolved> {
    resolve_from(Path::new("/"), path)
}

/// The same for a `path` that is relative to `base`, which has no link in it.
pub fn resolve_from(base: &Path, path: &Path) -> Option<Resolved> {
    fn walk(resolved: &mut Resolved, path: &Path) -> Option<()> {
        for component in path.components() {
            match component {
                Component::ParentDir => drop(resolved.real.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => resolved.real = "/".into(),
                Component::Normal(name) => {
                    resolved.real.push(name);
                    let Ok(target) = resolved.real.read_link() else { continue };
                    (resolved.links.len() < MAX_LINKS).then_some(())?;
                    resolved.links.push((resolved.real.clone(), target.clone()));
                    resolved.real.pop();
                    walk(resolved, &target)?;
                }
            }
        }
        Some(())
    }
    let mut resolved = Resolved { real: base.to_owned(), links: Vec::new() };
    walk(&mut resolved, path).map(|()| resolved)
}

/// Opens `path` through no link, and without waiting on a FIFO.
pub fn open_exactly(from: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}

/// Opens `path` as the jail whose top is `root` would.
pub fn open_in(root: &impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    // The kernel gives up on `..` if anything on the machine was renamed meanwhile, and asks for another try.
    let open =
        |_| rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT);
    let outcome = (0..16).map(open).find(|outcome| !matches!(outcome, Err(rustix::io::Errno::AGAIN)));
    outcome.unwrap_or(Err(rustix::io::Errno::AGAIN)).map(File::from)
}

/// A path that means the open `file`, for the calls that take no descriptor.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The content of a regular file of at most `limit` bytes, reached through no link.
pub fn read_exactly(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = open_exactly(CWD, path, OFlags::RDONLY)?;
    let facts = Facts::of(&file)?;
    if facts.kind != FileType::RegularFile || facts.size > limit {
        return Err(io::Error::other(format!("it is not a regular file of at most {limit} bytes")));
    }
    let mut content = Vec::with_capacity(facts.size as usize + 1);
    file.take(limit + 1).read_to_end(&mut content)?;
    Ok(content)
}

/// Tells one file from every other, also from a later one that reuses its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: (u32, u32),
    pub inode: u64,
    /// Nanoseconds since 1970, or 0 where the file system does not record it.
    pub born: i128,
}

/// What `statx` says of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub identity: Identity,
    pub kind: FileType,
    pub mode: u32,
    pub links: u32,
    pub size: u64,
    /// When its content or its inode last changed.
    pub changed: i128,
    pub is_mount: bool,
}

impl Facts {
    pub fn of(file: impl AsFd) -> rustix::io::Result<Self> {
        Self::ask(file, Path::new(""), AtFlags::EMPTY_PATH)
    }

    /// Of the link itself, if `path` ends in one.
    pub fn at(path: &Path) -> Option<Self> {
        Self::ask(CWD, path, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// The same, if there is no link on the way either.
    pub fn exactly(path: &Path) -> Option<Self> {
        Self::of(sandbox_profiles::mounts::open_path(CWD, path).ok()?).ok()
    }

    pub fn behind(path: &Path) -> Option<Self> {
        Self::ask(CWD, path, AtFlags::empty()).ok()
    }

    fn ask(from: impl AsFd, path: &Path, flags: AtFlags) -> rustix::io::Result<Self> {
        let stat = rustix::fs::statx(from, path, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let nanoseconds = |time: rustix::fs::StatxTimestamp| {
            i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
        };
        let born =
            if stat.stx_mask & StatxFlags::BTIME.bits() == 0 { 0 } else { nanoseconds(stat.stx_btime) };
        Ok(Self {
            identity: Identity {
                device: (stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
                born,
            },
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            mode: u32::from(stat.stx_mode) & 0o7777,
            links: stat.stx_nlink,
            size: stat.stx_size,
            changed: nanoseconds(stat.stx_ctime),
            is_mount: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }
}

/// The time, in the unit of `Facts`.
pub fn now_ns() -> i128 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128)
}
