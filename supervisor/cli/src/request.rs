//! Builds a request from the command line.

use std::path::{Path, PathBuf};

use execgate_client::{Client, Result, request};
use execgate_protocol::{Command, Place, Request, Rights, Text};

use crate::arguments::{Context, Where};

pub fn locate(given: &Where) -> Result<(Place, String)> {
    request::locate(given.workspace.as_deref(), &given.client, &given.session)
}

pub fn read_source(client: &Client, path: &Path, context: &Context) -> Result<Text> {
    let real = || request::read_source(path, &locate(&context.place)?.0.workspace);
    crate::held_source::read(client, path, context)?.map_or_else(real, Ok)
}

pub fn build(command: Command, context: &Context) -> Result<Request> {
    let (place, cwd) = locate(&context.place)?;
    let real = |paths: &[PathBuf]| paths.iter().map(|path| request::real_path(path)).collect::<Result<_>>();
    Ok(Request {
        profile: context.profile.clone(),
        mode: context.mode.map(Into::into),
        rights: Rights {
            read: real(&context.allow_read)?,
            write: real(&context.allow_write)?,
            secrets: context.secret.clone(),
            hosts: context.allow_host.clone(),
            ports: context.allow_port.clone(),
        },
        ..request::build(command, place, cwd)
    })
}
