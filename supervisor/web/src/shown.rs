//! The supervisor's answers as the page draws them. Text is escaped here, once, and the page only places it.

use execgate_protocol::card::{Line, Style};
use execgate_protocol::{Card, Change, Diff, Node, Text, escape};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const COMMAND_WIDTH: usize = 200;

/// A path's own bytes, by which the page names it. Two paths can be escaped to the same text.
#[derive(Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub Vec<u8>);

/// `value` with each of its texts on one line.
pub fn spelled(value: Value) -> Value {
    match value {
        Value::String(text) => escape::line(&text).into(),
        Value::Array(items) => items.into_iter().map(spelled).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (escape::line(&name), spelled(value))).collect()
        }
        other => other,
    }
}

pub fn lines(text: &str) -> Value {
    text.split_terminator('\n').map(escape::line).collect()
}

fn path(path: &Text) -> String {
    escape::line(&path.spelled())
}

pub fn workspace(folder: &str) -> Value {
    json!({ "key": Key(folder.into()), "path": escape::line(folder) })
}

fn span((style, text): (impl Into<Style>, String)) -> (&'static str, String) {
    let class = match style.into() {
        Style::Plain => "plain",
        Style::Command => "command",
        Style::Cause => "cause",
        Style::Alarm => "alarm",
        Style::Faint => "faint",
        Style::Added => "added",
        Style::Removed => "removed",
    };
    (class, text)
}

pub fn card(mut card: Card) -> Value {
    let preview = card.preview.take().map(|preview| {
        json!({
            "ending": escape::line(&preview.ending),
            "output": lines(&preview.output),
            "diff": diff(preview.diff),
        })
    });
    let line = |Line { heading, spans }| json!({ "heading": heading, "spans": spans.into_iter().map(span).collect::<Vec<_>>() });
    json!({
        "id": escape::line(&card.id),
        "class": card.class,
        "expires_ms": card.expires_ms,
        "lines": card.lines().into_iter().map(line).collect::<Value>(),
        "exact": card.exact.as_deref().map(escape::line),
        "family": card.family.as_deref().map(escape::line),
        "preview": preview,
    })
}

pub fn glance(diff: &Diff) -> Value {
    json!({
        "token": diff.token,
        "totals": diff.summary().pop().map(|(_, totals)| totals),
        "is_empty": diff.changes.is_empty() && diff.folded.is_empty(),
        "can_undo": diff.can_undo,
        "rescued": diff.rescues().collect::<Vec<_>>(),
    })
}

pub fn diff(diff: Diff) -> Value {
    let mut shown = glance(&diff);
    shown["folded"] = diff
        .folded
        .into_iter()
        .map(|fold| {
            let facts = format!("{}, {}", escape::line(&fold.why), fold.facts());
            json!({ "path": path(&fold.path), "key": Key(fold.path.0), "facts": facts })
        })
        .collect();
    shown["changes"] = diff.changes.into_iter().map(change).collect();
    shown
}

fn change(change: Change) -> Value {
    let patch: Vec<_> = change.patch_lines().into_iter().map(span).collect();
    let is_folder = matches!(change.new.as_ref().or(change.old.as_ref()), Some(Node::Folder { .. }));
    json!({
        "path": path(&change.path) + if is_folder { "/" } else { "" },
        "key": Key(change.path.0.clone()),
        "from": change.from.as_ref().map(path),
        "kind": change.kind,
        "facts": change.facts().join(", "),
        "is_protected": change.is_protected,
        "is_conflict": change.conflict.is_some(),
        "patch": patch,
    })
}

/// A row of a list, which has only the start of a command.
pub fn ledger_line(mut row: Value) -> Value {
    if let Some(fields) = row.as_object_mut() {
        fields.remove("source");
        if let Some(Value::String(command)) = fields.get_mut("command") {
            *command = escape::start_of(command, COMMAND_WIDTH);
        }
    }
    spelled(row)
}

pub fn ledger_row(mut row: Value) -> Value {
    let mut take = |name| row.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default();
    let [command, stdout, stderr] =
        ["command", "stdout", "stderr"].map(|name| lines(take(name).as_str().unwrap_or_default()));
    let [entries, _] = ["entries", "source"].map(take);
    json!({
        "command": command,
        "stdout": stdout,
        "stderr": stderr,
        "entries": spelled(entries),
        "fields": spelled(row),
    })
}
