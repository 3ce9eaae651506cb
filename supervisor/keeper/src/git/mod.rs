//! What the keeper must understand of git. It never runs git outside a jail.

pub mod config;
pub mod harmless;
pub mod settings;
pub mod worktree;
