//! Which parts of a toolchain in the home folder a jail may see.

use std::sync::LazyLock;

use serde::Deserialize;

/// `data/toolchains.toml` explains the fields.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolchains {
    pub prefix: Vec<Prefix>,
    pub toolchain: Vec<Toolchain>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    pub reason: String,
    pub marker: String,
    pub read: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolchain {
    pub reason: String,
    #[serde(default)]
    pub programs: Vec<String>,
    pub roots: Vec<String>,
    #[serde(default)]
    pub read: Vec<String>,
    #[serde(default)]
    pub caches: Vec<String>,
    #[serde(default)]
    pub except: Vec<String>,
}

pub static TOOLCHAINS: LazyLock<Toolchains> = LazyLock::new(|| {
    toml::from_str(include_str!("../data/toolchains.toml")).expect("the built-in toolchain table is valid")
});
