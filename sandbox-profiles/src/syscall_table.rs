//! The system call table: what each call does in a given jail.

use std::collections::BTreeMap;

use serde::Deserialize;
use syscalls::Sysno;

/// `data/syscalls.toml` explains the fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SyscallTable {
    allow: Vec<Group>,
    #[serde(default)]
    refuse: Vec<Group>,
    #[serde(default)]
    rule: Vec<Rule>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    #[serde(rename = "reason")]
    _reason: String,
    calls: Calls,
    errno: Option<Then>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(rename = "reason")]
    _reason: String,
    only: Option<Fact>,
    calls: Calls,
    when: Vec<Condition>,
    then: Then,
}

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
struct Calls(Vec<u32>);

impl From<String> for Calls {
    fn from(names: String) -> Self {
        let known = names.split_whitespace().filter_map(|name| name.parse::<Sysno>().ok());
        Self(known.map(|call| call.id() as u32).collect())
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fact {
    Guarded,
    WritesCopy,
    /// Landlock is not relied on to refuse truncation: a view has that right, and an old ABI does not know it.
    BlindToTruncation,
    OpenSocketFiles,
    Reduced,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Then {
    Eperm,
    Eacces,
    Enosys,
    Eopnotsupp,
    Eafnosupport,
    Eprotonosupport,
    #[serde(rename = "keeper-or-EPERM")]
    Keeper,
    #[serde(rename = "pretend-for-root")]
    PretendForRoot,
    #[serde(rename = "pretend")]
    Pretend,
}

#[derive(Debug, Deserialize)]
struct Condition {
    arg: u32,
    #[serde(flatten)]
    test: Written,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Written {
    AnyBits(u32),
    OneOf(Vec<u32>),
    NoneOf(Vec<u32>),
    NoBits(u32),
    Foreign(Owner),
    Pointer(bool),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Owner {
    User,
    Group,
}

/// What the table needs to know of a jail.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub uid: u32,
    pub gid: u32,
    /// The jail can write to the host.
    pub writable: bool,
    /// Its workspace is a copy.
    pub on_copy: bool,
    /// Only seccomp can keep this jail from socket files.
    pub open_socket_files: bool,
    /// It has no namespace.
    pub reduced: bool,
}

impl Facts {
    pub fn has_listener(self) -> bool {
        self.writable || self.reduced
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    AnyBits(u32),
    NoBits(u32),
    OneOf(Vec<u32>),
    NoneOf(Vec<u32>),
    /// Any of all 64 bits.
    NotNull,
}

/// One call's fate: the action of the first case whose tests all hold of their arguments, else `otherwise`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fate {
    pub cases: Vec<(Vec<(u32, Test)>, u32)>,
    pub otherwise: u32,
}

impl Fate {
    pub fn always(action: u32) -> Self {
        Self { cases: Vec::new(), otherwise: action }
    }
}

pub(crate) const fn errno(number: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | number as u32
}

impl SyscallTable {
    pub fn for_jails() -> Self {
        toml::from_str(include_str!("../data/syscalls.toml"))
            .expect("the built-in system call table is valid")
    }

    pub(crate) fn for_worker() -> Self {
        toml::from_str(include_str!("../data/worker-syscalls.toml")).expect("the worker's table is valid")
    }

    pub(crate) fn fates(&self, facts: Facts) -> BTreeMap<u32, Fate> {
        let mut fates = BTreeMap::new();
        for group in self.allow.iter().chain(&self.refuse) {
            let action = group.errno.map_or(libc::SECCOMP_RET_ALLOW, |then| then.action(facts));
            fates.extend(group.calls.0.iter().map(|&call| (call, Fate::always(action))));
        }
        for rule in self.rule.iter().filter(|rule| rule.only.is_none_or(|fact| fact.holds(facts))) {
            let tests: Vec<_> = rule.when.iter().map(|when| (when.arg, when.test.for_jail(facts))).collect();
            for call in &rule.calls.0 {
                let fate = fates.get_mut(call).expect("a rule narrows an allowed call");
                fate.cases.push((tests.clone(), rule.then.action(facts)));
            }
        }
        fates
    }
}

impl Fact {
    fn holds(self, facts: Facts) -> bool {
        match self {
            Self::Guarded => facts.writable && !facts.on_copy && !facts.reduced,
            Self::WritesCopy => facts.writable && facts.on_copy,
            Self::BlindToTruncation => !facts.writable || facts.reduced,
            Self::OpenSocketFiles => facts.open_socket_files || facts.reduced,
            Self::Reduced => facts.reduced,
        }
    }
}

impl Then {
    fn action(self, facts: Facts) -> u32 {
        match self {
            Self::Keeper if facts.has_listener() => libc::SECCOMP_RET_USER_NOTIF,
            Self::PretendForRoot if facts.uid == 0 => errno(0),
            Self::Eperm | Self::Keeper | Self::PretendForRoot => errno(libc::EPERM),
            Self::Pretend => errno(0),
            Self::Enosys => errno(libc::ENOSYS),
            Self::Eopnotsupp => errno(libc::EOPNOTSUPP),
            Self::Eacces => errno(libc::EACCES),
            Self::Eafnosupport => errno(libc::EAFNOSUPPORT),
            Self::Eprotonosupport => errno(libc::EPROTONOSUPPORT),
        }
    }
}

impl Written {
    fn for_jail(&self, facts: Facts) -> Test {
        const UNCHANGED: u32 = u32::MAX;
        match self {
            Self::AnyBits(bits) => Test::AnyBits(*bits),
            Self::NoBits(bits) => Test::NoBits(*bits),
            Self::OneOf(values) => Test::OneOf(values.clone()),
            Self::NoneOf(values) => Test::NoneOf(values.clone()),
            Self::Foreign(Owner::User) => Test::NoneOf(vec![UNCHANGED, facts.uid]),
            Self::Foreign(Owner::Group) => Test::NoneOf(vec![UNCHANGED, facts.gid]),
            Self::Pointer(given) => {
                assert!(given, "only `pointer = true` is a test");
                Test::NotNull
            }
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_tables_is_a_system_call() {
        for text in [include_str!("../data/syscalls.toml"), include_str!("../data/worker-syscalls.toml")] {
            let table: toml::Table = text.parse().unwrap();
            for entry in table.values().flat_map(|entries| entries.as_array().unwrap()) {
                for name in entry["calls"].as_str().unwrap().split_whitespace() {
                    // fstatat is aarch64's name for newfstatat.
                    assert!(name == "fstatat" || name.parse::<Sysno>().is_ok(), "{name}");
                }
            }
        }
    }

    #[test]
    fn calls_whose_arguments_cannot_be_checked_are_absent() {
        let fates = SyscallTable::for_jails().fates(Facts::default());
        for call in [Sysno::clone3, Sysno::openat2, Sysno::io_uring_setup, Sysno::keyctl, Sysno::fsopen] {
            assert!(!fates.contains_key(&(call.id() as u32)), "{call}");
        }
    }
}
