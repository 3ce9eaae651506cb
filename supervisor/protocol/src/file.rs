//! The file tools' requests, and how a card shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;
use crate::request::quote;

/// Done inside the jail. A failure is a complaint on stderr and exit status 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileCommand {
    /// Absolute, or from the working directory.
    pub path: Text,
    pub action: FileAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FileAction {
    /// Prints the file's bytes: all of them, or `lines` lines after the first `skip`.
    Read {
        #[serde(default)]
        skip: u64,
        lines: Option<u64>,
    },
    /// Prints a folder's names in order, one to a line, with `/` after each folder.
    List,
    /// Makes the file and its folders, or replaces its content.
    Write { content: Text },
    /// Makes every edit, in order, or none.
    Patch { edits: Vec<Edit> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// Must occur exactly once, unless `all` is set.
    pub old: Text,
    pub new: Text,
    #[serde(default)]
    pub all: bool,
}

impl FileCommand {
    pub fn is_change(&self) -> bool {
        matches!(self.action, FileAction::Write { .. } | FileAction::Patch { .. })
    }

    /// The content that it carries.
    pub fn contents(&self) -> Vec<&Text> {
        match &self.action {
            FileAction::Read { .. } | FileAction::List => Vec::new(),
            FileAction::Write { content } => vec![content],
            FileAction::Patch { edits } => edits.iter().flat_map(|edit| [&edit.old, &edit.new]).collect(),
        }
    }

    /// A heading, and for a change its diff. Each line of content stands behind a mark.
    pub(crate) fn shown(&self) -> String {
        let path = quote(&crate::escape::line(&self.path.spelled()));
        match &self.action {
            FileAction::Read { .. } => format!("read {path}"),
            FileAction::List => format!("list {path}"),
            FileAction::Write { content } => {
                format!("write {path}, in place of any content\n{}", diff("", &content.spelled()))
            }
            FileAction::Patch { edits } => edits.iter().fold(format!("patch {path}\n"), |shown, edit| {
                let place = if edit.all { "wherever this is" } else { "in one place" };
                format!("{shown}@@ {place}\n{}", diff(&edit.old.spelled(), &edit.new.spelled()))
            }),
        }
    }
}

/// The lines that both start and end with are context.
fn diff(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let groups = [
        (' ', &old[..start]),
        ('-', &old[start..old.len() - end]),
        ('+', &new[start..new.len() - end]),
        (' ', &old[old.len() - end..]),
    ];
    let mut shown: String = groups
        .into_iter()
        .flat_map(|(mark, lines)| lines.iter().map(move |line| (mark, line)))
        .map(|(mark, line)| format!("{mark}{}\n", line.strip_suffix('\n').unwrap_or(line)))
        .collect();
    let ends_line = |lines: &[&str]| lines.last().map(|line| line.ends_with('\n'));
    match (ends_line(&old), ends_line(&new)) {
        (Some(true), Some(false)) => shown += "\\ and the next line is joined to this one\n",
        (Some(false), Some(true)) => shown += "\\ and a line break follows\n",
        _ => {}
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::diff;

    #[test]
    fn a_diff_marks_every_line_and_hides_no_change() {
        assert_eq!(diff("a\nb\nc\n", "a\nB\nc\n"), " a\n-b\n+B\n c\n");
        assert_eq!(diff("a\na\n", "a\n"), " a\n-a\n");
        assert_eq!(diff("", "@@ x\n"), "+@@ x\n");
        assert_eq!(diff("# x\n", "# x"), "-# x\n+# x\n\\ and the next line is joined to this one\n");
    }
}
