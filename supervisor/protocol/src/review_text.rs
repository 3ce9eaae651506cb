//! Held changes as escaped lines for a terminal, and as a patch for `git apply`.

use crate::{Change, ChangeKind, Diff, Fold, Node, Text, escape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Added,
    Removed,
    Alarm,
    Faint,
}

fn shown(text: &Text) -> String {
    escape::line(&text.spelled())
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn sized(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => counted(bytes, "byte"),
    }
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.folded.is_empty()
    }

    pub fn rescues(&self) -> impl Iterator<Item = String> {
        let why = "your original, which an interrupted apply could not put back; move or delete it";
        self.rescued.iter().map(move |path| format!("rescued  {}  ({why})", shown(path)))
    }

    /// A line for each change, fold and rescued file, then the totals.
    pub fn summary(&self) -> Vec<(Tone, String)> {
        let mut lines: Vec<_> = self.changes.iter().map(|it| (it.tone(), it.headline())).collect();
        for fold in &self.folded {
            lines.push((
                fold.tone(),
                format!("{:<8} {}  ({})", escape::line(&fold.why), shown(&fold.path), fold.facts()),
            ));
        }
        lines.extend(self.rescues().map(|line| (Tone::Alarm, line)));
        if self.is_empty() {
            lines.push((Tone::Faint, "No changes.".into()));
            return lines;
        }

        let sum = |part: fn(&Change) -> u64| self.changes.iter().map(part).fold(0, u64::saturating_add);
        let mut totals = vec![
            counted(self.changes.len() as u64, "change"),
            format!("+{} -{}", sum(|it| it.added_lines), sum(|it| it.removed_lines)),
        ];
        let others = [
            (self.folded.iter().map(|fold| fold.files).fold(0, u64::saturating_add), "folded file"),
            (sum(|it| it.is_protected.into()), "protected file"),
            (sum(|it| it.conflict.is_some().into()), "conflict"),
        ];
        totals
            .extend(others.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)));
        lines.push((Tone::Heading, totals.join(", ")));
        lines
    }

    /// The hunks of each change that has any, under its headline.
    pub fn patch_lines(&self) -> Vec<(Tone, String)> {
        let section = |change: &Change| {
            let tone = if change.tone() == Tone::Alarm { Tone::Alarm } else { Tone::Heading };
            [(tone, change.headline())].into_iter().chain(change.patch_lines())
        };
        self.changes.iter().filter(|change| change.patch.is_some()).flat_map(section).collect()
    }

    /// Holds the files' own bytes, so it is not safe on a terminal. What a patch cannot say is a `#` line.
    pub fn to_patch(&self) -> Vec<u8> {
        let mut patch = Vec::new();
        for change in &self.changes {
            let is_outside = change.path.0.starts_with(b"/");
            let sections = if is_outside { Vec::new() } else { change.sections() };
            if sections.is_empty() || change.is_binary || change.note.is_some() {
                patch.extend(format!("# {}\n", change.headline()).bytes());
            }
            patch.extend(sections);
        }
        patch
    }
}

impl Fold {
    fn tone(&self) -> Tone {
        match self.why.starts_with("more") {
            true => Tone::Alarm,
            false if self.deleted > 0 && self.why != "git" => Tone::Removed,
            false => Tone::Faint,
        }
    }

    pub fn facts(&self) -> String {
        let deleted = if self.deleted == 0 { String::new() } else { format!(", {} deleted", self.deleted) };
        let advice = if self.tone() == Tone::Alarm { "; too many to list, so ask for a folder" } else { "" };
        format!("{}{deleted}, {}{advice}", counted(self.files, "file"), sized(self.bytes))
    }
}

impl Change {
    pub fn tone(&self) -> Tone {
        match self.kind {
            _ if self.is_protected || self.conflict.is_some() => Tone::Alarm,
            ChangeKind::Added => Tone::Added,
            ChangeKind::Deleted => Tone::Removed,
            ChangeKind::Changed | ChangeKind::Renamed => Tone::Plain,
        }
    }

    /// Warnings come before the name, which could be long enough to push them out of sight.
    pub fn headline(&self) -> String {
        let verb = match self.kind {
            ChangeKind::Added => "added",
            ChangeKind::Changed => "changed",
            ChangeKind::Deleted => "deleted",
            ChangeKind::Renamed => "renamed",
        };
        let protected = if self.is_protected { "PROTECTED " } else { "" };
        let conflict = if self.conflict.is_some() { "CONFLICT " } else { "" };
        let from = self.from.as_ref().map(|from| format!("{} -> ", shown(from))).unwrap_or_default();
        let is_folder = matches!(self.new.as_ref().or(self.old.as_ref()), Some(Node::Folder { .. }));
        let slash = if is_folder { "/" } else { "" };
        let line = format!("{verb:<8} {protected}{conflict}{from}{}{slash}", shown(&self.path));
        match self.facts().join(", ") {
            facts if facts.is_empty() => line,
            facts => format!("{line}  ({facts})"),
        }
    }

    pub fn facts(&self) -> Vec<String> {
        use Node::{File, Folder, Link};
        let mut facts = Vec::new();
        if self.added_lines > 0 || self.removed_lines > 0 {
            facts.push(format!("+{} -{}", self.added_lines, self.removed_lines));
        }
        if let (true, Some(File { size, .. })) = (self.is_binary, self.new.as_ref().or(self.old.as_ref())) {
            facts.push(format!("binary, {}", sized(*size)));
        }
        match (&self.old, &self.new) {
            (Some(File { mode: old, .. }), Some(File { mode: new, .. }))
            | (Some(Folder { mode: old }), Some(Folder { mode: new })) => {
                facts.extend((old != new).then(|| format!("mode {old:03o} -> {new:03o}")));
            }
            (old, new) => {
                match new {
                    Some(File { mode: 0o644 | 0o664, .. } | Folder { mode: 0o755 | 0o775 }) | None => {}
                    Some(File { mode, .. } | Folder { mode }) => facts.push(format!("mode {mode:03o}")),
                    Some(Link { target }) => facts.push(format!("link to {}", shown(target))),
                }
                match old {
                    Some(Link { target }) if old != new => {
                        facts.push(format!("was a link to {}", shown(target)))
                    }
                    Some(File { .. }) if new.is_some() => facts.push("was a file".into()),
                    Some(Folder { .. }) if new.is_some() => facts.push("was a folder".into()),
                    _ => {}
                }
            }
        }
        facts.extend(self.conflict.iter().chain(&self.note).map(|text| escape::line(text)));
        facts
    }

    /// The hunks, without the headline. A tab is four spaces.
    pub fn patch_lines(&self) -> Vec<(Tone, String)> {
        let Some(patch) = &self.patch else { return Vec::new() };
        let toned = |line: &str| {
            let tone = match line.as_bytes().first() {
                Some(b'+') => Tone::Added,
                Some(b'-') => Tone::Removed,
                Some(b'@' | b'\\') => Tone::Faint,
                _ => Tone::Plain,
            };
            (tone, escape::line(&line.replace('\t', "    ")))
        };
        patch.spelled().split_terminator('\n').map(toned).collect()
    }

    /// Git spells a change of type as a deletion and an addition, and has no word for a folder.
    fn sections(&self) -> Vec<u8> {
        let (old, new) = (self.old.as_ref().and_then(git_mode), self.new.as_ref().and_then(git_mode));
        let from = &self.from.as_ref().unwrap_or(&self.path).0;
        let (a, b) = (quoted("a/", from), quoted("b/", &self.path.0));
        let section = |header: String, a_side: &str, b_side: &str, hunks: &[u8]| {
            let names =
                if hunks.is_empty() { String::new() } else { format!("--- {a_side}\n+++ {b_side}\n") };
            [format!("diff --git {a} {b}\n{header}{names}").as_bytes(), hunks].concat()
        };
        let text = self.patch.as_ref().map(|patch| patch.0.clone());
        if let (Some(old), Some(new)) = (old, new)
            && (self.from.is_some() || (old != LINK && new != LINK))
        {
            let mut header =
                if old == new { String::new() } else { format!("old mode {old}\nnew mode {new}\n") };
            if self.from.is_some() {
                let (from, to) = (quoted("", from), quoted("", &self.path.0));
                header += &format!("similarity index 100%\nrename from {from}\nrename to {to}\n");
            }
            let is_silent = header.is_empty() && text.is_none();
            return if is_silent { Vec::new() } else { section(header, &a, &b, &text.unwrap_or_default()) };
        }

        let whole = |node: &Option<Node>, sign| match node {
            Some(Node::Link { target }) => Some(link_hunk(&target.0, sign)),
            Some(Node::File { size: 1.., .. }) => text.clone(),
            _ => Some(Vec::new()),
        };
        let (Some(gone), Some(come)) = (whole(&self.old, b'-'), whole(&self.new, b'+')) else {
            return Vec::new();
        };
        let deleted = old.map(|mode| section(format!("deleted file mode {mode}\n"), &a, "/dev/null", &gone));
        let added = new.map(|mode| section(format!("new file mode {mode}\n"), "/dev/null", &b, &come));
        deleted.into_iter().chain(added).flatten().collect()
    }
}

const LINK: &str = "120000";

fn git_mode(node: &Node) -> Option<&'static str> {
    match node {
        Node::File { mode, .. } => Some(if mode & 0o100 == 0 { "100644" } else { "100755" }),
        Node::Link { .. } => Some(LINK),
        Node::Folder { .. } => None,
    }
}

fn link_hunk(target: &[u8], sign: u8) -> Vec<u8> {
    let lines: Vec<_> = target.split_inclusive(|&byte| byte == b'\n').collect();
    let range = format!("1,{}", lines.len());
    let (old, new) = if sign == b'-' { (&*range, "0,0") } else { ("0,0", &*range) };
    let mut hunk = format!("@@ -{old} +{new} @@\n").into_bytes();
    hunk.extend(lines.iter().flat_map(|line| [&[sign], *line].concat()));
    if !target.ends_with(b"\n") {
        hunk.extend(b"\n\\ No newline at end of file\n");
    }
    hunk
}

/// A name as git quotes it, so that it cannot end its line.
fn quoted(prefix: &str, name: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let spell = |byte: &u8| match is_plain(byte) || *byte == b' ' {
        true => char::from(*byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    let quote = if name.iter().all(is_plain) { "" } else { "\"" };
    format!("{quote}{prefix}{}{quote}", name.iter().map(spell).collect::<String>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_too_large_to_add_are_still_shown() {
        let most = u64::MAX;
        let change = json!({
            "path": "a", "kind": "changed", "is_binary": false, "is_protected": false,
            "added_lines": most, "removed_lines": 1,
        });
        let fold = json!({"path": "b", "why": "git", "files": most, "bytes": 0});
        let diff =
            json!({"token": "", "changes": [change, change], "folded": [fold, fold], "can_undo": false});
        let lines = serde_json::from_value::<Diff>(diff).unwrap().summary();
        assert_eq!(lines[0].1, format!("changed  a  (+{most} -1)"));
        assert_eq!(lines[4].1, format!("2 changes, +{most} -2, {most} folded files"));
    }
}
