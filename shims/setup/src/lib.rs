//! `execgate setup`: pairs an assistant and points its settings at execgate, or undoes that.

mod assistants;
mod document;
mod editor;
mod files;
mod json;
mod plan;
mod record;
mod toml;

use std::fs::{DirBuilder, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;

use execgate_client::options::CeilingOptions;
use execgate_client::{Client, Error, Result, cannot, worded_token};
use execgate_protocol::{ClientInfo, OperatorCall, Paired, escape};
use rustix::termios::{QueueSelector, tcflush};

use crate::assistants::Assistant;
use crate::plan::Plan;

/// Stands for the token until there is one.
const NEW_TOKEN: &str = "(a new token)";

const DECLINED: u8 = 1;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    assistant: Assistant,
    /// Make the change without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show the change
    #[arg(long)]
    dry_run: bool,
    /// Revoke its token, and take back the change to its settings
    #[arg(long, conflicts_with = "CeilingOptions")]
    undo: bool,
    /// The name to pair it under, for a second set of settings [default: the assistant's]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    #[command(flatten)]
    ceiling: CeilingOptions,
}

/// It also names the record's file.
fn name(text: &str) -> std::result::Result<String, &'static str> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (plain && (1..=64).contains(&text.len()))
        .then(|| text.into())
        .ok_or("use up to 64 letters, digits, - and _")
}

/// Returns the status to exit with.
pub fn perform(client: Client, options: Options) -> Result<u8> {
    let name = options.name.clone().unwrap_or(options.assistant.to_string());
    match (options.undo, client.is_operator()) {
        (true, _) => undo(&client, &name, &options),
        (false, true) => connect(&client, &name, &options),
        (false, false) => connect_without_pairing(&client, &name, &options),
    }
}

fn connect_without_pairing(client: &Client, name: &str, options: &Options) -> Result<u8> {
    let plan_for = |token: Option<&str>| Plan::to_connect(client, options.assistant, name, token);
    let token = client.callers_token(&options.ceiling.ceiling()?, plan_for(None)?.old_token)?;
    let (mut lines, standing) = (plan_for(token.as_deref())?.lines, worded_token(token.as_deref()));
    if lines.is_empty() {
        return say(&[format!("{name} is already set up. It {standing}.")]).map(|()| 0);
    }
    lines.push(format!("{name} {standing}."));
    if let Some(status) = stop_unless_agreed(&lines, options)? {
        return Ok(status);
    }
    let _lock = lock(client)?;
    files::commit(&plan_for(token.as_deref())?.changes)?;
    say_done(name, "an operator answers its requests")
}

fn connect(client: &Client, name: &str, options: &Options) -> Result<u8> {
    let assistant = options.assistant;
    let plan_for = |token: &str| Plan::to_connect(client, assistant, name, Some(token));
    let mut plan = plan_for(NEW_TOKEN)?;
    let paired = pairing(client, name)?;
    let ceiling = options.ceiling.renewing(paired.as_ref())?;
    let same_ceiling = paired.as_ref().is_some_and(|paired| paired.ceiling == ceiling);
    let kept_token =
        plan.old_token.clone().filter(|token| same_ceiling && client.try_token(Some(token)).is_ok());
    if let Some(token) = &kept_token {
        plan = plan_for(token)?;
        if plan.lines.is_empty() {
            return say(&[format!("{name} is already set up. {}", ceiling.worded())]).map(|()| 0);
        }
    }
    let pairs = match (&kept_token, &paired) {
        (Some(_), _) => "stays paired",
        (None, Some(_)) => "is paired again, which revokes its token and ends its jobs",
        (None, None) => "is paired",
    };
    plan.lines.push(format!("{name} {pairs}. {}", ceiling.worded()));
    if let Some(status) = stop_unless_agreed(&plan.lines, options)? {
        return Ok(status);
    }

    // A running assistant may have saved its settings while the question stood, so they are read again.
    let _lock = lock(client)?;
    if let Some(token) = kept_token {
        files::commit(&plan_for(&token)?.changes)?;
    } else {
        files::rehearse(&plan_for(NEW_TOKEN)?.changes)?;
        let new: Paired = client.ask(&OperatorCall::Pair { name: name.into(), ceiling, replace: true })?;
        if let Err(Error(cause)) = plan_for(&new.token).and_then(|plan| files::commit(&plan.changes)) {
            let also = unpair(client, name).err().map(|Error(also)| format!("\nTo revoke {name}: {also}"));
            return Err(Error(cause + &also.unwrap_or_default()));
        }
    }
    say_done(name, "answer its requests")
}

fn say_done(name: &str, then: &str) -> Result<u8> {
    say(&[
        format!("Set up {name}. Restart it, and {then} in `execgate console`."),
        "Its own file tools do not pass through execgate. To take this back, add --undo.".into(),
    ])?;
    Ok(0)
}

fn undo(client: &Client, name: &str, options: &Options) -> Result<u8> {
    let plan = || Plan::to_undo(client, options.assistant, name);
    let Some(Plan { mut lines, .. }) = plan()? else {
        return say(&[format!("{name} is not set up, so there is nothing to undo.")]).map(|()| 0);
    };
    let revokes = client.is_operator();
    lines.extend(revokes.then(|| format!("The token of {name} is revoked, which ends its jobs.")));
    if let Some(status) = stop_unless_agreed(&lines, options)? {
        return Ok(status);
    }
    let _lock = lock(client)?;
    files::rehearse(&plan()?.unwrap_or_default().changes)?;
    if revokes && pairing(client, name)?.is_some() {
        unpair(client, name)?;
    }
    files::commit(&plan()?.unwrap_or_default().changes)?;
    say(&[format!("Undid the setup of {name}. Restart it.")]).map(|()| 0)
}

fn pairing(client: &Client, name: &str) -> Result<Option<ClientInfo>> {
    Ok(client.ask::<Vec<ClientInfo>>(&OperatorCall::Clients)?.into_iter().find(|info| info.name == name))
}

fn unpair(client: &Client, name: &str) -> Result<ClientInfo> {
    client.ask(&OperatorCall::Unpair { name: name.into() })
}

/// Keeps two runs from pairing and writing in different orders.
fn lock(client: &Client) -> Result<File> {
    let folder = record::folder(client)?;
    let lock =
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| File::open(&folder));
    lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(cannot(format_args!("use {}", folder.display())))
}

/// Shows the change. Returns the status to exit with, if it is not to be made.
fn stop_unless_agreed(lines: &[String], options: &Options) -> Result<Option<u8>> {
    say(lines)?;
    if options.dry_run || options.yes {
        return Ok(options.dry_run.then_some(0));
    }
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Error(
            "nothing was changed: there is no terminal to ask on. Add --yes to make this change".into(),
        ));
    }
    // What was typed before the question appeared does not answer it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    eprint!("Make this change? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(cannot("read the answer"))?;
    if matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
        return Ok(None);
    }
    say(&["Nothing was changed.".into()]).map(|()| Some(DECLINED))
}

fn say(lines: &[String]) -> Result<()> {
    lines
        .iter()
        .try_for_each(|line| writeln!(io::stdout(), "{}", escape::line(line)))
        .map_err(cannot("print"))
}
