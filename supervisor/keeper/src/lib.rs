//! The launcher, and the keeper that holds one session's jails and guards its workspace.
