//! The changes that a session in review mode holds, as the operator is shown them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

/// How much of a diff is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub patch: bool,
    /// Nothing is folded.
    pub all: bool,
    /// Nobody is going to read it, so it does not count as shown.
    pub is_glance: bool,
    /// Only these, and what is beneath them. Each is absolute, or starts at the workspace.
    pub paths: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// Names all that is held, as it is now. An apply that is given it takes nothing else.
    pub token: String,
    /// In the order of their paths.
    pub changes: Vec<Change>,
    pub folded: Vec<Fold>,
    /// There is an apply to reverse.
    pub can_undo: bool,
    /// Originals that an interrupted apply could not put back, because the user had changed the file since.
    #[serde(default)]
    pub rescued: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// From the workspace, or absolute in a worktree's common git folder.
    pub path: Text,
    pub kind: ChangeKind,
    /// Where a renamed file was.
    pub from: Option<Text>,
    /// Absent for what is added.
    pub old: Option<Node>,
    /// Absent for what is deleted.
    pub new: Option<Node>,
    pub is_binary: bool,
    pub added_lines: u64,
    pub removed_lines: u64,
    /// The host runs it later.
    pub is_protected: bool,
    /// What the user has done to it meanwhile.
    pub conflict: Option<String>,
    /// Unified hunks, from the first `@@`. Absent if not asked for, or if there is no text to show.
    pub patch: Option<Text>,
    /// Why a text file has no patch, or what else of it is not applied.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Changed,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Node {
    File { mode: u32, size: u64 },
    Link { target: Text },
    Folder { mode: u32 },
}

/// Many changes as one line. A protected file or a conflict is among them only if `why` says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fold {
    pub path: Text,
    /// `ignored` or `git`. For what a diff has no room to list, `more`, `more CONFLICT` or `more PROTECTED`.
    pub why: String,
    pub files: u64,
    /// How many of them are deletions.
    #[serde(default)]
    pub deleted: u64,
    pub bytes: u64,
}

/// What to do with held changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Settlement {
    /// With no paths, all of it.
    Apply {
        paths: Vec<Text>,
        /// Of the diff that the operator saw. If absent, that of the last one shown, if any was.
        token: Option<String>,
        /// Protected files are applied too. Otherwise one among the chosen is an error.
        protected: bool,
    },
    Discard {
        paths: Vec<Text>,
    },
    Undo,
}

/// What a settlement did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// Files, links and empty folders, folded ones too.
    pub count: u64,
    /// The first thousand of those that are not folded.
    pub paths: Vec<Text>,
}

/// A session that holds changes, or has an apply to reverse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    pub id: String,
    pub uid: u32,
    pub client: String,
    pub workspace: String,
    pub session: String,
    pub profile: String,
    /// When changes of it were last applied, unless that was undone.
    pub applied_ms: Option<u64>,
}

/// What a waiting request did on a throwaway copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// How it ended, in words.
    pub ending: String,
    /// The start and end of its output.
    pub output: String,
    pub diff: Diff,
}
