//! Profiles and the system call table as data, and the code that turns a plan into a jail.
//!
//! A [`Profile`] says what a jail may see. The keeper turns it into a [`Plan`], and [`Jail::start`]
//! applies that in a new process: namespaces, mounts, no capabilities, Landlock, seccomp. All of
//! execgate's `unsafe` code is in [`sys`].

mod bpf;
pub mod channel;
mod confine;
pub mod environment;
mod error;
pub mod helpers;
mod init;
mod jail;
pub mod mounts;
pub mod plan;
pub mod profile;
#[allow(unsafe_code)]
pub mod sys;
mod syscall_table;
pub mod toolchains;

pub use confine::{LANDLOCK_COVERS_SOCKET_FILES, drop_capabilities};
pub use error::{Error, Result, Step};
pub use init::{Report, Spawn};
pub use jail::Jail;
pub use plan::Plan;
pub use profile::Profile;
pub use syscall_table::SyscallTable;
