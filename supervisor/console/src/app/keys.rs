//! What each key does.

use std::time::Instant;

use execgate_protocol::{Always, GrantKind, Lasts};

use super::{App, Dialog, Order, Pane, Tone};
use crate::sheet::Pages;

const HOUR: u64 = 60 * 60;
/// How long a grant can last, with the name of each choice.
pub const TERMS: [(Lasts, &str); 5] = [
    (Lasts::Session, "this session"),
    (Lasts::Seconds(HOUR), "1 hour"),
    (Lasts::Seconds(24 * HOUR), "1 day"),
    (Lasts::Seconds(7 * 24 * HOUR), "7 days"),
    (Lasts::Seconds(30 * 24 * HOUR), "30 days"),
];
/// In characters.
const LONGEST_REASON: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Paste(String),
    Enter,
    Escape,
    Erase,
    EraseAll,
    Interrupt,
    Next,
    Previous,
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Other,
}

impl App {
    pub(super) fn press(&mut self, key: Key, at: Instant) -> Option<Order> {
        self.notice = None;
        if key == Key::Interrupt {
            self.ending = Some(Ok(0));
            return None;
        }
        if self.dialog.is_none() && self.navigate(&key) {
            return None;
        }
        let is_meant = self.guard.admits(at);
        if !matches!(key, Key::Next | Key::Previous) {
            self.guard.note_typing(at);
        }
        match (self.dialog.take(), key) {
            (Some(_), Key::Escape) => None,
            (Some(Dialog::Settle(settlement)), key) => self.confirm(settlement, &key, is_meant),
            (Some(dialog), key) => self.press_in(dialog, key, is_meant),
            (None, Key::Char(c)) => self.command(c, is_meant, at),
            (None, Key::Paste(_)) => self.refuse("Pasted text is ignored: it never answers a card."),
            (None, _) => None,
        }
    }

    pub(super) fn refuse(&mut self, why: &str) -> Option<Order> {
        self.say(Tone::Warning, why);
        None
    }

    pub(super) fn refuse_early_key(&mut self) -> Option<Order> {
        self.refuse("That key came too soon to count. Read, then press it again.")
    }

    /// Returns whether `key` is one for moving about.
    fn navigate(&mut self, key: &Key) -> bool {
        let page = self.pages().map_or(10, |pages| pages.page());
        match key {
            Key::Next | Key::Previous => {
                self.pane = Pane::ALL[step(self.pane as usize, key, Pane::ALL.len())];
                self.guard.hide();
                self.changes.doubt();
            }
            Key::Up | Key::Char('k') => self.select(-1),
            Key::Down | Key::Char('j') => self.select(1),
            Key::Char('K') => self.scroll(-1),
            Key::Char('J') => self.scroll(1),
            Key::PageUp | Key::Char('b') => self.scroll(-page),
            Key::PageDown | Key::Char(' ') => self.scroll(page),
            Key::Home | Key::Char('g') => self.scroll(isize::MIN),
            Key::End | Key::Char('G') => self.scroll(isize::MAX),
            _ => return false,
        }
        true
    }

    /// The text that the pane scrolls.
    fn pages(&mut self) -> Option<&mut Pages> {
        match self.pane {
            Pane::Queue => self.sheet.as_mut().map(|sheet| &mut sheet.pages),
            Pane::Changes => self.changes.reading.as_mut().map(|reading| &mut reading.pages),
            Pane::Jobs | Pane::History => None,
        }
    }

    fn select(&mut self, rows: isize) {
        if self.pane == Pane::Changes {
            return self.changes.reading.iter_mut().for_each(|reading| reading.select(rows));
        }
        let last = self.pane.ids(&self.board).len().saturating_sub(1);
        self.rows[self.pane as usize] = self.row(self.pane).saturating_add_signed(rows).min(last);
        self.drop_stale_sheet();
    }

    fn scroll(&mut self, rows: isize) {
        match (self.pane, self.pages()) {
            (_, Some(pages)) => pages.scroll(rows),
            (Pane::Queue | Pane::Changes, None) => {}
            _ => self.select(rows),
        }
    }

    fn command(&mut self, c: char, is_meant: bool, at: Instant) -> Option<Order> {
        match (c, self.pane) {
            ('q', _) => self.ending = Some(Ok(0)),
            ('?', _) => {
                self.dialog = Some(Dialog::Help);
                self.guard.hide();
            }
            ('x', Pane::Jobs) => {
                let job = self.board.jobs.get(self.row(Pane::Jobs))?;
                self.dialog = Some(Dialog::Kill { id: job.id.clone(), command: job.command.clone() });
            }
            ('y' | 'a' | 'n' | 'd' | 'e' | 'f' | 'p', Pane::Queue) => return self.answer(c, is_meant, at),
            (_, Pane::Changes) => return self.command_on_changes(c),
            _ => {}
        }
        None
    }

    fn answer(&mut self, c: char, is_meant: bool, at: Instant) -> Option<Order> {
        let card = &self.sheet.as_ref().filter(|sheet| self.answered.as_ref() != Some(&sheet.card.id))?.card;
        let id = card.id.clone();
        match c {
            _ if !is_meant => return self.refuse_early_key(),
            'p' if self.previewing.contains(&id) => {}
            'p' => {
                self.previewing.push(id.clone());
                return Some(Order::Preview { id });
            }
            'n' | 'd' => self.dialog = Some(Dialog::Deny { id, reason: String::new() }),
            'e' if card.exact.is_none() => {
                return self.refuse("No exact grant is on offer for this request.");
            }
            'f' if card.family.is_none() => {
                return self.refuse("No family grant is on offer for this request.");
            }
            _ if self.end_seen.is_none_or(|seen| at < seen) => {
                return self
                    .refuse("There is more below. Scroll to the end with Space or End, then approve.");
            }
            'e' | 'f' => {
                let kind = if c == 'e' { GrantKind::Exact } else { GrantKind::Family };
                self.dialog = Some(Dialog::Grant { id, always: Always { kind, lasts: Lasts::Session } });
                self.is_dialog_whole = false;
            }
            _ => return self.send(Order::Approve { id, always: None }),
        }
        None
    }

    /// The dialog closes unless it is put back.
    fn press_in(&mut self, mut dialog: Dialog, key: Key, is_meant: bool) -> Option<Order> {
        match (&mut dialog, &key) {
            (Dialog::Deny { id, reason }, Key::Enter) => {
                let reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
                return self.send(Order::Deny { id: id.clone(), reason });
            }
            (Dialog::Deny { reason, .. }, key) => edit(reason, key),
            (Dialog::Grant { always, .. }, Key::Next | Key::Previous) => {
                let term = TERMS.iter().position(|(lasts, _)| *lasts == always.lasts).unwrap_or(0);
                always.lasts = TERMS[step(term, &key, TERMS.len())].0;
                self.is_dialog_whole = false;
            }
            (Dialog::Grant { id, always }, Key::Enter) if is_meant && self.is_dialog_whole => {
                return self.send(Order::Approve { id: id.clone(), always: Some(*always) });
            }
            (Dialog::Grant { .. }, Key::Enter) => _ = self.refuse_early_key(),
            (Dialog::Kill { id, .. }, Key::Char('y')) => return self.send(Order::Kill { id: id.clone() }),
            (Dialog::Kill { .. }, Key::Char('n')) | (Dialog::Gone { .. }, Key::Enter) | (Dialog::Help, _) => {
                return None;
            }
            _ => {}
        }
        self.dialog = Some(dialog);
        None
    }
}

/// The neighbour of `index` in a ring of `count`.
fn step(index: usize, key: &Key, count: usize) -> usize {
    (index + if *key == Key::Next { 1 } else { count - 1 }) % count
}

fn edit(reason: &mut String, key: &Key) {
    let room = LONGEST_REASON.saturating_sub(reason.chars().count());
    match key {
        Key::Char(c) if room > 0 => reason.push(*c),
        Key::Paste(text) => {
            reason.extend(text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(room))
        }
        Key::Erase => _ = reason.pop(),
        Key::EraseAll => reason.clear(),
        _ => {}
    }
}
