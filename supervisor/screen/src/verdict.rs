//! What goes into the screen and what comes out. These cross to the worker in postcard's encoding.

use execgate_protocol::{Class, Finding};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// For `bash -c`.
    Shell(String),
    /// A program and its arguments, with no shell.
    Argv(Vec<String>),
    Python(String),
}

/// Source text, and the absolute paths that give its words their meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub source: Source,
    pub workspace: String,
    pub cwd: String,
    pub home: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// Every command, redirection and construct that was judged, in source order.
    pub parts: Vec<Part>,
    /// What must hold for the `read` parts to be plain reads.
    pub needs: Needs,
    /// Absolute paths of the script files that the source names and would run.
    pub script_files: Vec<String>,
}

impl Verdict {
    /// The strictest class of any part.
    pub fn class(&self) -> Class {
        self.parts.iter().map(|part| part.class).max().unwrap_or(Class::Read)
    }
}

/// One thing that a script does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Its source text.
    pub text: String,
    pub class: Class,
    pub findings: Vec<Finding>,
    /// Program and arguments after quote removal, with `None` for a word known only at run time.
    /// Empty for a part that is not a command.
    pub words: Vec<Option<String>>,
    /// The program and subcommand (`cargo test`) by which a family grant may cover this part.
    pub family: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// Names to look up on `PATH`, or absolute paths. Each must lie outside every writable folder.
    pub programs: Vec<String>,
    /// Each must stay inside the workspace once links are followed, and be no FIFO, socket or device.
    pub paths: Vec<PathNeed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathNeed {
    /// Absolute, with `..` left in place.
    pub path: String,
    /// Whether `path` is a shell pattern (`*`, `?`, `[...]`, with `\` escaping), whose every match counts.
    pub is_pattern: bool,
}
