//! Builds a jail's root from its plan. No path is ever resolved through a link that a jail could plant.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use crate::plan::{Access, Mount, Plan};
use crate::{Result, Step, sys};

/// From the keeper's working directory: where a new root is built, and an empty file and folder that
/// nobody may open, to cover others with.
pub const NEW_ROOT: &str = "stage/root";
pub const BLANK_FILE: &str = "stage/blank-file";
pub const BLANK_FOLDER: &str = "stage/blank-folder";

pub(crate) struct Root<'a> {
    pub top: OwnedFd,
    /// Each mount of the plan, with its top.
    pub mounts: Vec<(&'a Path, &'a Mount, OwnedFd)>,
    /// The mount points that had to be made, parents first.
    pub made: Vec<PathBuf>,
}

/// Builds the root and moves this process into it, leaving the host's tree behind.
pub(crate) fn enter_new_root(plan: &Plan) -> Result<Root<'_>> {
    let top = new_filesystem("tmpfs", &[("mode", "755")], MountAttrFlags::MOUNT_ATTR_NODEV)
        .step("make the jail's root")?;
    let place = open_path(CWD, Path::new(NEW_ROOT)).step("find the place for the jail's root")?;
    attach(&top, &place).step("mount the jail's root")?;
    let mut root = Root { top, mounts: Vec::new(), made: Vec::new() };
    for (at, mount) in &plan.mounts {
        root.add(at, mount, plan).step(format_args!("put {} into the jail", at.display()))?;
    }
    // execgate's own folders hold mount points, so they become read-only only now.
    let read_only = root.mounts.iter().filter(|(_, mount, _)| matches!(mount, Mount::Own(_, Access::Read)));
    for top in read_only.map(|(_, _, top)| top).chain([&root.top]) {
        sys::restrict_mount(top, MOUNT_ATTR_RDONLY, false).step("make the jail's root read-only")?;
    }
    rustix::process::fchdir(&root.top).step("enter the jail's root")?;
    rustix::process::pivot_root(".", ".").step("switch to the jail's root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("detach the host's root")?;
    rustix::process::chdir("/").step("enter the jail's root")?;
    Ok(root)
}

/// For the reduced tier: the host's own tree, with a handle on each path of the plan.
pub(crate) fn open_in_place(plan: &Plan) -> Result<Root<'_>> {
    let open = |at: &Path| open_path(CWD, at).step(format_args!("open {}", at.display()));
    let mounts = plan.mounts.iter().map(|(at, mount)| Ok((at.as_path(), mount, open(at)?)));
    Ok(Root { top: open(Path::new("/"))?, mounts: mounts.collect::<Result<_>>()?, made: Vec::new() })
}

impl<'a> Root<'a> {
    fn add(&mut self, at: &'a Path, mount: &'a Mount, plan: &Plan) -> std::io::Result<()> {
        const PLAIN: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
        let inert = MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let top = match mount {
            Mount::Link(target) => return Ok(self.link(at, target)?),
            Mount::Host(Access::Read) => {
                clone_tree(open_path(CWD, &plan.source_of(at))?, PLAIN | MOUNT_ATTR_RDONLY)?
            }
            Mount::Host(Access::Write) => clone_tree(open_path(CWD, &plan.source_of(at))?, PLAIN)?,
            Mount::Own(from, _) => clone_tree(open_path(CWD, from)?, PLAIN)?,
            // Read-only stops chmod on the host's node, and still lets data through.
            Mount::Device => clone_tree(open_path(CWD, at)?, MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY)?,
            Mount::Scratch => {
                let size = plan.limits.scratch.map_or(0, |size| size.0).to_string();
                new_filesystem(
                    "tmpfs",
                    &[("mode", "1777"), ("size", &size)],
                    MountAttrFlags::MOUNT_ATTR_NODEV,
                )?
            }
            Mount::Terminals => {
                new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")], inert)?
            }
            Mount::Proc => new_filesystem("proc", &[], inert | MountAttrFlags::MOUNT_ATTR_NODEV)?,
        };
        let place = self.mount_point(at, is_folder(&top)?)?;
        attach(&top, &place)?;
        if *mount == Mount::Proc {
            cover_proc(&top, plan.view)?;
        }
        self.mounts.push((at, mount, top));
        Ok(())
    }

    fn link(&mut self, at: &Path, target: &Path) -> rustix::io::Result<()> {
        let (parent, name) = at.parent().zip(at.file_name()).ok_or(Errno::INVAL)?;
        let parent = self.mount_point(parent, true)?;
        match rustix::fs::readlinkat(&parent, name, Vec::new()) {
            Ok(old) if old.as_bytes() == target.as_os_str().as_bytes() => return Ok(()),
            Ok(_) => rustix::fs::unlinkat(&parent, name, AtFlags::empty())?,
            Err(Errno::NOENT) => {}
            Err(_) => set_aside(parent.as_fd(), name)?,
        }
        rustix::fs::symlinkat(target, &parent, name)
    }

    fn mount_point(&mut self, at: &Path, folder: bool) -> rustix::io::Result<OwnedFd> {
        let (Some(parent), Some(name)) = (at.parent(), at.file_name()) else {
            return rustix::io::fcntl_dupfd_cloexec(&self.top, 0);
        };
        let parent = self.mount_point(parent, true)?;
        match open_path(&parent, Path::new(name)) {
            Ok(found) => match FileType::from_raw_mode(rustix::fs::fstat(&found)?.st_mode) {
                kind if kind != FileType::Symlink && (kind == FileType::Directory) == folder => {
                    return Ok(found);
                }
                _ => set_aside(parent.as_fd(), name)?,
            },
            Err(Errno::NOENT) => {}
            Err(other) => return Err(other),
        }
        let made = if folder {
            rustix::fs::mkdirat(&parent, name, Mode::from(0o755))
        } else {
            rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::empty(), 0)
        };
        // Another session of this workspace may be making the same one in the lasting home.
        made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
        self.made.push(at.to_owned());
        open_path(&parent, Path::new(name))
    }
}

/// An earlier command may have left something else where a mount point belongs. It is kept, under another name.
fn set_aside(parent: BorrowedFd, name: &OsStr) -> rustix::io::Result<()> {
    let mut aside = name.to_owned();
    aside.push(format!(".moved-{}", rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_nsec));
    rustix::fs::renameat(parent, name, parent, aside)
}

/// Root owns the machine-wide entries of `/proc` with no capability at all, so for root each becomes
/// read-only, or blank if it is private. The entries of the jail's own processes stay writable.
fn cover_proc(proc: &OwnedFd, view: bool) -> std::io::Result<()> {
    let is_root = rustix::process::getuid().is_root();
    let listing = rustix::fs::openat(proc, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    for entry in Dir::new(listing)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let lists_keys = name == b"keys";
        let is_process =
            name[0].is_ascii_digit() || name[0] == b'.' || entry.file_type() == FileType::Symlink;
        if is_process || !(is_root || lists_keys) {
            continue;
        }
        let target = open_path(proc, Path::new(OsStr::from_bytes(name)))?;
        if lists_keys || rustix::fs::fstat(&target)?.st_mode & 0o004 == 0 {
            attach(&clone_tree(open_path(CWD, blank_for(&target)?)?, COVER)?, &target)?;
        } else if !view {
            attach(&clone_tree(&target, COVER | MOUNT_ATTR_NOEXEC)?, &target)?;
        }
    }
    if view { sys::restrict_mount(proc, MOUNT_ATTR_RDONLY, false) } else { Ok(()) }
}

/// The attributes of a mount that covers something.
pub(crate) const COVER: u64 = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

fn blank_for(target: &OwnedFd) -> rustix::io::Result<&'static Path> {
    Ok(Path::new(if is_folder(target)? { BLANK_FOLDER } else { BLANK_FILE }))
}

pub(crate) fn is_folder(file: impl AsFd) -> rustix::io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode) == FileType::Directory)
}

/// Opens `path` as a handle, through no link. If it names a link, the handle is the link's.
pub fn open_path(from: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A mount of a new file system, attached nowhere yet.
pub fn new_filesystem(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> rustix::io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            "" => rustix::mount::fsconfig_set_flag(&context, key)?,
            _ => rustix::mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes | MountAttrFlags::MOUNT_ATTR_NOSUID,
    )
}

pub(crate) fn clone_tree(source: impl AsFd, attributes: u64) -> std::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = rustix::mount::open_tree(
        source,
        "",
        flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH,
    )?;
    sys::restrict_mount(&tree, attributes, true)?;
    Ok(tree)
}

pub fn attach(mount: &OwnedFd, place: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(mount, "", place, "", flags)
}
