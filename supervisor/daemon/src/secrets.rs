//! The keystore, `secrets.json`. A value leaves it only for a request that was given it: for its
//! environment, or for the proxy if it is bound to a host.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use execgate_ledger::{Keys, Kind};
use execgate_protocol::{SecretInfo, Text, now_ms};
use sandbox_profiles::{Error, Result, environment};
use serde::{Deserialize, Serialize};

use crate::saved::{self, Sealed};
use crate::server::Peer;
use crate::{Supervisor, network};

const FORMAT: u32 = 1;
/// A shorter value would be redacted all over ordinary output.
const SIZES: std::ops::RangeInclusive<usize> = 4..=64 << 10;
const MAX_SECRETS: usize = 1000;
/// Variables that change what runs, besides those that a jail gets anyway.
const RESERVED: [&str; 5] = ["LD_*", "BASH*", "ENV", "PWD", "GIT_CONFIG*"];

#[derive(Clone, Serialize, Deserialize)]
struct Secret {
    value: Text,
    set_ms: u64,
    #[serde(default)]
    hosts: Vec<String>,
}

type All = BTreeMap<String, Secret>;

pub struct Secrets {
    file: Sealed,
    all: RefCell<All>,
    /// Finds every value in a stream.
    finder: RefCell<Arc<execgate_filter::Secrets>>,
}

fn finder_of(all: &All) -> Arc<execgate_filter::Secrets> {
    Arc::new(execgate_filter::Secrets::new(
        all.iter().map(|(name, secret)| (name.clone(), secret.value.0.clone())),
    ))
}

fn unknown(name: &str) -> Error {
    Error(format!("there is no secret {name}"))
        .cure("The operator stores one with `execgate secret set NAME`")
}

impl Secrets {
    pub fn open(state: &Path, keys: &Arc<Keys>) -> Result<Self> {
        let file = Sealed::new(state, saved::SECRETS, FORMAT, keys);
        let all = file.read("secrets")?;
        Ok(Self { finder: RefCell::new(finder_of(&all)), all: RefCell::new(all), file })
    }

    pub fn finder(&self) -> Arc<execgate_filter::Secrets> {
        self.finder.borrow().clone()
    }

    pub fn list(&self) -> Vec<SecretInfo> {
        self.all
            .borrow()
            .iter()
            .map(|(name, secret)| SecretInfo {
                name: name.clone(),
                set_ms: secret.set_ms,
                hosts: secret.hosts.clone(),
            })
            .collect()
    }

    /// Each of `names` with its value.
    pub fn values(&self, names: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
        let all = self.all.borrow();
        names
            .iter()
            .map(|name| Ok((name.clone(), all.get(name).ok_or_else(|| unknown(name))?.value.0.clone())))
            .collect()
    }

    /// The hosts that a secret is bound to.
    pub fn hosts(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.all.borrow().get(name).ok_or_else(|| unknown(name))?.hosts.clone())
    }

    fn change(&self, change: impl FnOnce(&mut All)) -> Result<()> {
        let mut all = self.all.borrow().clone();
        change(&mut all);
        self.file.write(&all)?;
        self.finder.replace(finder_of(&all));
        self.all.replace(all);
        Ok(())
    }
}

impl Supervisor {
    pub fn set_secret(
        &self,
        name: String,
        value: Text,
        hosts: Vec<String>,
        operator: &Peer,
    ) -> Result<SecretInfo> {
        let hosts = network::check_doors(&hosts, &[])?;
        let is_name = (1..=128).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !name.starts_with(|c: char| c.is_ascii_digit());
        let fault = if !is_name {
            "its name becomes a variable's, so it is up to 128 letters, digits and _, and starts with no digit"
        } else if environment::is_default(&name) || environment::allows(&RESERVED, &name) {
            "a variable of that name has a meaning of its own in a jail"
        } else if !SIZES.contains(&value.0.len()) {
            "its value must have from 4 bytes to 64 KiB"
        } else if value.0.contains(&0) {
            "its value holds a NUL byte. If it is from a file, save that as UTF-8"
        } else if !hosts.is_empty() && value.0.iter().any(u8::is_ascii_control) {
            "the proxy puts it into a header, so it cannot hold a line break or another control character"
        } else if self.secrets.all.borrow().len() >= MAX_SECRETS {
            "1000 are stored already"
        } else {
            let info = SecretInfo { name: name.clone(), set_ms: now_ms(), hosts: hosts.clone() };
            self.record.act(Kind::Secret, "set", operator.uid, &info)?;
            self.secrets
                .change(|all| drop(all.insert(name, Secret { value, set_ms: info.set_ms, hosts })))?;
            return Ok(info);
        };
        Err(Error(format!("cannot store that secret: {fault}")))
    }

    pub fn remove_secret(&self, name: &str, operator: &Peer) -> Result<SecretInfo> {
        let info =
            self.secrets.list().into_iter().find(|info| info.name == name).ok_or_else(|| unknown(name))?;
        self.record.act(Kind::Secret, "removed", operator.uid, &info)?;
        self.secrets.change(|all| drop(all.remove(name))).map(|()| info)
    }
}
