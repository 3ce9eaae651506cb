//! The messages, frames and file locations that execgate's clients and supervisor share.
//!
//! A connection carries one call after another. The client sends an [`Opening`] and then [`Input`]s; the supervisor
//! sends [`Event`]s, of which `Done`, `Reply` and `Error` are the last.

pub mod card;
mod clock;
pub mod escape;
mod file;
pub mod frame;
mod kept;
mod layout;
mod messages;
mod operator;
mod outcome;
mod pairing;
mod request;
mod review;
mod review_text;
mod text;
mod verdict;

pub use card::Card;
pub use clock::{format_duration, format_time, now_ms};
pub use file::{Edit, FileAction, FileCommand};
pub use kept::Kept;
pub use layout::{Layout, Socket};
pub use messages::*;
pub use operator::*;
pub use outcome::{Hint, Outcome, Status};
pub use pairing::{Budget, Ceiling, ClientInfo, Paired, SHIM_SETTINGS, TOKEN_VARIABLE};
pub use request::{
    Command, Filtering, LOOKUP_VARIABLES, Mode, Place, Request, RightKind, Rights, Streams, Window,
};
pub use review::{Change, ChangeKind, Detail, Diff, Fold, Node, Preview, Review, Settled, Settlement};
pub use review_text::Tone;
pub use text::Text;
pub use verdict::{Class, Finding, Severity};

/// What a result lists as `enforced` if the command worked on a copy of the workspace.
pub const ON_COPY: &str = "workspace-copy";

/// What it lists in place of the namespaces, if the jail had none.
pub const REDUCED: &str = "reduced-tier";

/// Changes when a client of the old protocol could no longer be served.
pub const PROTOCOL: u32 = 1;
