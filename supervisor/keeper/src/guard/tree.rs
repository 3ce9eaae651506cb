//! Lists folders and watches them, so that a request costs only as much as has changed.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::ops::Bound;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, FileType, OFlags, RawDir};
use rustix::io::Errno;

use crate::resolve::{open_exactly, path_of};

#[derive(Default)]
pub struct Tree {
    /// Absent while the user has no instance left. No folder can be watched then.
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    watches: BTreeMap<PathBuf, i32>,
    /// Of the last wanted rename. Its other end is wanted too.
    cookie: Cell<u32>,
}

pub struct Entry<'a> {
    pub name: &'a OsStr,
    pub kind: FileType,
    pub inode: u64,
}

pub enum Change {
    /// Something happened to `name` in `folder`. The two ends of a rename share a `cookie` that is not 0.
    At { folder: PathBuf, name: PathBuf, is_folder: bool, is_departure: bool, cookie: u32 },
    /// The kernel's queue overflowed.
    Unknown,
}

/// The keys of `map` that are `top` or beneath it.
pub fn keys_beneath<T>(map: &BTreeMap<PathBuf, T>, top: &Path) -> Vec<PathBuf> {
    let from_top = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from_top.map(|(path, _)| path).take_while(|path| path.starts_with(top)).cloned().collect()
}

pub fn open_folder(path: &Path) -> rustix::io::Result<File> {
    open_exactly(CWD, path, OFlags::DIRECTORY)
}

pub fn list(folder: &File, mut each: impl FnMut(Entry)) {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut listing = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = listing.next() {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::Unknown => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            kind => kind,
        };
        each(Entry { name, kind, inode: entry.ino() });
    }
}

impl Tree {
    /// Takes an inotify instance, if it has none and one is free.
    pub fn try_listening(&mut self) {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
    }

    /// Readable when there are changes.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Call this before listing `folder`, so that no change falls between the two.
    pub fn watch(&mut self, folder: &File, path: &Path, with_modes: bool) -> rustix::io::Result<()> {
        let modes = if with_modes { WatchFlags::ATTRIB } else { WatchFlags::empty() };
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MASK_ADD | modes;
        let watch = inotify::add_watch(self.events().ok_or(Errno::MFILE)?, path_of(folder), events)?;
        // A folder keeps its watch when it moves, and a new folder can take an old one's path.
        if let Some(old) = self.folders.insert(watch, path.to_owned()) {
            self.watches.remove(&old);
        }
        if let Some(displaced) = self.watches.insert(path.to_owned(), watch) {
            self.stop(displaced);
        }
        Ok(())
    }

    /// Also reports writes to the files in `path`. That slows every read of them too, so few folders get it.
    pub fn watch_writes(&self, path: &Path) {
        if let Some(events) = self.events().filter(|_| self.watches.contains_key(path))
            && let Ok(folder) = open_folder(path)
        {
            let _ =
                inotify::add_watch(events, path_of(&folder), WatchFlags::CLOSE_WRITE | WatchFlags::MASK_ADD);
        }
    }

    fn stop(&mut self, watch: i32) {
        self.folders.remove(&watch);
        let _ = self.events().map(|events| inotify::remove_watch(events, watch));
    }

    pub fn forget(&mut self, top: &Path) {
        for path in keys_beneath(&self.watches, top) {
            if let Some(watch) = self.watches.remove(&path) {
                self.stop(watch);
            }
        }
    }

    /// The next batch of changes that `wanted` picks by folder and name, or `None` if the queue is empty.
    /// Changes to folders are always wanted.
    pub fn changes(&self, wanted: impl Fn(&Path, &OsStr) -> bool) -> Option<Vec<Change>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut changes) = (inotify::Reader::new(self.events()?, &mut buffer), Vec::new());
        loop {
            let event = reader.next().ok()?;
            let (flags, name) =
                (event.events(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            let (is_folder, cookie) = (flags.contains(ReadFlags::ISDIR), event.cookie());
            match self.folders.get(&event.wd()).zip(name) {
                Some((folder, name))
                    if is_folder || (cookie != 0 && cookie == self.cookie.get()) || wanted(folder, name) =>
                {
                    self.cookie.set(if cookie == 0 { self.cookie.get() } else { cookie });
                    let is_departure = flags.intersects(ReadFlags::MOVED_FROM | ReadFlags::DELETE);
                    changes.push(Change::At {
                        folder: folder.clone(),
                        name: name.into(),
                        is_folder,
                        is_departure,
                        cookie,
                    });
                }
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => changes.push(Change::Unknown),
                _ => {}
            }
            if reader.is_buffer_empty() {
                return Some(changes);
            }
        }
    }
}
