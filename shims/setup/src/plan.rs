//! Works out every file's new text. Nothing here writes.

use std::path::Path;

use execgate_client::{Client, Error, Result};

use crate::assistants::{Assistant, Server};
use crate::document::{Document, Syntax};
use crate::editor::Editor;
use crate::files::{Change, Found};
use crate::record::{Record, Touched};

#[derive(Default)]
pub struct Plan {
    /// In an order that leaves the record covering whatever a crash has left done.
    pub changes: Vec<Change>,
    /// The diff, and any warning.
    pub lines: Vec<String>,
    /// The token that the settings hold now.
    pub old_token: Option<String>,
}

fn unusable(path: &Path) -> impl FnOnce(String) -> Error {
    move |cause| Error(format!("cannot use {}: {cause}. Correct the file and try again", path.display()))
}

fn open(path: &Path, syntax: Syntax) -> Result<(Document, Found)> {
    let found = Found::read(path)?;
    Ok((Document::parse(found.text.as_deref().unwrap_or_default(), syntax).map_err(unusable(path))?, found))
}

fn load(client: &Client, assistant: Assistant, name: &str) -> Result<(Option<Record>, Found)> {
    match Record::load(client, name)? {
        (Some(Record { assistant: other, .. }), _) if other != assistant => {
            Err(Error(format!("{name} is the name of a setup of {other}. Give another --name")))
        }
        loaded => Ok(loaded),
    }
}

impl Plan {
    pub fn to_connect(
        client: &Client,
        assistant: Assistant,
        name: &str,
        token: Option<&str>,
    ) -> Result<Self> {
        let (server, all) = (Server::new(assistant, token)?, assistant.settings()?);
        let (record, record_file) = load(client, assistant, name)?;
        let mut record = record.unwrap_or(Record::new(assistant));
        if let Some(other) = record.files.iter().find(|file| all.iter().all(|it| it.path != file.path)) {
            return Err(Error(format!(
                "{name} is set up in {}. Undo that first, or give these other settings another --name",
                other.path.display()
            )));
        }
        let mut plan = Self::default();
        for settings in all {
            let (path, syntax) = (&settings.path, settings.syntax);
            let (mut document, found) = open(path, syntax)?;
            let mut editor = Editor::new(&mut *document.tree);
            (settings.edit)(&mut editor, &server).map_err(unusable(path))?;
            let Editor { steps, diff, old_token, .. } = editor;
            match record.files.iter_mut().find(|file| file.path == *path) {
                Some(file) => file.steps.extend(steps),
                None => record.files.push(Touched {
                    path: path.clone(),
                    syntax,
                    made: found.text.is_none(),
                    steps,
                }),
            }
            plan.old_token = plan.old_token.or(old_token);
            let text = if diff.is_empty() { found.text.clone() } else { Some(document.text()) };
            plan.add(path, Change { found, text, private: settings.holds_token && token.is_some() }, diff);
        }
        plan.changes.insert(0, record.replacing(record_file)?);
        Ok(plan)
    }

    /// Absent if there is nothing to undo.
    pub fn to_undo(client: &Client, assistant: Assistant, name: &str) -> Result<Option<Self>> {
        let (Some(record), record_file) = load(client, assistant, name)? else { return Ok(None) };
        let mut plan = Self::default();
        for file in record.files.iter().rev() {
            let (mut document, found) = open(&file.path, file.syntax)?;
            let untouched = document.text();
            let mut editor = Editor::new(&mut *document.tree);
            editor.reverse(&file.steps);
            let diff = editor.diff;
            let text = match document.text() {
                text if file.made && text.chars().all(|c| c.is_whitespace() || "{}".contains(c)) => None,
                text if text == untouched => found.text.clone(),
                text => Some(text),
            };
            plan.add(&file.path, Change { found, text, private: false }, diff);
        }
        plan.changes.push(Change { found: record_file, text: None, private: false });
        Ok(Some(plan))
    }

    fn add(&mut self, path: &Path, change: Change, diff: Vec<String>) {
        if change.is_needed() {
            let state = match (&change.found.text, &change.text) {
                (None, _) => " (new)",
                (_, None) => " (removed)",
                _ if change.private => " (readable by you alone)",
                _ => "",
            };
            self.lines.push(format!("--- {}{state}", path.display()));
            self.lines.extend(diff);
            let real = change.found.path.canonicalize().unwrap_or(change.found.path.clone());
            if let Some(tree) = real.ancestors().find(|it| change.private && it.join(".git").exists()) {
                self.lines.push(format!(
                    "This file is in the git work tree {}. Do not commit the token.",
                    tree.display()
                ));
            }
            self.lines.push(String::new());
        }
        self.changes.push(change);
    }
}
