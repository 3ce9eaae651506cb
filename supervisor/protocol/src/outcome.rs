//! How a request ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Exited,
    Signaled,
    TimedOut,
    Limit,
    Cancelled,
    Blocked,
    Denied,
    Expired,
    NeedsApproval,
    /// Started in the background.
    Running,
    Unknown,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// Absent if the request failed before it could be recorded.
    pub id: Option<String>,
    pub status: Status,
    /// The command's own, or 128 plus the signal that ended it. Absent if it did not run to an end.
    pub exit_code: Option<i32>,
    pub class: Option<Class>,
    pub labels: Vec<String>,
    /// `screen`, `mode`, `rule`, `grant`, `yes`, `operator` or `airgap`.
    pub decided_by: Option<String>,
    pub reason: Option<String>,
    /// The layers and limits that were in force.
    #[serde(default)]
    pub enforced: Vec<String>,
    #[serde(default)]
    pub hints: Vec<Hint>,
    #[serde(default)]
    pub duration_ms: u64,
    /// Where a script with `report_cwd` ended, if it may have moved. It is the script's own word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub final_cwd: Option<String>,
}

/// Says that the jail is, or may be, why something failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hint {
    pub rule: String,
    pub message: String,
    /// The narrowest option that lifts the rule, if one does.
    pub right: Option<String>,
}

impl Hint {
    pub fn new(rule: &str, message: impl Into<String>) -> Self {
        Self { rule: rule.into(), message: message.into(), right: None }
    }

    pub fn lifted_by(self, option: &str, path: &str) -> Self {
        Self { right: Some(format!("{option} {}", crate::request::quote(path))), ..self }
    }
}

impl Outcome {
    pub fn new(status: Status, reason: Option<String>) -> Self {
        Self {
            id: None,
            status,
            exit_code: None,
            class: None,
            labels: Vec::new(),
            decided_by: None,
            reason,
            enforced: Vec::new(),
            hints: Vec::new(),
            duration_ms: 0,
            final_cwd: None,
        }
    }

    /// What `execgate run` exits with.
    pub fn process_status(&self) -> u8 {
        match self.status {
            Status::Exited | Status::Signaled | Status::Limit => {
                self.exit_code.map_or(125, |code| code as u8)
            }
            Status::Running => 0,
            Status::TimedOut => 124,
            Status::Failed | Status::Unknown => 125,
            Status::Cancelled => self.exit_code.map_or(126, |code| code as u8),
            Status::Blocked | Status::Denied | Status::Expired | Status::NeedsApproval => 126,
        }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}
