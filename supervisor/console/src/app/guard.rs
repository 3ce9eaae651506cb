//! Decides whether a key can have been meant for the card on screen.

use std::time::{Duration, Instant};

/// A key that comes sooner after a card appears was on its way before the card could be seen.
const REACTION: Duration = Duration::from_millis(500);
/// Longer than keyboards wait before they repeat a held key, which under X11 is 660 ms.
const PAUSE: Duration = Duration::from_millis(750);

#[derive(Default)]
pub struct Guard {
    shown: Option<Instant>,
    typed: Option<Instant>,
}

impl Guard {
    pub fn hide(&mut self) {
        self.shown = None;
    }

    pub fn show(&mut self, now: Instant) {
        self.shown.get_or_insert(now);
    }

    /// Notes a key that was not for moving about. A run of them is a held key or text meant for elsewhere.
    pub fn note_typing(&mut self, at: Instant) {
        self.typed = Some(at);
    }

    /// When keys start to count, if a card is on screen.
    pub fn opens(&self) -> Option<Instant> {
        let seen = self.shown? + REACTION;
        Some(self.typed.map_or(seen, |typed| seen.max(typed + PAUSE)))
    }

    pub fn admits(&self, at: Instant) -> bool {
        self.opens().is_some_and(|opens| at >= opens)
    }
}
