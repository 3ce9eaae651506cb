//! The mounts that a session's jails share. Paths here are from the keeper's working directory, its store.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{FsPickFlags, MountAttrFlags, MountPropagationFlags, UnmountFlags};
use sandbox_profiles::mounts::{BLANK_FILE, BLANK_FOLDER, NEW_ROOT, attach, new_filesystem, open_path};
use sandbox_profiles::profile::Size;
use sandbox_profiles::{Result, Step};
use sha2::{Digest, Sha256};

use crate::resolve::path_of;

pub const HOME: &str = "home";
pub const MASKS: &str = "stage/masks";
/// Files that the keeper writes for jails to read.
pub const SETTINGS: &str = "stage/settings";
pub const HOSTS: &str = "stage/hosts";
pub const EMPTY: &str = "stage/empty";
const SCRATCH: &str = "stage/scratch";
/// Each place of scratch space in a jail, with the folder behind it.
pub const SCRATCH_PLACES: [(&str, &str); 3] =
    [("/tmp", "stage/scratch/tmp"), ("/var/tmp", "stage/scratch/var-tmp"), ("/dev/shm", "stage/scratch/shm")];

/// A folder that shows another, and takes writes in its place. It is unmounted when dropped.
pub struct Overlay {
    pub at: PathBuf,
    mount: OwnedFd,
}

impl Overlay {
    /// Nothing that is written to a `volatile` one is ever waited for.
    pub fn mount(lower: &Path, upper: &Path, work: &Path, volatile: bool) -> io::Result<Self> {
        static MOUNTED: AtomicU64 = AtomicU64::new(0);
        let at = PathBuf::from(format!("stage/overlay-{}", MOUNTED.fetch_add(1, Ordering::Relaxed)));
        [upper, work, &at].iter().try_for_each(|folder| make_folder(folder, 0o755))?;
        // By descriptor, because the options' syntax gives colons and commas a meaning.
        let handles = [open_path(CWD, lower)?, open_path(CWD, upper)?, open_path(CWD, work)?];
        let [lower, upper, work] = handles.each_ref().map(path_of);
        let mut options =
            vec![("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", "")];
        options.extend(volatile.then_some(("volatile", "")));
        let mount = new_filesystem("overlay", &options, MountAttrFlags::MOUNT_ATTR_NODEV)?;
        attach(&mount, open_path(CWD, &at)?)?;
        Ok(Self { at, mount })
    }

    /// An overlay remembers each lookup, also of a file that the host has made or replaced since. Reconfiguring it
    /// makes it forget all that is not in use.
    pub fn refresh(&self) {
        let _ = reconfigure(&self.mount, &[]);
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.at, UnmountFlags::DETACH);
        let _ = fs::remove_dir(&self.at);
    }
}

pub struct Stage {
    /// Absent in the reduced tier.
    scratch: Option<OwnedFd>,
    /// The overlay over each of the host's caches, unless the file systems refused one.
    caches: HashMap<PathBuf, Option<Overlay>>,
    /// Two overlays must not share an upper folder, so each live session holds a slot of its own.
    slot: Option<(PathBuf, File)>,
}

impl Stage {
    /// In the reduced tier nothing is mounted, and the working directory is this keeper's alone.
    pub fn new(is_reduced: bool) -> Result<Self> {
        if !is_reduced {
            let follow_only = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
            let detached =
                rustix::mount::mount_change("/", follow_only).step("mount in the session's namespaces");
            detached.map_err(|error| error.cure(&crate::cures::for_namespaces()))?;
        }
        rustix::process::umask(Mode::empty());
        Self::build(is_reduced).step("prepare the session's folders")
    }

    fn build(is_reduced: bool) -> io::Result<Self> {
        let mount_tmpfs = |at: &str| -> io::Result<Option<OwnedFd>> {
            make_folder(at, 0o700)?;
            if is_reduced {
                return Ok(None);
            }
            let mount = new_filesystem("tmpfs", &[("mode", "700")], MountAttrFlags::MOUNT_ATTR_NODEV)?;
            attach(&mount, open_path(CWD, Path::new(at))?)?;
            Ok(Some(mount))
        };
        make_folder(HOME, 0o700)?;
        mount_tmpfs("stage")?;
        for (folder, mode) in [
            (NEW_ROOT, 0o755),
            (BLANK_FOLDER, if is_reduced { 0o700 } else { 0 }),
            (MASKS, 0o700),
            (SETTINGS, 0o755),
            (EMPTY, 0o755),
        ] {
            make_folder(folder, mode)?;
        }
        rustix::fs::mknodat(CWD, BLANK_FILE, FileType::RegularFile, Mode::empty(), 0)?;
        let scratch = mount_tmpfs(SCRATCH)?;
        for (_, folder) in SCRATCH_PLACES {
            make_folder(folder, 0o1777)?;
        }
        rustix::process::umask(Mode::from(0o022));
        // The host's own entry may name an address that the jail lacks, and runtimes look themselves up.
        let name = nix::unistd::gethostname()?;
        fs::write(
            HOSTS,
            format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {}\n", name.display()),
        )?;
        Ok(Self { scratch, caches: HashMap::new(), slot: None })
    }

    pub fn limit_scratch(&self, size: Option<Size>) -> io::Result<()> {
        let (Some(Size(bytes)), Some(scratch)) = (size, &self.scratch) else { return Ok(()) };
        reconfigure(scratch, &[("size", bytes), ("nr_inodes", (bytes >> 10).max(1024))])
    }

    pub fn is_scratch_full(&self) -> bool {
        self.scratch
            .iter()
            .flat_map(rustix::fs::fstatfs)
            .any(|space| space.f_bavail == 0 || space.f_ffree == 0)
    }

    /// A folder that shows the host's `cache` and takes writes in its place.
    pub fn cache(&mut self, cache: &Path) -> Option<PathBuf> {
        self.scratch.as_ref()?;
        if !self.caches.contains_key(cache) {
            let overlay = self.mount_overlay(cache).inspect_err(|error| {
                tracing::warn!("jails will not see {}, as an overlay on it failed: {error}", cache.display());
            });
            self.caches.insert(cache.to_owned(), overlay.ok());
        }
        self.caches[cache].as_ref().map(|overlay| overlay.at.clone())
    }

    pub fn refresh_caches(&self) {
        self.caches.values().flatten().for_each(Overlay::refresh);
    }

    fn mount_overlay(&mut self, cache: &Path) -> io::Result<Overlay> {
        let layer = self.slot()?.join(hex(&Sha256::digest(cache.as_os_str().as_bytes())[..8]));
        Overlay::mount(cache, &layer.join("upper"), &layer.join("work"), false)
    }

    fn slot(&mut self) -> io::Result<PathBuf> {
        let mut number = 0;
        loop {
            if let Some((folder, _)) = &self.slot {
                return Ok(folder.clone());
            }
            let folder = PathBuf::from(format!("caches/{number}"));
            make_folder(&folder, 0o700)?;
            let lock = File::open(&folder)?;
            match lock.try_lock() {
                Ok(()) => self.slot = Some((folder, lock)),
                Err(fs::TryLockError::WouldBlock) => number += 1,
                Err(fs::TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

fn reconfigure(mount: &OwnedFd, options: &[(&str, u64)]) -> io::Result<()> {
    let context =
        rustix::mount::fspick(mount, "", FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC)?;
    for (key, value) in options {
        rustix::mount::fsconfig_set_string(&context, *key, value.to_string())?;
    }
    Ok(rustix::mount::fsconfig_reconfigure(&context)?)
}

pub fn make_folder(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
