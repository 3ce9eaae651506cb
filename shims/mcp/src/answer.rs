//! A tool's result. Some clients show a model only its text and others only its fields, so both hold all of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use execgate_client::{Error, Result};
use execgate_protocol::{Hint, Status};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Serialize;
use serde_json::{Value, json};

use crate::arguments::{Pickup, Stream};
use crate::output::{Excerpt, Output, PAGE};
use crate::runs::{MAX_FIGURE_BYTES, MAX_FIGURES, State};

const ESCAPES: &str = r"Bytes that are not text are shown as \xNN.";

#[derive(Default)]
pub struct Answer {
    /// In the order of the text.
    fields: Vec<(String, Value)>,
    notes: Vec<String>,
    /// They come last in the text, so that no output can pass for a field before them.
    streams: Vec<(&'static str, String)>,
    images: Vec<ContentBlock>,
    is_error: bool,
}

impl Answer {
    /// A field with no value is left out.
    pub fn with(mut self, name: impl Into<String>, value: impl Serialize) -> Self {
        let value = json!(value);
        if !value.is_null() {
            self.fields.push((name.into(), value));
        }
        self
    }

    pub fn noting(mut self, note: Option<impl Into<String>>) -> Self {
        self.notes.extend(note.map(Into::into).filter(|note| !self.notes.contains(note)));
        self
    }

    fn showing(mut self, name: &'static str, excerpt: Excerpt) -> Self {
        self.streams.push((name, excerpt.text));
        self.noting(excerpt.has_escapes.then_some(ESCAPES))
    }

    pub fn summing_up(self, name: &'static str, output: &Output, room: usize, is_complete: bool) -> Self {
        let summary = output.summary(room, is_complete);
        let dropped = summary.bytes.end - summary.bytes.start;
        self.with(format!("{name}_dropped"), (dropped > 0).then_some(dropped)).showing(name, summary)
    }

    /// What there is to say of a request so far.
    pub fn of(state: &State, room: usize) -> Self {
        let (status, outcome) = (state.status(), state.outcome.as_ref());
        let exit_code = outcome.and_then(|outcome| outcome.exit_code);
        let is_error = !matches!(status, Status::Running | Status::NeedsApproval)
            && (status, exit_code) != (Status::Exited, Some(0));
        let hints = outcome.map(|outcome| outcome.hints.iter().map(hint).collect::<Vec<_>>());
        let answer = Self { is_error, ..Self::default() }
            .with("status", status)
            .with("exit_code", exit_code)
            .with("reason", outcome.and_then(|outcome| outcome.reason.as_ref()))
            .with("id", &state.id)
            .with("hints", hints.filter(|hints| !hints.is_empty()))
            .noting(next_step(state))
            .summing_up("stdout", &state.stdout, room, outcome.is_some())
            .summing_up("stderr", &state.stderr, room, outcome.is_some());
        let has_gap = answer.fields.iter().any(|(name, _)| name.ends_with("_dropped"));
        let answer =
            answer.noting(has_gap.then_some("`result` fetches dropped bytes by id, stream and offset."));
        if outcome.is_some() { answer.with_figures(state) } else { answer }
    }

    fn with_figures(mut self, state: &State) -> Self {
        let image = |png| ContentBlock::image(BASE64_STANDARD.encode(png), "image/png");
        self.images = state.figures.iter().map(image).collect();
        let (count, dropped) = (state.figures.len(), state.figures_dropped);
        self.with("figures", (count > 0).then_some(count)).noting((dropped > 0).then(|| {
            let size = MAX_FIGURE_BYTES >> 20;
            format!(
                "Figures dropped: {dropped}. A result holds at most {MAX_FIGURES}, and {size} MiB in all."
            )
        }))
    }

    pub fn of_range(state: &State, range: &Pickup) -> Result<Self> {
        let (name, output) = match range.stream {
            Some(Stream::Stderr) => ("stderr", &state.stderr),
            Some(Stream::Stdout) | None => ("stdout", &state.stdout),
        };
        let length = range.length.map_or(PAGE, Into::into);
        let page = output.range(range.offset.unwrap_or(0), length, state.outcome.is_some())?;
        Ok(Self::default().with("status", state.status()).with("id", &state.id).paging(name, page, output))
    }

    pub fn paging(self, name: &'static str, page: Excerpt, output: &Output) -> Self {
        self.with("offset", page.bytes.start)
            .with("next_offset", page.bytes.end)
            .with("total_bytes", output.length)
            .showing(name, page)
    }
}

fn next_step(state: &State) -> Option<String> {
    let id = state.id.as_ref()?;
    let again = "Do not repeat the call: `result` with this id keeps waiting, and `jobs` can kill it.";
    match (state.status(), &state.outcome) {
        (Status::NeedsApproval, None) => Some(format!(
            "It waits for the user, who answers in their own terminal with `execgate approve {id}` or \
             `execgate deny {id}`. {again}"
        )),
        (_, None) => Some(format!("It is still running. {again}")),
        (Status::Running, Some(_)) => Some("It runs as a job: `jobs` with this id reads or kills it.".into()),
        _ => None,
    }
}

/// The hint, with its option of `execgate run` turned into the tool's argument.
fn hint(hint: &Hint) -> Value {
    let mut fields = json!({ "rule": hint.rule, "message": hint.message });
    if let Some((option, word)) = hint.right.as_ref().and_then(|right| right.split_once(' ')) {
        let quoted = word.strip_prefix('\'').and_then(|word| word.strip_suffix('\''));
        let name = quoted.map_or(word.into(), |word| word.replace(r"'\''", "'"));
        let name =
            name.parse::<u16>().ok().filter(|_| option == "--allow-port").map_or(json!(name), Value::from);
        fields["if_needed_call_again_with"] =
            json!({ option.trim_start_matches('-').replace('-', "_"): [name] });
    }
    fields
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self { is_error: true, ..Self::default() }.with("status", Status::Failed).with("reason", error.0)
    }
}

impl From<Answer> for CallToolResult {
    fn from(mut answer: Answer) -> Self {
        let notes = std::mem::take(&mut answer.notes);
        let answer = answer.with("note", (!notes.is_empty()).then(|| notes.join(" ")));
        let (mut text, mut fields) = (String::new(), JsonObject::new());
        for (name, value) in answer.fields {
            text += &match value.as_str().filter(|plain| !plain.contains(char::is_control)) {
                Some(plain) => format!("{name}: {plain}\n"),
                None => format!("{name}: {value}\n"),
            };
            fields.insert(name, value);
        }
        for (name, content) in answer.streams {
            if !content.is_empty() {
                text += &format!("{}{name}:\n{content}", if text.ends_with('\n') { "" } else { "\n" });
            }
            fields.insert(name.into(), content.into());
        }
        let content = std::iter::once(ContentBlock::text(text)).chain(answer.images).collect();
        let mut result = if answer.is_error { Self::error(content) } else { Self::success(content) };
        result.structured_content = Some(fields.into());
        result
    }
}
