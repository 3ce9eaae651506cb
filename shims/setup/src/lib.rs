//! `execgate setup`.

use execgate_client::{Client, Error, Result};

#[derive(clap::Args)]
pub struct Options {}

/// Returns the status to exit with.
pub fn perform(_client: Client, _options: Options) -> Result<u8> {
    Err(Error("this build has no `setup`".into()))
}
