//! What a jail may see and use: the default profile, and the two ways to change it.

use serde::{Deserialize, Serialize};

use crate::environment;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub read: Vec<HostPath>,
    pub write: Vec<HostPath>,
    /// The hosts that every command may reach, each as `--allow-host` takes it.
    pub hosts: Vec<String>,
    /// The ports of the host's loopback that it may reach.
    pub ports: Vec<u16>,
    /// A connection to any other host raises a card.
    pub ask_hosts: bool,
    /// Variables passed besides the default ones.
    pub env: Vec<String>,
    pub hidden: Vec<Pattern>,
    /// Exceptions to `hidden`.
    pub shown: Vec<Pattern>,
    pub protected: Vec<Pattern>,
    /// Exceptions to `protected`.
    pub unprotected: Vec<Pattern>,
    /// Makes the workspace read-only for every request.
    pub read_only: bool,
    pub limits: Limits,
    /// The profile that this one adds to; `default` if absent.
    pub extends: Option<String>,
}

/// What a file in the workspace may say. It has no key that could loosen anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tightening {
    pub hidden: Vec<Pattern>,
    pub protected: Vec<Pattern>,
    pub read_only: bool,
    pub limits: Limits,
}

/// An absent limit is inherited, and in the end means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For all of a session's jails together.
    pub memory: Option<Size>,
    /// Processes and threads, for all of a session's jails together.
    pub processes: Option<std::num::NonZeroU64>,
    /// Processor time of any one process.
    pub cpu_seconds: Option<std::num::NonZeroU64>,
    /// Cores' worth of processor time that a session may use at once.
    pub cpus: Option<std::num::NonZeroU64>,
    /// `/tmp`, `/var/tmp` and `/dev/shm` together.
    pub scratch: Option<Size>,
    /// How much of each output stream is kept.
    pub output: Option<Size>,
}

impl Limits {
    fn combine(self, other: Self, tighten: bool) -> Self {
        fn pick<T: Ord>(old: Option<T>, new: Option<T>, tighten: bool) -> Option<T> {
            match (old, new) {
                (Some(old), Some(new)) if tighten => Some(old.min(new)),
                (old, new) => new.or(old),
            }
        }
        Self {
            memory: pick(self.memory, other.memory, tighten),
            processes: pick(self.processes, other.processes, tighten),
            cpu_seconds: pick(self.cpu_seconds, other.cpu_seconds, tighten),
            cpus: pick(self.cpus, other.cpus, tighten),
            scratch: pick(self.scratch, other.scratch, tighten),
            output: pick(self.output, other.output, tighten),
        }
    }

    /// The lower of each pair.
    pub fn tightened(self, other: Self) -> Self {
        self.combine(other, true)
    }
}

impl Profile {
    pub fn built_in() -> Self {
        toml::from_str(include_str!("../data/default.toml")).expect("the built-in profile is valid")
    }

    /// Lists add up; a limit that `other` gives replaces this one's.
    pub fn extended(mut self, other: &Self) -> Self {
        self.read.extend_from_slice(&other.read);
        self.write.extend_from_slice(&other.write);
        self.hosts.extend_from_slice(&other.hosts);
        self.ports.extend_from_slice(&other.ports);
        self.ask_hosts |= other.ask_hosts;
        self.env.extend_from_slice(&other.env);
        self.hidden.extend_from_slice(&other.hidden);
        self.shown.extend_from_slice(&other.shown);
        self.protected.extend_from_slice(&other.protected);
        self.unprotected.extend_from_slice(&other.unprotected);
        self.read_only |= other.read_only;
        self.limits = self.limits.combine(other.limits, false);
        self
    }

    /// Every variable name that reaches a jail under this profile.
    pub fn variables(&self) -> Vec<String> {
        environment::default_names().map(String::from).chain(self.env.iter().cloned()).collect()
    }
}

/// An absolute path, or one that starts with `~/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPath(pub String);

impl TryFrom<String> for HostPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.starts_with('/') || path.starts_with("~/") {
            return Ok(Self(path));
        }
        Err(format!("{path:?} must start with / or ~/"))
    }
}

impl From<HostPath> for String {
    fn from(path: HostPath) -> Self {
        path.0
    }
}

/// Matches the end of a path. `*` matches within one name; a final `/**` matches everything beneath.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    names: Vec<String>,
    beneath: bool,
}

impl Pattern {
    pub fn matches(&self, path: &[&[u8]]) -> bool {
        let fits = |window: &[&[u8]]| {
            self.names.iter().zip(window).rev().all(|(glob, name)| star_match(glob.as_bytes(), name))
        };
        if self.beneath {
            return path.split_last().is_some_and(|(_, above)| above.windows(self.names.len()).any(fits));
        }
        path.len().checked_sub(self.names.len()).is_some_and(|start| fits(&path[start..]))
    }

    /// The first name, which every path that matches has somewhere in it.
    pub fn first_name(&self) -> &str {
        &self.names[0]
    }

    /// Whether `path` is one of the folders that this pattern spells out, such as `.vscode`.
    pub fn leads_through(&self, path: &[&[u8]]) -> bool {
        let folders = self.names.len() - usize::from(!self.beneath);
        (1..=folders.min(path.len())).any(|length| {
            let end = &path[path.len() - length..];
            self.names.iter().zip(end).all(|(glob, name)| star_match(glob.as_bytes(), name))
        })
    }
}

/// Matches `text` against a pattern whose only special character is `*`.
pub fn star_match(pattern: &[u8], text: &[u8]) -> bool {
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let Some(mut rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        let Some(at) = rest.windows(piece.len()).position(|window| window == piece) else { return false };
        rest = &rest[at + piece.len()..];
    }
    rest.ends_with(last)
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let body = text.strip_prefix("**/").unwrap_or(&text);
        let folder = body.strip_suffix("/**").or(body.strip_suffix('/'));
        let names: Vec<String> = folder.unwrap_or(body).split('/').map(String::from).collect();
        let unsupported = |name: &String| {
            ["", ".", ".."].contains(&&**name) || name.contains("**") || name.contains(['?', '[', '{'])
        };
        if names.iter().any(unsupported) || body.starts_with(['~', '!']) {
            return Err(format!(
                "{text:?} is not a pattern: give names inside the workspace, with * within a name and /** only at the end"
            ));
        }
        Ok(Self { names, beneath: folder.is_some() })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.names.join("/") + if pattern.beneath { "/**" } else { "" }
    }
}

/// A number of bytes, written as `512MiB`, `2G` or a share of the machine's memory such as `75%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            "%" => {
                let machine = rustix::system::sysinfo();
                (machine.totalram as u64 * u64::from(machine.mem_unit) / 100) >> 20 << 20
            }
            _ => 0,
        };
        let bytes = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(unit));
        let complaint = || format!("{text:?} is not a size: write a whole number with KiB, MiB, GiB or %");
        bytes.filter(|&bytes| bytes > 0).map(Self).ok_or_else(complaint)
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) =
            units.into_iter().find(|(shift, _)| self.0.trailing_zeros() >= *shift).unwrap_or((0, "B"));
        write!(out, "{}{unit}", self.0 >> shift)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        let path: Vec<_> = path.split('/').map(str::as_bytes).collect();
        Pattern::try_from(pattern.to_owned()).unwrap().matches(&path)
    }

    #[test]
    fn patterns_match_the_end_of_a_path() {
        assert!(matches(".env.*", "a/b/.env.local") && !matches(".env.*", ".env"));
        assert!(
            matches(".vscode/tasks.json", "a/.vscode/tasks.json")
                && !matches(".vscode/tasks.json", "tasks.json")
        );
        assert!(
            matches(".husky/**", "a/.husky/_/x")
                && matches("keys/", "keys/a")
                && !matches(".husky/**", ".husky")
        );
        assert!(matches("a*b*b", "abb") && !matches("a*b*b", "ab") && !matches("ab*ba", "aba"));
        for bad in ["", "/etc", "../x", "a/**/b", "~/x", "*.{a,b}"] {
            assert!(Pattern::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_read_and_print() {
        for (text, shown) in [("512 MiB", "512MiB"), ("2g", "2GiB"), ("1500", "1500B"), ("2048K", "2MiB")] {
            assert_eq!(Size::try_from(text.to_owned()).unwrap().to_string(), shown);
        }
        for bad in ["", "0", "1.5G", "-1", "much", "99999999999999G"] {
            assert!(Size::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }

    #[test]
    fn tightening_never_raises_a_limit() {
        let wish: Limits = toml::from_str("processes = 99999\noutput = '1KiB'\ncpus = 1").unwrap();
        let limits = Profile::built_in().limits.tightened(wish);
        assert_eq!(
            (limits.processes.unwrap().get(), limits.output, limits.cpus),
            (4096, Some(Size(1024)), wish.cpus)
        );
    }
}
