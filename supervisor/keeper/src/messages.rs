//! What the supervisor says to the launcher and to keepers, and what keepers say back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU64;

use execgate_protocol::{Detail, Hint, Quarantined, Rights, Settlement};
use execgate_screen::Needs;
use sandbox_profiles::profile::Size;
use sandbox_profiles::{Error, Profile, Spawn};
use serde::{Deserialize, Serialize};

/// Whom a keeper runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    /// Only the system's launcher can set them.
    pub groups: Vec<u32>,
}

/// The most that all of one user's sessions may have together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub memory: Size,
    pub processes: NonZeroU64,
}

/// Asks the launcher for a keeper. It is sent with the keeper's end of a channel, and holds no client's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub caller: Credentials,
    /// The folder for this user's lasting files in this workspace.
    pub store: OsString,
    pub limit_cpus: bool,
    pub share: Option<Share>,
    /// It gets no namespaces.
    pub is_reduced: bool,
}

/// A keeper's first message, which it reads as the caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charter {
    pub workspace: String,
    pub home: String,
    /// The name under which this session holds changes.
    pub review: String,
    /// execgate's own files, which no jail may reach.
    pub sealed: Vec<OsString>,
}

/// What decides a request's jail, besides its session and profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub view: bool,
    pub rights: Rights,
    /// The profile or a grant gives it a door, whatever its rights.
    pub has_standing_door: bool,
    /// It works on the session's copy of the workspace.
    pub on_copy: bool,
    /// All that it writes is thrown away.
    pub is_preview: bool,
    /// `PATH`, and the variables that locate toolchains and git's settings.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Follows the charter, and again when the policy changes it.
    UseProfile(Box<Profile>),
    /// Sent with the command's descriptors; for a terminal, only those after the first three.
    Run(Box<Run>),
    /// Ends every process with this tag.
    Kill(u64),
    /// The number comes back with the answer.
    Ask(u64, Box<Question>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub spawn: Spawn,
    pub setup: Setup,
    pub runner: Runner,
    /// `IsPlain` has just been asked for this request, so its plan is up to date.
    pub is_planned: bool,
    /// Files for the jail to read in `SETTINGS`, by name.
    pub files: Vec<(String, Vec<u8>)>,
    /// Rows and columns.
    pub window: Option<(u16, u16)>,
}

/// What runs a command.
#[derive(Debug, Serialize, Deserialize)]
pub enum Runner {
    AsGiven,
    /// The Python on the caller's `PATH`.
    Python,
    /// A warm interpreter, with any namespace. The code is on descriptor 3, and figures go to 4.
    Snippet(Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Does the file system bear out a plain read?
    IsPlain {
        needs: Needs,
        setup: Setup,
        cwd: String,
    },
    /// What do these files hold, as the jail sees them?
    Digests {
        files: Vec<String>,
        setup: Setup,
    },
    /// Is the jail behind these complaints?
    Explain {
        output: String,
        command: String,
        failed: bool,
        setup: Setup,
        cwd: String,
    },
    /// Answered with new sockets of the network that the processes with this tag are in.
    Sockets(u64),
    /// A `Reviewing` in JSON, as is its answer: the channel's own encoding cannot hold a `Text`.
    Review(String),
    Quarantine,
    Release(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reviewing {
    Diff(Detail),
    Settle(Settlement),
    /// Ends the preview with this tag, and is answered with its diff.
    Preview(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Why it is not a plain read, if it is not.
    Doubt(Option<String>),
    Digests(Vec<String>),
    Hints(Vec<Hint>),
    Sockets,
    Review(String),
    Quarantine(Vec<Quarantined>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Answer(u64, Result<Answer, Error>),
    /// The command with this tag is about to start in a jail that has a door.
    Door {
        jail: u64,
        tag: u64,
    },
    /// Follows a jail's first `Door`. It is sent with the listeners that lead to the proxy, or to this port.
    Entrance {
        jail: u64,
        port: Option<u16>,
    },
    /// A jail that had a door is gone.
    DoorGone(u64),
    /// For a terminal, sent with its master side.
    Started {
        tag: u64,
        enforced: Vec<String>,
        kept_bytes: u64,
    },
    /// The command could not start, or its jail was lost.
    Failed(u64, Error),
    Ended(u64, Ended),
    /// The last process that the command left behind is gone.
    JobEnded(u64),
    Quarantined(Quarantined),
    /// The keeper cannot go on.
    Fatal(Error),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ended {
    /// As `waitpid` gives it.
    pub status: i32,
    /// The limit that ended it, if one did.
    pub limit: Option<Hint>,
    pub hints: Vec<Hint>,
    /// Some of its processes live on.
    pub left_job: bool,
}
