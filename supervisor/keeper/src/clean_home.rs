//! The home of a request that holds a secret or a door. It has the workspace's caches, and none of the start-up files
//! that an earlier command could have planted. It is that one request's, and so is the jail that is built around it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Dir, Mode, OFlags, RenameFlags};
use sandbox_profiles::Plan;
use sandbox_profiles::plan::{Access, Mount};

use crate::scrap::Scrap;
use crate::stage;

const MAX_DEPTH: usize = 64;
/// Downloads, which no tool reads as settings.
const CACHES: [&str; 10] = [
    ".cache",
    ".npm",
    ".cargo/registry",
    ".cargo/git",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/wrapper",
    ".bun/install/cache",
    ".local/share/pnpm/store",
    "go/pkg/mod",
];

/// Removed when dropped.
pub struct CleanHome {
    scrap: Scrap,
    /// What was installed in it moves to the lasting home. A secret could have been written anywhere.
    is_inherited: bool,
}

impl CleanHome {
    /// Makes one, and puts it into `plan` at `home`.
    pub fn replace(plan: &mut Plan, home: &Path, is_inherited: bool) -> io::Result<Self> {
        let scrap = Scrap::new()?;
        if home.parent().is_some() {
            plan.mounts.insert(home.into(), Mount::Own(scrap.folder.clone(), Access::Write));
        }
        for cache in CACHES {
            let is_in_home = plan.mount_of(&home.join(cache)).is_some_and(|(top, _)| top == home);
            let lasting = Path::new(stage::HOME).join(cache);
            if is_in_home && make_through_no_link(&lasting).is_ok() {
                plan.mounts.insert(home.join(cache), Mount::Own(lasting, Access::Write));
            }
        }
        Ok(Self { scrap, is_inherited })
    }
}

impl Drop for CleanHome {
    fn drop(&mut self) {
        if self.is_inherited
            && let (Ok(from), Ok(into)) = (make_through_no_link(&self.scrap.folder), enter(CWD, stage::HOME))
        {
            merge(&from, &into, 0);
        }
    }
}

/// Moves all that is in `from`, through no link. A file replaces an older one, except at the top: those are the
/// start-up files, which the command did not see and so could not add to.
fn merge(from: &OwnedFd, into: &OwnedFd, depth: usize) {
    let names = rustix::fs::openat(from, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .and_then(Dir::new)
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .map(|entry| entry.file_name().to_owned());
    for name in names.filter(|name| ![c".", c".."].contains(&&**name)).collect::<Vec<_>>() {
        match (enter(from, &name), enter(into, &name)) {
            (Ok(from), Ok(into)) if depth < MAX_DEPTH => merge(&from, &into, depth + 1),
            _ => {
                let flags = if depth == 0 { RenameFlags::NOREPLACE } else { RenameFlags::empty() };
                let _ = rustix::fs::renameat_with(from, &name, into, &name, flags);
            }
        }
    }
}

fn enter(parent: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(
        parent,
        name,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

pub fn make_through_no_link(folder: &Path) -> rustix::io::Result<OwnedFd> {
    folder.iter().try_fold(enter(CWD, ".")?, |parent, name| {
        let _ = rustix::fs::mkdirat(&parent, name, Mode::from(0o755));
        enter(&parent, name)
    })
}
