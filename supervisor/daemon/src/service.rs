//! `serve --system`: who the service is, who its operators are, and how root hands its files over.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;

use execgate_keeper::{Credentials, Share};
use execgate_protocol::Layout;
use nix::unistd::{Group, User};
use sandbox_profiles::profile::Size;
use sandbox_profiles::{Error, Result, Step};
use serde::Deserialize;

/// The policy's `[system]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SystemPolicy {
    pub allow_root: bool,
    pub user_sessions: NonZeroUsize,
    user_memory: Size,
    user_processes: NonZeroU64,
}

impl Default for SystemPolicy {
    fn default() -> Self {
        Self {
            allow_root: false,
            user_sessions: NonZeroUsize::new(32).expect("it is not zero"),
            user_memory: "50%".to_owned().try_into().expect("it is a size"),
            user_processes: NonZeroU64::new(8192).expect("it is not zero"),
        }
    }
}

impl SystemPolicy {
    pub fn share(&self) -> Share {
        Share { memory: self.user_memory, processes: self.user_processes }
    }
}

#[derive(Clone, Copy)]
pub struct Service {
    pub uid: u32,
    pub gid: u32,
    pub operators: u32,
}

impl Service {
    /// Each is a name or a number.
    pub fn find(user: &str, operators: &str) -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Err(Error("`serve --system` must be started as root".into()));
        }
        let account = user
            .parse()
            .map_or_else(|_| User::from_name(user), |uid: u32| User::from_uid(uid.into()))
            .step("look the user up")?;
        let ids = account
            .map(|account| (account.uid.as_raw(), account.gid.as_raw()))
            .or(user.parse().ok().map(|id| (id, id)));
        let (uid, gid) = ids.filter(|(uid, gid)| *uid != 0 && *gid != 0).ok_or_else(|| {
            Error(format!("the service needs a user of its own, and there is no {user} but root"))
                .cure("Make one with `useradd --system --user-group execgate`, or name it with --user")
        })?;
        let group = Group::from_name(operators).step("look the group up")?.map(|group| group.gid.as_raw());
        let operators = group.or(operators.parse().ok()).ok_or_else(|| {
            Error(format!("there is no group {operators}"))
                .cure("Make it with `groupadd --system execgate-operators`, or name one with --operators")
        })?;
        Ok(Self { uid, gid, operators })
    }

    /// Root could take the role anyway.
    pub fn is_operator(&self, caller: &Credentials) -> bool {
        caller.uid == 0 || caller.gid == self.operators || caller.groups.contains(&self.operators)
    }

    pub fn make_folders(layout: &Layout) -> Result<()> {
        let make = || -> io::Result<()> {
            for folder in [&layout.config, &layout.state, &layout.run] {
                DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
                if fs::metadata(folder)?.mode() & 0o022 != 0 {
                    let why = "can be written by others, who could plant links in it. Use `chmod go-w`";
                    return Err(io::Error::other(format!("{} {why}", folder.display())));
                }
            }
            if fs::symlink_metadata(&layout.run)?.uid() != 0 {
                return Err(io::Error::other(format!("{} is not root's", layout.run.display())));
            }
            Ok(())
        };
        make().step("make the service's folders")
    }

    /// The sockets' folder stays root's. The service owns its state, and can read the policy but not change it. The
    /// caller holds the lock, so no other supervisor is still writing there.
    pub fn claim_folders(&self, layout: &Layout) -> Result<()> {
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        let claim = || -> io::Result<()> {
            set_mode(&layout.run, 0o711)?;
            // Only while root has the folder can nobody have planted a link in it.
            if fs::metadata(&layout.config)?.uid() == 0 {
                if layout.policy().exists() {
                    chown(layout.policy(), None, Some(self.gid))?;
                    set_mode(&layout.policy(), 0o640)?;
                }
                chown(&layout.config, None, Some(self.gid))?;
                // A policy that an editor saves by rename gets the folder's group.
                set_mode(&layout.config, if layout.config == layout.state { 0o750 } else { 0o2750 })?;
            }
            if fs::metadata(&layout.state)?.uid() == 0 {
                self.hand_over(layout)?;
            }
            set_mode(&layout.state, if layout.run.starts_with(&layout.state) { 0o711 } else { 0o700 })
        };
        claim().step("prepare the service's folders")
    }

    /// A supervisor that ran as root has left its files. Each workspace's stay their caller's.
    fn hand_over(&self, layout: &Layout) -> io::Result<()> {
        let entries =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_roots =
            |path: &Path| path == layout.run || path == layout.policy() || path.ends_with("workspaces");
        for path in
            entries(&layout.state.join("keys")).chain(entries(&layout.state)).filter(|path| !is_roots(path))
        {
            chown(&path, Some(self.uid), Some(self.gid))?;
        }
        chown(&layout.state, Some(self.uid), Some(self.gid))
    }
}
