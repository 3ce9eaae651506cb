//! One error for every step that can fail: what was being done, and what the kernel said.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Holds only text, because it crosses from process to process on its way to the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Adds what the user can do about it.
    pub fn cure(self, cure: &str) -> Self {
        Self(format!("{}. {cure}", self.0))
    }
}

pub trait Step<T> {
    /// Names the step that failed, in words that follow "cannot".
    fn step(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display> Step<T> for std::result::Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {step}: {cause}")))
    }
}
