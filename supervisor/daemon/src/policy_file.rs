//! Keeps the policy in step with its file, which is looked at before each request.
//!
//! While the file is broken, a user's own supervisor runs nothing. The system's keeps the last good policy, as one
//! slip must not stop every user.

use std::cell::RefCell;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use sandbox_profiles::{Error, Result, Step};
use tokio::signal::unix::Signal;

use crate::Supervisor;
use crate::policy::Policy;

const MAX_SIZE: u64 = 1 << 20;

/// The file's inode, size and change time; `None` while there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

pub struct PolicyFile {
    path: PathBuf,
    system: bool,
    loaded: RefCell<Option<(Stamp, Rc<Policy>)>>,
    /// Why the file is not the policy in force.
    complaint: RefCell<Option<Error>>,
}

fn consequence(has_old: bool) -> &'static str {
    if has_old { "the last good policy stays in force" } else { "nothing runs" }
}

/// The complaint itself quotes the file, which is not a caller's to read.
pub fn for_callers(has_old: bool) -> Error {
    Error(format!("{}, as the service cannot use its policy file", consequence(has_old)))
        .cure("An operator sees why with `execgate status`")
}

impl PolicyFile {
    pub fn new(path: PathBuf, system: bool) -> Self {
        Self { path, system, loaded: RefCell::default(), complaint: RefCell::default() }
    }

    pub fn complaint(&self) -> Option<Error> {
        self.complaint.borrow().clone()
    }

    fn stamp(&self) -> io::Result<Stamp> {
        let had_file = self.loaded.borrow().as_ref().is_some_and(|(stamp, _)| stamp.is_some());
        match self.path.metadata() {
            Ok(file) if !file.is_file() || file.len() > MAX_SIZE => {
                Err(io::Error::other("it is not a file of at most 1 MiB"))
            }
            Ok(file) if self.system && (file.uid() != 0 || file.mode() & 0o022 != 0) => {
                Err(io::Error::other("it must be root's, and nobody else's to write"))
            }
            Ok(file) => Ok(Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))),
            // A link whose target is missing is a broken policy, not the lack of one. So is a file that an editor
            // has moved away for a moment.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && !self.path.is_symlink()
                    && !(self.system && had_file) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// A text that has just been read goes to `record` before it takes effect.
    fn load(&self, record: impl FnOnce(&[u8]) -> Result<()>) -> Result<Rc<Policy>> {
        let step = format_args!("use the policy {}", self.path.display());
        let stamp = self.stamp().step(step)?;
        if let Some((_, policy)) = self.loaded.borrow().as_ref().filter(|(known, _)| *known == stamp) {
            return Ok(policy.clone());
        }
        let mut text = Vec::new();
        if stamp.is_some() {
            std::fs::File::open(&self.path)
                .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text))
                .step(step)?;
        }
        let policy = Rc::new(Policy::parse(&text).step(step)?);
        if self.system && policy.is_reduced {
            return Err("the service has no reduced tier").step(step);
        }
        record(&text)?;
        self.loaded.replace(Some((stamp, policy.clone())));
        Ok(policy)
    }

    fn current(&self, record: impl FnOnce(&[u8]) -> Result<()>) -> Result<Rc<Policy>> {
        let loaded = self.load(record).inspect(|_| drop(self.complaint.take()));
        loaded.or_else(|error| {
            if !self.system {
                return Err(error);
            }
            let old = self.loaded.borrow().clone().map(|(_, old)| old);
            let complaint = Error(format!("{}: {error}", consequence(old.is_some())));
            if self.complaint.replace(Some(complaint.clone())).is_none_or(|said| said.0 != complaint.0) {
                tracing::error!("{complaint}");
            }
            old.ok_or_else(|| for_callers(false))
        })
    }
}

impl Supervisor {
    pub fn policy(&self) -> Result<Rc<Policy>> {
        let policy = self.policy.current(|text| self.record.policy(text))?;
        if policy.airgap {
            self.close_the_gap()?;
        }
        Ok(policy)
    }

    /// For after a prune, which may have taken the entry that had its text.
    pub fn record_policy_again(&self) -> Result<()> {
        if self.policy.path.exists() {
            self.record.forget_policy()?;
            self.policy
                .loaded
                .borrow_mut()
                .iter_mut()
                .for_each(|(stamp, _)| *stamp = Some(Default::default()));
            drop(self.policy());
        }
        Ok(())
    }

    /// Reads the file at each hang-up, so that the log says at once whether it is good.
    pub async fn reload_on(self: Rc<Self>, mut hang_ups: Signal) {
        while hang_ups.recv().await.is_some() {
            self.policy.complaint.take();
            match self.policy() {
                _ if self.policy.complaint().is_some() => {}
                Err(error) => tracing::error!("{error}"),
                Ok(_) => tracing::info!("the policy is in force"),
            }
        }
    }
}
