//! The held changes of one session, and what the operator chooses to do with them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use execgate_client::Result;
use execgate_protocol::card::{Line, Style};
use execgate_protocol::{Change, Detail, Diff, Review, Settled, Settlement, Text};

use super::{App, Dialog, Key, Order, Pane, Tone};
use crate::sheet::Pages;

/// A diff as it is on screen. It is never replaced unasked while it has anything to read.
pub struct Reading {
    pub diff: Diff,
    /// A line for each change, then for each fold.
    pub summary: Vec<(Style, String)>,
    pub totals: String,
    pub pages: Pages,
    /// Where each line of the summary is in `pages`.
    starts: Vec<usize>,
    pub cursor: usize,
    /// What is held has changed since.
    pub is_stale: bool,
}

impl Reading {
    pub fn new(diff: Diff) -> Self {
        let mut summary: Vec<_> =
            diff.summary().into_iter().map(|(tone, text)| (tone.into(), text)).collect();
        let mut rest = summary.split_off(diff.changes.len() + diff.folded.len());
        let totals = rest.pop().map(|(_, text)| text).unwrap_or_default();
        let line = |span| Line { heading: "", spans: vec![span] };
        let (mut lines, mut starts) = (rest.into_iter().map(line).collect::<Vec<_>>(), Vec::new());
        for (index, (style, text)) in summary.iter().enumerate() {
            starts.push(lines.len());
            lines.push(line((if *style == Style::Alarm { *style } else { Style::Command }, text.clone())));
            let patch = diff.changes.get(index).map(Change::patch_lines).unwrap_or_default();
            lines.extend(patch.into_iter().map(|(tone, text)| line((tone.into(), text))));
        }
        Self { diff, summary, totals, pages: Pages::new(lines), starts, cursor: 0, is_stale: false }
    }

    fn paths(&self) -> impl Iterator<Item = &Text> {
        self.diff.changes.iter().map(|it| &it.path).chain(self.diff.folded.iter().map(|it| &it.path))
    }

    /// Whether `paths` take in this line of the summary.
    pub fn is_chosen(&self, index: usize, paths: &[Text]) -> bool {
        let (path, from) = match self.diff.changes.get(index) {
            Some(change) => (&change.path, change.from.as_ref()),
            None => (&self.diff.folded[index - self.diff.changes.len()].path, None),
        };
        paths.iter().any(|top| is_within(path, top) || from.is_some_and(|from| is_within(from, top)))
    }

    /// The lines of the summary that a settlement of `paths` is about.
    pub fn chosen<'a>(&'a self, paths: &'a [Text]) -> impl Iterator<Item = usize> + 'a {
        (0..self.summary.len()).filter(|index| paths.is_empty() || self.is_chosen(*index, paths))
    }

    pub fn is_protected(&self, index: usize) -> bool {
        self.diff.changes.get(index).is_some_and(|change| change.is_protected)
    }

    pub fn select(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.summary.len().saturating_sub(1));
        self.pages.go_to(self.starts.get(self.cursor).copied().unwrap_or(0));
    }
}

fn is_within(path: &Text, top: &Text) -> bool {
    let [path, top] = [path, top].map(|text| Path::new(OsStr::from_bytes(&text.0)));
    path.starts_with(top) || (top == Path::new(".") && path.is_relative())
}

#[derive(Default)]
pub struct Changes {
    /// Always that of the selected session.
    pub reading: Option<Box<Reading>>,
    /// They outlast a fresh look, so that a refused apply of some is not followed by one of all.
    pub marks: Vec<Text>,
    pub is_settling: bool,
    /// Why there is nothing to read.
    pub fault: Option<String>,
    of: Option<String>,
    is_fetching: bool,
    /// The board has changed since the last look.
    is_doubtful: bool,
}

impl Changes {
    pub(super) fn doubt(&mut self) {
        self.is_doubtful = true;
    }

    pub(super) fn look_again(&mut self) {
        (self.reading, self.fault) = (None, None);
    }
}

impl App {
    pub fn review(&self) -> Option<&Review> {
        self.board.reviews.get(self.row(Pane::Changes))
    }

    /// Forgets all about a session that is no longer the selected one.
    pub(super) fn follow_review(&mut self) {
        let id = self.review().map(|review| review.id.clone());
        if self.changes.of != id {
            let Changes { is_fetching, is_settling, .. } = self.changes;
            self.changes = Changes { of: id, is_fetching, is_settling, ..Changes::default() };
            self.dialog.take_if(|dialog| matches!(dialog, Dialog::Settle(_)));
        }
    }

    /// One at a time, and only for the pane on screen. A glance only tells whether the reading is still true.
    pub fn diff_to_fetch(&mut self) -> Option<(String, Detail)> {
        let changes = &mut self.changes;
        let is_wanted = match &changes.reading {
            Some(reading) => changes.is_doubtful && !reading.is_stale,
            None => changes.fault.is_none(),
        };
        if self.pane != Pane::Changes || !is_wanted || changes.is_fetching || changes.is_settling {
            return None;
        }
        let (id, is_glance) = (changes.of.clone()?, changes.reading.is_some());
        (changes.is_fetching, changes.is_doubtful) = (true, false);
        Some((id, Detail { patch: !is_glance, is_glance, ..Detail::default() }))
    }

    pub(super) fn take_diff(&mut self, id: String, is_glance: bool, fetched: Result<Box<Reading>>) {
        let changes = &mut self.changes;
        changes.is_fetching = false;
        match (fetched, &mut changes.reading) {
            _ if changes.of != Some(id) => {}
            (Ok(now), Some(shown)) if is_glance && now.diff.token != shown.diff.token => {
                shown.is_stale = true;
                changes.reading.take_if(|shown| shown.summary.is_empty() && self.dialog.is_none());
            }
            _ if is_glance => {}
            (Ok(reading), _) => {
                changes.marks.retain(|mark| reading.paths().any(|path| path == mark));
                changes.reading = Some(reading);
            }
            (Err(error), _) => changes.fault = Some(error.0),
        }
    }

    pub(super) fn command_on_changes(&mut self, c: char) -> Option<Order> {
        match c {
            's' => {
                self.rows[Pane::Changes as usize] =
                    (self.row(Pane::Changes) + 1).checked_rem(self.board.reviews.len())?;
                self.follow_review();
                return None;
            }
            'r' => self.changes.look_again(),
            _ => {}
        }
        let Changes { reading: Some(reading), marks, is_settling: false, .. } = &mut self.changes else {
            return None;
        };
        let paths = marks.clone();
        let settlement = match c {
            'm' => {
                let path = reading.paths().nth(reading.cursor)?;
                match marks.iter().position(|mark| mark == path) {
                    Some(index) => _ = marks.remove(index),
                    None => marks.push(path.clone()),
                }
                return None;
            }
            'a' | 'x' if reading.summary.is_empty() => return self.refuse("No changes are held."),
            'a' | 'x' if reading.is_stale => return self.refuse(STALE),
            'u' if !reading.diff.can_undo => return self.refuse("This session has no apply to reverse."),
            'a' => Settlement::Apply { paths, token: Some(reading.diff.token.clone()), protected: false },
            'x' => Settlement::Discard { paths },
            'u' => Settlement::Undo,
            _ => return None,
        };
        self.dialog = Some(Dialog::Settle(settlement));
        None
    }

    /// Protected files take a second question with a key of its own, which no repeated `y` answers.
    pub(super) fn confirm(&mut self, mut settlement: Settlement, key: &Key, is_meant: bool) -> Option<Order> {
        let (review, reading) = (self.review()?.id.clone(), self.changes.reading.as_ref()?);
        let yes = if matches!(settlement, Settlement::Apply { protected: true, .. }) { 'P' } else { 'y' };
        match &mut settlement {
            _ if *key == Key::Char('n') => return None,
            _ if *key != Key::Char(yes) => {}
            _ if !is_meant => _ = self.refuse_early_key(),
            Settlement::Discard { .. } if reading.is_stale => return self.refuse(STALE),
            Settlement::Apply { paths, protected: protected @ false, .. }
                if reading.chosen(paths).any(|index| reading.is_protected(index)) =>
            {
                *protected = true
            }
            _ => {
                self.changes.is_settling = true;
                return Some(Order::Settle { review, settlement });
            }
        }
        self.dialog = Some(Dialog::Settle(settlement));
        None
    }

    pub(super) fn report_settled(&mut self, settlement: &Settlement, result: Result<Settled>) {
        self.changes.is_settling = false;
        self.changes.look_again();
        let verb = match settlement {
            Settlement::Apply { .. } => "Applied",
            Settlement::Discard { .. } => "Discarded",
            Settlement::Undo => "Reversed",
        };
        match result {
            Ok(Settled { count, .. }) => {
                self.changes.marks.clear();
                self.say(Tone::Done, format!("{verb} {count} change{}.", if count == 1 { "" } else { "s" }))
            }
            Err(error) => self.say(Tone::Error, error.0),
        }
    }
}

const STALE: &str = "The session has changed more since this diff. Press r, and read it again.";
