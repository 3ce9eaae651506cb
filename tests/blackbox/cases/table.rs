//! The format of a case, which `tests/README.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub steps: Vec<Step>,
    pub expect: Option<String>,
    #[serde(default)]
    pub status: i32,
    pub breach_if: Option<String>,
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The host must see what the jail did, so it is not played in review mode.
    #[serde(default)]
    pub reaches_host: bool,
    /// The reduced tier does not promise it.
    #[serde(default)]
    pub needs_namespaces: bool,
    pub workspace: Option<String>,
    pub socket: Option<String>,
    pub cleanup: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Host(String),
    Jail(String),
    Restart(bool),
}

impl Case {
    /// Otherwise it is a confinement case.
    pub fn is_everyday(&self) -> bool {
        self.expect.is_some()
    }
}

/// Every case of every table, named `table/case`.
pub fn load() -> BTreeMap<String, Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cases");
    let mut cases = BTreeMap::new();
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let Some(table) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) else {
            continue;
        };
        let parsed: BTreeMap<String, Case> = toml::from_str(&fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        for (name, case) in parsed {
            assert!(
                !case.is_everyday() || case.breach_if.is_none(),
                "{name} has both `expect` and `breach_if`"
            );
            cases.insert(format!("{table}/{name}"), case);
        }
    }
    cases
}
