//! What the screen says of a request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much a request can do, from least to most. The strictest class of its parts wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Only reads, inside the workspace, and ends by itself.
    Read,
    /// Anything else.
    Act,
    /// Carries a dangerous label, or could not be parsed.
    Danger,
    /// Never runs.
    Block,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Act => "act",
            Self::Danger => "danger",
            Self::Block => "block",
        }
    }
}

/// How a label bears on the class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Shown on the card; the class stays `act`.
    Note,
    Danger,
    Block,
}

impl Severity {
    pub fn class(self) -> Class {
        match self {
            Self::Note => Class::Act,
            Self::Danger => Class::Danger,
            Self::Block => Class::Block,
        }
    }
}

/// One label on one part of a script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub label: String,
    pub severity: Severity,
    /// A plain sentence for the operator.
    pub reason: String,
    /// The source text that earned the label.
    pub part: String,
}
