//! What `setup` did for one client, kept so that it can be undone. It never holds a token.

use std::path::PathBuf;

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::Layout;
use serde::{Deserialize, Serialize};

use crate::assistants::Assistant;
use crate::document::Syntax;
use crate::editor::Step;
use crate::files::{Change, Found};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u64,
    pub assistant: Assistant,
    pub files: Vec<Touched>,
}

#[derive(Serialize, Deserialize)]
pub struct Touched {
    pub path: PathBuf,
    pub syntax: Syntax,
    /// Whether `setup` made the file.
    pub made: bool,
    pub steps: Vec<Step>,
}

/// In the user's own state, also when the supervisor is the system's.
pub fn folder(client: &Client) -> Result<PathBuf> {
    let state = match client.is_for_service() {
        true => Layout::for_user().map_err(cannot("find execgate's files"))?.state,
        false => client.layout.state.clone(),
    };
    Ok(state.join("setup"))
}

impl Record {
    pub fn new(assistant: Assistant) -> Self {
        Self { format: FORMAT, assistant, files: Vec::new() }
    }

    pub fn load(client: &Client, name: &str) -> Result<(Option<Self>, Found)> {
        let found = Found::read(&folder(client)?.join(format!("{name}.json")))?;
        let Some(text) = &found.text else { return Ok((None, found)) };
        let path = found.path.display();
        let damaged =
            |cause| Error(format!("{path} is damaged: {cause}. Remove it, and undo that setup by hand"));
        let record: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if record["format"].as_u64().is_some_and(|format| format > FORMAT) {
            return Err(Error(format!("{path} is from a later version of execgate. Use that version")));
        }
        Ok((Some(serde_json::from_value(record).map_err(damaged)?), found))
    }

    pub fn replacing(&self, found: Found) -> Result<Change> {
        let text = serde_json::to_string_pretty(self).map_err(cannot("record the setup"))?;
        Ok(Change { found, text: Some(text + "\n"), private: true })
    }
}
