//! What a model may say to each tool. The comments on fields are the descriptions that it reads.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;

use execgate_client::{Error, Result, request::real_path};
use execgate_protocol::Rights;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::folder::Folder;

// Each field has the name of the option of `execgate run` that asks for the same right.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Asked {
    /// Paths to ask the user to let this call read
    allow_read: Vec<String>,
    /// Paths to ask the user to let this call read and write
    allow_write: Vec<String>,
    /// Names of the user's stored secrets to ask for, as environment variables of this call
    secret: Vec<String>,
    /// Hosts to ask the user to let this call reach, as HOST[:PORT] or *.DOMAIN
    allow_host: Vec<String>,
    /// Ports of the user's localhost to ask to reach, such as a database's
    allow_port: Vec<u16>,
}

impl Asked {
    pub fn rights(&self, folder: &Folder, cwd: &str) -> Result<Rights> {
        let real = |paths: &[String]| -> Result<_> {
            paths.iter().map(|path| real_path(&Path::new(cwd).join(folder.expand(path)?))).collect()
        };
        Ok(Rights {
            read: real(&self.allow_read)?,
            write: real(&self.allow_write)?,
            secrets: self.secret.clone(),
            hosts: self.allow_host.clone(),
            ports: self.allow_port.clone(),
        })
    }
}

pub fn milliseconds(timeout: f64) -> Result<u64> {
    let is_sound = timeout > 0.0 && timeout <= f64::from(u32::MAX);
    let milliseconds = is_sound.then(|| (timeout * 1000.0).ceil() as u64);
    milliseconds.ok_or_else(|| Error(format!("`timeout` must be over 0 and at most {} seconds", u32::MAX)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shell {
    /// A bash script
    pub command: String,
    /// Seconds until it is killed. Default: 600, or no limit in the background
    pub timeout: Option<f64>,
    /// Return at once, and leave it running as a job
    #[serde(default)]
    pub background: bool,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Python {
    pub code: String,
    /// Calls with the same name share their variables, and cannot ask for rights
    pub namespace: Option<String>,
    /// Seconds until it is stopped. Default: 600
    pub timeout: Option<f64>,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jobs {
    /// Default: list
    pub action: Option<JobAction>,
    /// The job, for logs and kill
    pub id: Option<String>,
    /// For logs: read from this byte, in place of the start and end
    pub offset: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    List,
    Logs,
    Kill,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileRead {
    pub path: String,
    /// The first line to read, counting from 1
    pub start_line: Option<NonZeroU64>,
    /// How many lines. Default: all
    pub lines: Option<u64>,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileList {
    /// Default: the working directory
    pub path: Option<String>,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileWrite {
    pub path: String,
    pub content: String,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilePatch {
    pub path: String,
    pub edits: Vec<Edit>,
    #[serde(flatten)]
    pub asked: Asked,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// Exact text, which must occur once
    pub old: String,
    pub new: String,
    /// Replace every occurrence
    pub all: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pickup {
    pub id: String,
    /// The stream to fetch a range of. Default: stdout
    pub stream: Option<Stream>,
    /// The range's first byte
    pub offset: Option<u64>,
    /// The range's length in bytes. Default and most: 32768
    pub length: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}
