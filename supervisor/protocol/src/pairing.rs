//! A paired client, and the most that its token lets it ask for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::quote;
use crate::{Mode, RightKind, format_duration, format_time};

/// Where a client finds its token.
pub const TOKEN_VARIABLE: &str = "EXECGATE_TOKEN";

/// A folder with this file in it holds shims and their token. No jail is shown it, or runs a program from it.
pub const SHIM_SETTINGS: &str = "shim.json";

/// An absent field sets no bound of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ceiling {
    /// Its workspaces are these folders, or lie beneath them.
    pub workspaces: Option<Vec<String>>,
    /// The mode that it runs in, unless it asks for a stricter one. The policy's, if absent.
    pub mode: Option<Mode>,
    /// The kinds of right that it may ask the operator for.
    pub rights: Option<Vec<RightKind>>,
    pub budget: Option<Budget>,
    pub expires_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub requests: u64,
    /// The count starts again after this long. Never, if absent.
    pub per_secs: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClientInfo {
    pub name: String,
    pub ceiling: Ceiling,
    /// The ceiling in plain words.
    pub wording: String,
    pub paired_ms: u64,
}

/// The only time that the supervisor has the token itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Paired {
    #[serde(flatten)]
    pub client: ClientInfo,
    pub token: String,
}

impl std::fmt::Display for Budget {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.per_secs {
            Some(seconds) => write!(out, "{} requests every {}", self.requests, format_duration(seconds)),
            None => write!(out, "{} requests in all", self.requests),
        }
    }
}

impl Ceiling {
    pub fn worded(&self) -> String {
        let place = self.workspaces.as_ref().map_or("any workspace".into(), |folders| {
            folders.iter().map(|folder| quote(folder)).collect::<Vec<_>>().join(" or ")
        });
        let mode = self.mode.map_or("the policy's mode".into(), |mode| format!("mode {mode}"));
        let rights = match self.rights.as_deref() {
            None => "may ask for any right".into(),
            Some([]) => "may ask for no extra right".into(),
            Some(kinds) => {
                let kinds: Vec<_> = kinds.iter().map(RightKind::to_string).collect();
                format!("may ask only for {} rights", kinds.join(" and "))
            }
        };
        let budget = self.budget.map_or("any number of requests".into(), |budget| budget.to_string());
        let end = self.expires_ms.map_or("it is revoked".into(), format_time);
        format!("Works in {place}, in {mode} or a stricter one; {rights}; makes {budget}, until {end}.")
    }
}
