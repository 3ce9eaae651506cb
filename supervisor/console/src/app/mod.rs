//! The console's state, and how the supervisor's news changes it. Nothing here does I/O or reads a clock.

mod changes;
mod guard;
mod keys;
#[cfg(test)]
pub mod tests;

use std::time::Instant;

use execgate_client::{Error, Result};
use execgate_protocol::{Always, Board, Card, GrantInfo, Settled, Settlement};

use crate::sheet::Sheet;
pub use changes::{Changes, Reading};
use guard::Guard;
pub use keys::{Key, TERMS};

pub enum Input {
    Key(Key, Instant),
    Redraw,
    Board(Board),
    /// There is no supervisor to watch.
    Lost(Error),
    Fetched(String, Result<Box<Sheet>>),
    CarriedOut(Order, Result<Option<GrantInfo>>),
    /// A session's id, and whether it was only a glance.
    Diffed(String, bool, Result<Box<Reading>>),
    Settled(Settlement, Result<Settled>),
    /// With the status to exit with.
    End(Result<u8>),
}

/// What the operator has decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Approve { id: String, always: Option<Always> },
    Deny { id: String, reason: Option<String> },
    Kill { id: String },
    Preview { id: String },
    Settle { review: String, settlement: Settlement },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Queue,
    Jobs,
    History,
    Changes,
}

impl Pane {
    pub const ALL: [Self; 4] = [Self::Queue, Self::Jobs, Self::History, Self::Changes];

    fn ids(self, board: &Board) -> Vec<&String> {
        match self {
            Self::Queue => board.waiting.iter().map(|queued| &queued.id).collect(),
            Self::Jobs => board.jobs.iter().map(|job| &job.id).collect(),
            Self::History => board.recent.iter().map(|recent| &recent.id).collect(),
            Self::Changes => board.reviews.iter().map(|review| &review.id).collect(),
        }
    }
}

/// Takes every key while it is open.
#[derive(Debug, PartialEq, Eq)]
pub enum Dialog {
    Deny {
        id: String,
        reason: String,
    },
    Grant {
        id: String,
        always: Always,
    },
    Kill {
        id: String,
        command: String,
    },
    /// Of the changes on screen.
    Settle(Settlement),
    /// Stands in for a dialog whose request has left, so that the rest of the typing reaches no other card.
    Gone {
        id: String,
    },
    Help,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Done,
    Warning,
    Error,
}

/// What a drawing put on screen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    /// A card, or a diff.
    pub card: bool,
    pub end_of_card: bool,
    pub whole_dialog: bool,
}

#[derive(Default)]
pub struct App {
    pub board: Board,
    /// Why there is no supervisor to watch.
    pub lost: Option<String>,
    pub pane: Pane,
    pub dialog: Option<Dialog>,
    /// The status line, until the next key.
    pub notice: Option<(Tone, String)>,
    pub guard: Guard,
    pub ending: Option<Result<u8>>,
    /// The selected row of each pane. It moves with its id when the board changes.
    rows: [usize; 4],
    /// Always that of the selected request.
    pub sheet: Option<Box<Sheet>>,
    pub changes: Changes,
    /// The requests whose previews are running.
    pub previewing: Vec<String>,
    end_seen: Option<Instant>,
    is_dialog_whole: bool,
    is_fetching: bool,
    /// A card that could not be fetched. The next board brings another try.
    unfetchable: Option<String>,
    /// The request last answered from here. It takes no second answer, and its leaving is no news.
    answered: Option<String>,
}

impl App {
    pub fn row(&self, pane: Pane) -> usize {
        self.rows[pane as usize]
    }

    fn selected(&self) -> Option<&String> {
        self.board.waiting.get(self.row(Pane::Queue)).map(|queued| &queued.id)
    }

    pub fn visible_sheet(&self) -> Option<&Sheet> {
        self.sheet.as_deref().filter(|_| self.pane == Pane::Queue)
    }

    pub fn has_seen_end(&self) -> bool {
        self.end_seen.is_some()
    }

    /// One at a time, so that running down the queue does not fetch every card on the way.
    pub fn card_to_fetch(&mut self) -> Option<String> {
        let is_previewed = self.board.waiting.get(self.row(Pane::Queue)).is_some_and(|it| it.is_previewed);
        self.drop_sheet_if(|card| is_previewed && card.preview.is_none());
        if self.sheet.is_some() || self.is_fetching || self.selected() == self.unfetchable.as_ref() {
            return None;
        }
        let id = self.selected()?.clone();
        self.is_fetching = true;
        Some(id)
    }

    /// Records what has reached the terminal.
    pub fn drawn(&mut self, seen: Seen, now: Instant) {
        self.is_dialog_whole = seen.whole_dialog;
        match seen.card {
            true => self.guard.show(now),
            false => self.guard.hide(),
        }
        if seen.end_of_card {
            self.end_seen.get_or_insert(now);
        }
    }

    pub fn update(&mut self, input: Input) -> Option<Order> {
        match input {
            Input::Key(key, at) => return self.press(key, at),
            Input::Redraw => {}
            Input::Board(board) => {
                (self.lost, self.unfetchable) = (None, None);
                self.set_board(board);
            }
            Input::Lost(error) => {
                self.set_board(Board { recent: self.board.recent.clone(), ..Board::default() });
                (self.lost, self.notice) = (Some(error.0), None);
            }
            Input::Fetched(id, sheet) => self.take_sheet(id, sheet),
            Input::CarriedOut(order, result) => self.report(order, result),
            Input::Diffed(id, is_glance, reading) => self.take_diff(id, is_glance, reading),
            Input::Settled(settlement, result) => self.report_settled(&settlement, result),
            Input::End(ending) => self.ending = Some(ending),
        }
        None
    }

    fn say(&mut self, tone: Tone, text: impl Into<String>) {
        self.notice = Some((tone, text.into()));
    }

    fn set_board(&mut self, board: Board) {
        for (pane, row) in Pane::ALL.into_iter().zip(&mut self.rows) {
            let (old, new) = (pane.ids(&self.board), pane.ids(&board));
            let followed = new.iter().position(|id| Some(id) == old.get(*row));
            // History that nobody is reading stays at its newest line.
            let is_unread = pane == Pane::History && self.pane != pane;
            *row = if is_unread { 0 } else { followed.unwrap_or(*row).min(new.len().saturating_sub(1)) };
        }
        self.board = board;
        self.follow_review();
        self.changes.doubt();
        let Some(id) = self.drop_stale_sheet() else { return };
        if matches!(self.dialog, Some(Dialog::Deny { .. } | Dialog::Grant { .. })) {
            self.dialog = Some(Dialog::Gone { id });
        } else if self.answered.as_ref() != Some(&id) {
            self.say(
                Tone::Warning,
                format!("Request {id} was answered elsewhere, cancelled or has expired."),
            );
        }
    }

    /// Forgets a card that is no longer the selected one, and returns its id.
    fn drop_stale_sheet(&mut self) -> Option<String> {
        let selected = self.selected().cloned();
        self.drop_sheet_if(|card| Some(&card.id) != selected.as_ref())
    }

    /// The card that comes in its place must be read like any new one.
    fn drop_sheet_if(&mut self, is_outdated: impl FnOnce(&Card) -> bool) -> Option<String> {
        let sheet = self.sheet.take_if(|sheet| is_outdated(&sheet.card))?;
        self.guard.hide();
        self.end_seen = None;
        Some(sheet.card.id)
    }

    fn take_sheet(&mut self, id: String, sheet: Result<Box<Sheet>>) {
        self.is_fetching = false;
        match sheet {
            _ if self.selected() != Some(&id) => {}
            Ok(sheet) => self.sheet = Some(sheet),
            Err(error) => {
                self.unfetchable = Some(id);
                self.say(Tone::Error, error.0);
            }
        }
    }

    /// The card stays until the board drops it, which it does not if the answer fails.
    fn send(&mut self, order: Order) -> Option<Order> {
        if let Order::Approve { id, .. } | Order::Deny { id, .. } = &order {
            self.answered = Some(id.clone());
        }
        Some(order)
    }

    fn report(&mut self, order: Order, result: Result<Option<GrantInfo>>) {
        match (order, result) {
            (Order::Approve { id, .. }, Ok(Some(grant))) => {
                self.say(Tone::Done, format!("Approved {id} and saved grant {}. {}", grant.id, grant.wording))
            }
            (Order::Approve { id, .. }, Ok(None)) => self.say(Tone::Done, format!("Approved {id}.")),
            (Order::Deny { id, .. }, Ok(_)) => self.say(Tone::Done, format!("Denied {id}.")),
            (Order::Kill { id }, Ok(_)) => self.say(Tone::Done, format!("Killed job {id}.")),
            (Order::Preview { id }, result) => {
                self.previewing.retain(|other| *other != id);
                match result {
                    Ok(_) => {
                        self.drop_sheet_if(|card| card.id == id);
                        self.say(Tone::Done, format!("The card of {id} has its preview."));
                    }
                    Err(error) => self.say(Tone::Error, error.0),
                }
            }
            (Order::Settle { .. }, _) => {}
            (Order::Approve { id, .. } | Order::Deny { id, .. } | Order::Kill { id }, Err(error)) => {
                self.answered.take_if(|answered| *answered == id);
                self.say(Tone::Error, error.0);
            }
        }
    }
}
