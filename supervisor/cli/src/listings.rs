//! The subcommands that list things and act on one of them.

use execgate_client::{Client, Received, Result};
use execgate_protocol::{Call, Card, GrantInfo, Job, OperatorCall, Quarantined, escape, format_time};
use rustix::stdio::stdout;
use serde::Serialize;
use serde_json::Value;

use crate::arguments::{Grants, Jobs, Json, Profile, Quarantine};
use crate::{output, request};

pub const COMMAND_WIDTH: usize = 80;

pub fn list<T: Serialize, const N: usize>(
    items: Vec<T>,
    Json { json }: Json,
    headings: [&str; N],
    row: impl Fn(T) -> [String; N],
) -> Result<()> {
    if json { output::json(&items) } else { output::table(headings, items.into_iter().map(row), "none") }
}

pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// An object's fields, one to a line, without the empty ones.
pub fn fields(object: &Value) -> Result<()> {
    let pairs = object.as_object().into_iter().flatten().map(|(name, value)| (name, plain(value)));
    pairs
        .filter(|(_, text)| !text.is_empty())
        .try_for_each(|(name, text)| output::line(&format!("{name:13} {text}")))
}

pub fn pending(client: &Client, Json { json }: Json) -> Result<()> {
    let cards: Vec<Card> = client.ask(&OperatorCall::Pending)?;
    if json {
        return output::json(&cards);
    }
    let texts: Vec<_> = cards.iter().map(|card| card.to_text(output::has_colour(stdout()))).collect();
    if texts.is_empty() { output::line("none") } else { output::write(stdout(), texts.join("\n").as_bytes()) }
}

pub fn jobs(client: &Client, action: Jobs) -> Result<()> {
    match action {
        Jobs::List { all, json } => {
            let headings = ["ID", "STARTED", "STATUS", "CLIENT", "WORKSPACE", "SESSION", "COMMAND"];
            list(client.call_as_best(Call::Jobs { all })?.reply()?, json, headings, |job: Job| {
                [
                    job.id,
                    format_time(job.started_ms),
                    job.status.to_string(),
                    job.client,
                    job.workspace,
                    job.session,
                    escape::start_of(&job.command, COMMAND_WIDTH),
                ]
            })
        }
        Jobs::Logs { id } => match client.call_as_best(Call::JobLogs { id })?.receive()? {
            Received::Stdout(log) => output::write(stdout(), log),
            _ => Ok(()),
        },
        Jobs::Publish { id, port, on } => {
            let port: u16 =
                client.ask(&OperatorCall::Publish { id, port: on.unwrap_or(port), inner_port: port })?;
            output::line(&format!("127.0.0.1:{port}"))
        }
        Jobs::Kill { id } => {
            let job: Job = client.call_as_best(Call::JobKill { id })?.reply()?;
            output::line(&format!("{} {}", job.id, job.status))
        }
    }
}

pub fn grants(client: &Client, action: Grants) -> Result<()> {
    match action {
        Grants::List(json) => {
            list(client.ask(&OperatorCall::Grants)?, json, ["ID", "UNTIL", "GRANT"], |grant: GrantInfo| {
                let until = grant.expires_ms.map_or_else(
                    || format!("session {} ends", grant.session.unwrap_or_default()),
                    format_time,
                );
                [grant.id, until, grant.wording]
            })
        }
        Grants::Revoke { id } => {
            output::line(&format!("revoked {}", client.ask::<GrantInfo>(&OperatorCall::Revoke { id })?.id))
        }
    }
}

pub fn quarantine(client: &Client, action: Quarantine) -> Result<()> {
    match action {
        Quarantine::List { place, json } => {
            let items = client.ask(&OperatorCall::Quarantine { place: request::locate(&place)?.0 })?;
            list(items, json, ["ID", "TIME", "PATH", "REASON", "STORED AT"], |item: Quarantined| {
                [item.id, format_time(item.time_ms), item.path, item.reason, item.stored_at]
            })
        }
        Quarantine::Release { id, place } => {
            let items: Vec<Quarantined> =
                client.ask(&OperatorCall::Release { place: request::locate(&place)?.0, id })?;
            items.iter().try_for_each(|item| output::line(&format!("released {}", item.path)))
        }
    }
}

pub fn profile(client: &Client, action: Profile) -> Result<()> {
    match action {
        Profile::List(json) => {
            list(client.call(&Call::Profiles)?.reply()?, json, ["NAME", "DEFAULT"], |row: Value| {
                [plain(&row["name"]), if row["default"] == true { "yes" } else { "" }.into()]
            })
        }
        Profile::Show { name, json } => {
            let shown: Value = client.call(&Call::Profile { name })?.reply()?;
            if json.json {
                output::json(&shown["profile"])
            } else {
                plain(&shown["toml"]).lines().try_for_each(output::line)
            }
        }
    }
}
