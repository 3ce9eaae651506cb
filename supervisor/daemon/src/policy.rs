//! What the operator's `config.toml` says.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use execgate_filter::Orders;
use execgate_protocol::Mode;
use execgate_screen::Rule;
use sandbox_profiles::profile::Size;
use sandbox_profiles::{Error, Profile, Result};
use serde::Deserialize;

use crate::network;
use crate::service::SystemPolicy;

const FORMAT: u32 = 1;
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
    system: SystemPolicy,
    tier: Tier,
    accept_unguarded_files: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tier {
    #[default]
    Full,
    Reduced,
}

impl Written {
    /// What it asks for that the reduced tier cannot enforce.
    fn beyond_reduced(&self) -> Option<&'static str> {
        let any = |has: fn(&Profile) -> bool| self.profiles.values().any(has);
        let wishes = [
            (
                !self.accept_unguarded_files,
                "hide `.env`, or protect git's hooks and config. Say `accept_unguarded_files = true` to run without that",
            ),
            (self.mode == Mode::Review, "hold changes for review"),
            (
                any(|profile| !profile.hidden.is_empty() || !profile.protected.is_empty()),
                "enforce `hidden` or `protected`",
            ),
            (
                any(|profile| !profile.hosts.is_empty() || !profile.ports.is_empty() || profile.ask_hosts),
                "open `hosts` or `ports`",
            ),
            (any(|profile| profile.limits.scratch.is_some()), "enforce `limits.scratch`"),
        ];
        wishes.into_iter().find(|(is_wished, _)| *is_wished).map(|(_, what)| what)
    }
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
    pub system: SystemPolicy,
    pub is_reduced: bool,
}

impl Policy {
    pub fn parse(text: &[u8]) -> std::result::Result<Self, String> {
        let written: Written =
            toml::from_slice(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        if written.format.is_some_and(|format| format != FORMAT) {
            return Err(format!("this execgate reads only `format = {FORMAT}`"));
        }
        if let Some(what) = written.beyond_reduced().filter(|_| written.tier == Tier::Reduced) {
            return Err(format!("the reduced tier cannot {what}"));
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
            system: written.system,
            is_reduced: written.tier == Tier::Reduced,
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
