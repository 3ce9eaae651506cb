//! A jail as a list of typed steps. Two requests share a jail exactly when their plans are equal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::profile::Limits;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// By their place in the jail. The order of paths puts each folder before what is beneath it.
    pub mounts: BTreeMap<PathBuf, Mount>,
    /// The folders in which the keeper covers files while the jail lives.
    pub guarded: Vec<PathBuf>,
    /// Paths in those folders that the request was given a right to.
    pub lifted: Vec<(PathBuf, Access)>,
    /// The inodes behind the host's mounts. A mount does not follow a file that is replaced.
    pub sources: Vec<u64>,
    /// Whether this is a read-only view, which writes only to scratch space of its own.
    pub view: bool,
    /// Present if it has a door to the proxy, with the ports of its loopback that lead to the host's.
    pub door: Option<BTreeSet<u16>>,
    /// The host's folders that it sees a copy of, each with the copy's path from the keeper's working directory.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// It has no namespace and no mount. Landlock alone opens the host's paths in `mounts`, where they are.
    pub is_reduced: bool,
    pub limits: Limits,
    pub cgroup_counts_processes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// The host's file or folder at this same path.
    Host(Access),
    /// One of execgate's own, by its path from the keeper's working directory.
    Own(PathBuf, Access),
    /// Scratch space that no other jail sees.
    Scratch,
    Link(PathBuf),
    /// The host's device node at this same path.
    Device,
    Terminals,
    Proc,
}

impl Plan {
    /// Where the keeper finds what the jail is to see of the host's `path`.
    pub fn source_of(&self, path: &Path) -> PathBuf {
        let copied = self
            .copies
            .iter()
            .find_map(|(top, copy)| Some(copy.iter().chain(path.strip_prefix(top).ok()?).collect()));
        copied.unwrap_or_else(|| path.into())
    }

    /// The mount that decides what is at `path`.
    pub fn mount_of(&self, path: &Path) -> Option<(&Path, &Mount)> {
        path.ancestors().find_map(|at| self.mounts.get_key_value(at)).map(|(at, mount)| (at.as_path(), mount))
    }
}
