//! `pair`, `clients` and `shim`.

use std::path::{Path, PathBuf};

use execgate_client::options::CeilingOptions;
use execgate_client::{Client, Error, Result, request, worded_token};
use execgate_protocol::{Ceiling, ClientInfo, OperatorCall, Paired, TOKEN_VARIABLE, format_time};

use crate::arguments::{Clients, Json};
use crate::{listings, output};

/// Only the token goes to stdout, so that a script can capture it.
pub fn pair(
    client: &Client,
    name: String,
    options: &CeilingOptions,
    anywhere: bool,
    Json { json }: Json,
) -> Result<()> {
    let mut ceiling = options.ceiling()?;
    if ceiling.workspaces.is_none() && !anywhere {
        ceiling.workspaces = Some(vec![project(None)?]);
    }
    let paired: Paired = client.ask(&OperatorCall::Pair { name, ceiling, replace: false })?;
    if json {
        return output::json(&paired);
    }
    let ClientInfo { name, wording, .. } = &paired.client;
    output::say(&format!(
        "paired {name}. {wording}\nGive it this token as {TOKEN_VARIABLE}. It is not shown again."
    ));
    output::line(&paired.token)
}

pub fn clients(client: &Client, action: Clients) -> Result<()> {
    match action {
        Clients::List(json) => {
            let row = |info: ClientInfo| [info.name, format_time(info.paired_ms), info.wording];
            listings::list(client.ask(&OperatorCall::Clients)?, json, ["NAME", "PAIRED", "CEILING"], row)
        }
        Clients::Revoke { name } => output::line(&format!(
            "revoked {}",
            client.ask::<ClientInfo>(&OperatorCall::Unpair { name })?.name
        )),
    }
}

pub fn shim(
    client: &Client,
    folder: &Path,
    name: String,
    options: &CeilingOptions,
    binary: bool,
) -> Result<()> {
    if options.workspace.len() > 1 {
        return Err(Error("a shim has one workspace".into()));
    }
    let workspace = project(options.workspace.first().map(AsRef::as_ref))?;
    execgate_shim::check_folder(folder, &workspace)?;
    let show = |programs: Vec<PathBuf>| {
        programs.iter().try_for_each(|program| output::line(&program.display().to_string()))
    };
    if !client.is_operator() {
        // The shim pins its workspace by itself.
        let wanted = Ceiling { workspaces: None, ..options.ceiling()? };
        let token = client.callers_token(&wanted, execgate_shim::installed_token(folder, client, &name))?;
        output::say(&format!("{name} {}.", worded_token(token.as_deref())));
        return show(execgate_shim::install(folder, client, &name, token, workspace, binary)?);
    }
    let replace = execgate_shim::is_installed(folder, client, &name);
    let old = client
        .ask::<Vec<ClientInfo>>(&OperatorCall::Clients)?
        .into_iter()
        .find(|old| replace && old.name == name);
    let ceiling = Ceiling { workspaces: Some(vec![workspace.clone()]), ..options.renewing(old.as_ref())? };
    let paired: Paired = client.ask(&OperatorCall::Pair { name: name.clone(), ceiling, replace })?;
    let programs = execgate_shim::install(folder, client, &name, Some(paired.token), workspace, binary)
        .inspect_err(|_| _ = client.ask::<ClientInfo>(&OperatorCall::Unpair { name: name.clone() }))?;
    output::say(&format!("paired {name}. {}", paired.client.wording));
    show(programs)
}

fn project(given: Option<&Path>) -> Result<String> {
    let place = request::locate(given, "", "")?.0;
    if Path::new(&place.home).starts_with(&place.workspace) {
        return Err(Error(format!(
            "{} is the home folder or one above it. Name a project with --workspace",
            place.workspace
        )));
    }
    Ok(place.workspace)
}
