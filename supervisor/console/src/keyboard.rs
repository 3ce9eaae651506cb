//! Reads keys on a thread of their own, so that each has its true time however busy the screen is.

use std::io;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use execgate_client::cannot;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use crate::app::{Input, Key};

pub fn listen(sender: Sender<Input>) {
    std::thread::spawn(move || {
        loop {
            let (inputs, has_failed) = match read_burst() {
                Ok((events, at)) => (translate(events, at), false),
                Err(error) => (vec![Input::End(Err(cannot("read the keyboard")(error)))], true),
            };
            if inputs.into_iter().any(|input| sender.send(input).is_err()) || has_failed {
                return;
            }
        }
    });
}

/// The next event, with all that arrived together with it.
fn read_burst() -> io::Result<(Vec<Event>, Instant)> {
    let mut events = vec![event::read()?];
    let at = Instant::now();
    while event::poll(Duration::ZERO)? {
        events.push(event::read()?);
    }
    Ok((events, at))
}

/// Not every terminal marks a paste, but no finger presses a letter and another key in one instant.
fn translate(events: Vec<Event>, at: Instant) -> Vec<Input> {
    let is_burst = events.iter().filter(|event| matches!(event, Event::Key(_))).count() > 1;
    let input = |event| match event {
        Event::Paste(text) => Input::Key(Key::Paste(text), at),
        Event::Key(event) => match key(event) {
            Key::Char(c) if is_burst => Input::Key(Key::Paste(c.into()), at),
            key => Input::Key(key, at),
        },
        _ => Input::Redraw,
    };
    events.into_iter().map(input).collect()
}

fn key(KeyEvent { code, modifiers, .. }: KeyEvent) -> Key {
    match (code, modifiers - KeyModifiers::SHIFT) {
        (KeyCode::Char('c'), KeyModifiers::CONTROL) => Key::Interrupt,
        (KeyCode::Char('u'), KeyModifiers::CONTROL) => Key::EraseAll,
        (KeyCode::Char('h'), KeyModifiers::CONTROL) | (KeyCode::Backspace, _) => Key::Erase,
        (KeyCode::Char(c), KeyModifiers::NONE) => Key::Char(c),
        (KeyCode::Enter, _) => Key::Enter,
        (KeyCode::Esc, _) => Key::Escape,
        (KeyCode::Tab | KeyCode::Right, _) => Key::Next,
        (KeyCode::BackTab | KeyCode::Left, _) => Key::Previous,
        (KeyCode::Up, _) => Key::Up,
        (KeyCode::Down, _) => Key::Down,
        (KeyCode::PageUp, _) => Key::PageUp,
        (KeyCode::PageDown, _) => Key::PageDown,
        (KeyCode::Home, _) => Key::Home,
        (KeyCode::End, _) => Key::End,
        _ => Key::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(events: &[KeyEvent]) -> Vec<Key> {
        let inputs = translate(events.iter().copied().map(Event::Key).collect(), Instant::now());
        inputs
            .into_iter()
            .filter_map(|input| if let Input::Key(key, _) = input { Some(key) } else { None })
            .collect()
    }

    #[test]
    fn a_letter_is_a_key_only_alone_and_unmodified() {
        let y = KeyCode::Char('y');
        assert_eq!(keys(&[y.into()]), [Key::Char('y')]);
        assert_eq!(keys(&[y.into(), KeyCode::Enter.into()]), [Key::Paste("y".into()), Key::Enter]);
        assert_eq!(keys(&[KeyEvent::new(y, KeyModifiers::CONTROL)]), [Key::Other]);
        assert_eq!(keys(&[KeyEvent::new(y, KeyModifiers::ALT)]), [Key::Other]);
    }
}
