//! Takes the terminal over, and gives it back however the console ends.

use std::io::{self, BufWriter, Stdout};
use std::time::Instant;

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::style::Color;

use crate::app::{App, Seen};
use crate::view;

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    has_colour: bool,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        // A release build aborts without running destructors, but it runs the hook first.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
            std::process::exit(crate::FAILED.into());
        }));
        let screen = Self {
            terminal: Terminal::new(CrosstermBackend::new(BufWriter::new(io::stdout())))?,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        terminal::enable_raw_mode()?;
        // With wrapping off, text that the terminal finds wider than we do cannot spill onto another row.
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            Clear(ClearType::All),
            DisableLineWrap,
            EnableBracketedPaste
        )?;
        Ok(screen)
    }

    pub fn draw(&mut self, app: &mut App, now: Instant) -> io::Result<Seen> {
        let mut seen = Seen::default();
        self.terminal.draw(|frame| {
            seen = view::draw(frame, app, now);
            if !self.has_colour {
                for cell in &mut frame.buffer_mut().content {
                    cell.set_fg(Color::Reset).set_bg(Color::Reset);
                }
            }
        })?;
        Ok(seen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// The terminal may be gone, and then there is nobody to tell.
fn restore() {
    let _ = execute!(io::stdout(), DisableBracketedPaste, EnableLineWrap, LeaveAlternateScreen, Show);
    let _ = terminal::disable_raw_mode();
}
