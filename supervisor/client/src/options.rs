//! The options that several subcommands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use execgate_protocol::{Budget, Ceiling, ClientInfo, RightKind, now_ms};
use serde::Deserialize;
use serde::de::value::StrDeserializer;

use crate::{Error, Result, request};

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// Ask about all but plain reads
    Ask,
    /// As auto, on a copy of the workspace whose changes you then apply
    Review,
    /// Ask only about dangerous commands and extra rights
    Auto,
    /// Run nothing
    None,
}

impl From<Mode> for execgate_protocol::Mode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Ask => Self::Ask,
            Mode::Review => Self::Review,
            Mode::Auto => Self::Auto,
            Mode::None => Self::None,
        }
    }
}

/// The most that a paired client may ask for.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct CeilingOptions {
    /// A folder that it may work in, or beneath; can be repeated
    #[arg(long, value_name = "DIR")]
    pub workspace: Vec<PathBuf>,
    /// The mode that it runs in, unless it asks for a stricter one [default: the policy's]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// The rights that it may ask you for: `none`, or a list from read,write,secret,host,port [default: all]
    #[arg(long, value_name = "KINDS", value_parser = kinds)]
    rights: Option<Kinds>,
    /// How many requests it may make: 500 in all, or 500/1h [default: any number]
    #[arg(long, value_name = "N[/TIME]", value_parser = budget)]
    budget: Option<Budget>,
    /// How long its token lasts, such as 8h or 30d [default: until it is revoked]
    #[arg(long = "for", value_name = "TIME", value_parser = seconds)]
    lasts: Option<u64>,
}

#[derive(Clone)]
struct Kinds(Vec<RightKind>);

impl CeilingOptions {
    /// With no `--workspace`, it allows any.
    pub fn ceiling(&self) -> Result<Ceiling> {
        let real = |folder: &PathBuf| Ok(request::locate(Some(folder), "", "")?.0.workspace);
        let workspaces = self.workspace.iter().map(real).collect::<Result<Vec<_>>>()?;
        Ok(Ceiling {
            workspaces: (!workspaces.is_empty()).then_some(workspaces),
            mode: self.mode.map(Into::into),
            rights: self.rights.clone().map(|kinds| kinds.0),
            budget: self.budget,
            expires_ms: self.lasts.map(|seconds| now_ms().saturating_add(seconds.saturating_mul(1000))),
        })
    }

    /// The ceiling for a client that may be `paired` already. What is not given stays, so a second run raises nothing
    /// unasked.
    pub fn renewing(&self, paired: Option<&ClientInfo>) -> Result<Ceiling> {
        let (given, old) = (self.ceiling()?, paired.map(|old| old.ceiling.clone()).unwrap_or_default());
        let ceiling = Ceiling {
            workspaces: given.workspaces.or(old.workspaces),
            mode: given.mode.or(old.mode),
            rights: given.rights.or(old.rights),
            budget: given.budget.or(old.budget),
            expires_ms: given.expires_ms.or(old.expires_ms),
        };
        match ceiling.expires_ms.is_some_and(|end| end <= now_ms()) {
            true => {
                Err(Error("this client's token has expired. Give it a new term, such as --for 30d".into()))
            }
            false => Ok(ceiling),
        }
    }
}

fn kinds(text: &str) -> std::result::Result<Kinds, serde::de::value::Error> {
    let names = text.split(',').map(str::trim).filter(|_| text != "none");
    names
        .map(|name| RightKind::deserialize(StrDeserializer::new(name)))
        .collect::<std::result::Result<_, _>>()
        .map(Kinds)
}

fn budget(text: &str) -> std::result::Result<Budget, &'static str> {
    let (count, time) = text.split_once('/').map_or((text, None), |(count, time)| (count, Some(time)));
    let requests = count.parse().map_err(|_| "give a number of requests, such as 500 or 500/1h")?;
    Ok(Budget { requests, per_secs: time.map(seconds).transpose()? })
}

/// Parses a length of time.
pub fn seconds(text: &str) -> std::result::Result<u64, &'static str> {
    let seconds = humantime::parse_duration(text).ok().map(|time| time.as_secs());
    seconds.filter(|seconds| *seconds > 0).ok_or("give a time such as 90s, 8h or 30d")
}
