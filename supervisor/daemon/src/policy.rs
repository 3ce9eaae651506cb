//! The operator's `config.toml`. It is looked at before each request, and while it is broken nothing runs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use execgate_filter::Orders;
use execgate_protocol::Mode;
use execgate_screen::Rule;
use sandbox_profiles::profile::Size;
use sandbox_profiles::{Error, Profile, Result, Step};
use serde::Deserialize;

use crate::network;

const FORMAT: u32 = 1;
const MAX_SIZE: u64 = 1 << 20;
const MAX_STORED_OUTPUT: Size = Size(16 << 20);
const DEFAULT_PROFILE: &str = "default";
const DEFAULT_EXPIRY: Duration = Duration::from_secs(15 * 60);
pub const DEFAULT_IDLE: Duration = Duration::from_secs(60 * 60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    format: Option<u32>,
    mode: Mode,
    profile: Option<String>,
    card_expiry_secs: Option<NonZeroU32>,
    idle_secs: Option<NonZeroU32>,
    notify: Vec<String>,
    rules: Vec<Rule>,
    profiles: BTreeMap<String, Profile>,
    output: OutputPolicy,
    ledger: LedgerPolicy,
    airgap: bool,
    network: NetworkPolicy,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkPolicy {
    /// A company's proxy. Empty means none, whatever the environment says.
    pub upstream: Option<String>,
    /// The hosts that are reached without it.
    pub direct: Option<Vec<String>>,
    /// A PEM file of roots to trust besides the system's.
    pub certificates: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutputPolicy {
    pub personal_data: bool,
    pub orders: Orders,
}

impl Default for OutputPolicy {
    fn default() -> Self {
        Self { personal_data: false, orders: Orders::Flag }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerPolicy {
    /// How much of each stream is stored.
    pub output: Size,
    /// The socket of a system log that gets signed heads.
    pub syslog: Option<PathBuf>,
}

impl Default for LedgerPolicy {
    fn default() -> Self {
        Self { output: Size(64 << 10), syslog: None }
    }
}

pub struct Policy {
    pub mode: Mode,
    pub default_profile: String,
    /// How long a card waits, and then how long its approval does.
    pub card_expiry: Duration,
    /// After this long unused, a session ends, and so does a per-user supervisor.
    pub idle: Duration,
    pub notify: Vec<String>,
    pub rules: Vec<Rule>,
    /// Each with all that it extends folded in.
    pub profiles: BTreeMap<String, Rc<Profile>>,
    pub output: OutputPolicy,
    pub ledger: LedgerPolicy,
    pub airgap: bool,
    pub network: NetworkPolicy,
}

impl Policy {
    fn parse(text: &[u8]) -> std::result::Result<Self, String> {
        let written: Written =
            toml::from_slice(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        if written.format.is_some_and(|format| format != FORMAT) {
            return Err(format!("this execgate reads only `format = {FORMAT}`"));
        }
        if written.ledger.output > MAX_STORED_OUTPUT {
            return Err(format!("`ledger.output` can be at most {MAX_STORED_OUTPUT}"));
        }
        for profile in written.profiles.values() {
            network::check_doors(&profile.hosts, &profile.ports).map_err(|error| error.0)?;
        }
        let mut upstream = written.network.upstream.iter().filter(|url| !url.is_empty());
        upstream
            .try_for_each(|url| execgate_egress::check_upstream(url))
            .map_err(|why| format!("`network.upstream`: {why}"))?;
        let base = Profile::built_in()
            .extended(written.profiles.get(DEFAULT_PROFILE).unwrap_or(&Profile::default()));
        let mut profiles = BTreeMap::from([(DEFAULT_PROFILE.to_owned(), Rc::new(base.clone()))]);
        for name in written.profiles.keys() {
            let folded =
                ancestry(name, &written.profiles)?.into_iter().rev().fold(base.clone(), Profile::extended);
            profiles.insert(name.clone(), Rc::new(folded));
        }
        let seconds = |given: Option<NonZeroU32>, default| {
            given.map_or(default, |given| Duration::from_secs(given.get().into()))
        };
        let policy = Self {
            mode: written.mode,
            default_profile: written.profile.unwrap_or_else(|| DEFAULT_PROFILE.into()),
            card_expiry: seconds(written.card_expiry_secs, DEFAULT_EXPIRY),
            idle: seconds(written.idle_secs, DEFAULT_IDLE),
            notify: written.notify,
            rules: written.rules,
            profiles,
            output: written.output,
            ledger: written.ledger,
            airgap: written.airgap,
            network: written.network,
        };
        policy.profile(None).map_err(|error| error.0)?;
        Ok(policy)
    }

    /// The profile called `name`, or the policy's own choice.
    pub fn profile(&self, name: Option<&str>) -> Result<(&String, &Rc<Profile>)> {
        let name = name.unwrap_or(&self.default_profile);
        self.profiles.get_key_value(name).ok_or_else(|| {
            Error(format!("there is no profile `{name}`")).cure("Define it as [profiles.NAME] in the policy")
        })
    }
}

/// The profile called `name` and those it extends, nearest first, up to but without the default one.
fn ancestry<'a>(
    name: &'a str,
    written: &'a BTreeMap<String, Profile>,
) -> std::result::Result<Vec<&'a Profile>, String> {
    let (mut line, mut next) = (Vec::new(), name);
    while next != DEFAULT_PROFILE {
        let profile = written
            .get(next)
            .ok_or_else(|| format!("profile `{name}` extends `{next}`, which does not exist"))?;
        if line.len() > written.len() {
            return Err(format!("profile `{name}` extends itself"));
        }
        line.push(profile);
        next = profile.extends.as_deref().unwrap_or(DEFAULT_PROFILE);
    }
    match written.get(DEFAULT_PROFILE).and_then(|default| default.extends.as_ref()) {
        Some(_) => Err("profile `default` cannot extend another".into()),
        None => Ok(line),
    }
}

/// The file's inode, size and change time; `None` while there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

pub struct PolicyFile {
    path: PathBuf,
    loaded: RefCell<Option<(Stamp, Rc<Policy>)>>,
}

impl PolicyFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, loaded: RefCell::default() }
    }

    /// A text that has just been read goes to `record` before it takes effect.
    fn current(&self, record: impl FnOnce(&[u8]) -> Result<()>) -> Result<Rc<Policy>> {
        let step = || format!("use the policy {}", self.path.display());
        let stamp = match self.path.metadata() {
            Ok(file) if file.is_file() && file.len() <= MAX_SIZE => {
                Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            }
            Ok(_) => return Err("it is not a file of at most 1 MiB").step(step()),
            // A link whose target is missing is a broken policy, not the lack of one.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.path.is_symlink() => None,
            Err(error) => return Err(error).step(step()),
        };
        if let Some((_, policy)) = self.loaded.borrow().as_ref().filter(|(known, _)| *known == stamp) {
            return Ok(policy.clone());
        }
        let mut text = Vec::new();
        if stamp.is_some() {
            std::fs::File::open(&self.path)
                .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text))
                .step(step())?;
        }
        let policy = Rc::new(Policy::parse(&text).step(step())?);
        record(&text)?;
        self.loaded.replace(Some((stamp, policy.clone())));
        Ok(policy)
    }
}

impl crate::Supervisor {
    /// For after a prune, which may have taken the entry that had its text.
    pub fn record_policy_again(&self) -> Result<()> {
        if self.policy.path.exists() {
            self.record.forget_policy()?;
            self.policy.loaded.take();
            drop(self.policy());
        }
        Ok(())
    }

    pub fn policy(&self) -> Result<Rc<Policy>> {
        let policy = self.policy.current(|text| self.record.policy(text))?;
        if policy.airgap {
            self.close_the_gap()?;
        }
        Ok(policy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_add_to_what_they_extend() {
        let text = "[profiles.default]\nenv = ['A']\n[profiles.a]\nenv = ['B']\nlimits.processes = 9\n[profiles.b]\nextends = 'a'\nenv = ['C']";
        let policy = Policy::parse(text.as_bytes()).unwrap();
        assert_eq!(policy.profiles["default"].env, ["A"]);
        assert_eq!(policy.profiles["b"].env, ["A", "B", "C"]);
        assert_eq!(policy.profiles["b"].limits.processes.unwrap().get(), 9);
        assert_eq!(policy.profiles["b"].hidden, Profile::built_in().hidden);
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, complaint) in [
            ("\nmoed = 'auto'", "line 2"),
            ("[profiles.a]\nread = ['relative']", "must start with"),
            ("[profiles.a]\nextends = 'a'", "extends itself"),
            ("[profiles.a]\nextends = 'b'", "does not exist"),
            ("profile = 'x'", "no profile `x`"),
            ("format = 2", "format = 1"),
        ] {
            let error = Policy::parse(text.as_bytes()).err().unwrap();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
