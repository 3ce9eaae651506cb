//! Draws the state, and reports what the operator could see of it.

mod card;
mod changes;
mod dialog;
mod lists;

use std::time::Instant;

use execgate_protocol::{Class, escape};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Wrap};

use crate::app::{App, Dialog, Pane, Seen, Tone};
use crate::sheet::{self, CONTINUATION};

const SMALLEST: (u16, u16) = (40, 12);
/// From this width the lists stand beside the card.
const WIDE: u16 = 120;
/// The columns that a box's borders and padding take.
const BOX_WIDTH: u16 = 4;
/// A narrower screen has room for the tabs alone.
const ROOM_FOR_NAME: u16 = 56;
const ACCENT: Color = Color::Cyan;

pub fn draw(frame: &mut Frame, app: &mut App, now: Instant) -> Seen {
    let area = frame.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let plea = format!("execgate needs {}×{} or more. q quits.", SMALLEST.0, SMALLEST.1);
        frame.render_widget(Paragraph::new(plea).wrap(Wrap { trim: true }), area);
        return Seen::default();
    }
    let is_ready = app.guard.admits(now);
    let status = status(app, area.width);
    let [top, body, status_row, key_row] =
        Layout::vertical([Length(1), Fill(1), Length(status.len().clamp(1, 3) as u16), Length(1)])
            .areas(area);
    frame.render_widget(tabs(app, area.width), top);
    frame.render_widget(Text::from(status), status_row);
    frame.render_widget(keys(app, area.width), key_row);

    let (body, whole_dialog) = dialog::draw(frame, body, app, is_ready);
    let seen = match app.pane {
        _ if app.dialog == Some(Dialog::Help) => Seen::default(),
        Pane::Changes => changes::draw(frame, body, app),
        _ => draw_lists(frame, body, app)
            .map(|area| card::draw(frame, area, app, is_ready))
            .unwrap_or_default(),
    };
    Seen { whole_dialog, ..seen }
}

/// Returns the room that is left for the card, if one is to be shown.
fn draw_lists(frame: &mut Frame, area: Rect, app: &App) -> Option<Rect> {
    if app.pane != Pane::Queue || app.board.waiting.is_empty() {
        lists::draw_all(frame, area, app);
        return None;
    }
    if area.width >= WIDE {
        let [side, card] = Layout::horizontal([Length(area.width / 3), Fill(1)]).areas(area);
        lists::draw_all(frame, side, app);
        return Some(card);
    }
    // The card comes first: a short screen does without the queue.
    let rows = (app.board.waiting.len() as u16).min(area.height.saturating_sub(9) / 3);
    let [queue, card] = Layout::vertical([Length(if rows == 0 { 0 } else { rows + 2 }), Fill(1)]).areas(area);
    lists::draw(frame, queue, app, Pane::Queue);
    Some(card)
}

fn tabs(app: &App, width: u16) -> Line<'static> {
    let mut line = Line::from(if width < ROOM_FOR_NAME { "" } else { " execgate  " }.bold());
    for pane in Pane::ALL {
        let tab = Span::from(match pane {
            Pane::Queue => format!(" Queue {} ", app.board.waiting.len()),
            Pane::Jobs => format!(" Jobs {} ", app.board.jobs.len()),
            Pane::History => " History ".into(),
            Pane::Changes => " Changes ".into(),
        });
        line.push_span(match pane {
            _ if pane == app.pane => tab.fg(ACCENT).reversed().bold(),
            Pane::Queue if !app.board.waiting.is_empty() => tab.yellow().bold(),
            _ => tab,
        });
        line.push_span(" ");
    }
    line
}

fn status(app: &App, width: u16) -> Vec<Line<'static>> {
    let (colour, text) = match (&app.lost, &app.notice) {
        (Some(why), _) => (Color::Red, format!("Disconnected: {why}. Waiting for it to return.")),
        (None, Some((Tone::Done, text))) => (Color::Green, text.clone()),
        (None, Some((Tone::Warning, text))) => (Color::Yellow, text.clone()),
        (None, Some((Tone::Error, text))) => (Color::Red, format!("Error: {text}")),
        (None, None) => return Vec::new(),
    };
    let mut lines = wrapped(&text.replace('\n', " "), width - 1, Style::new().fg(colour));
    lines.iter_mut().for_each(|line| line.spans.insert(0, " ".into()));
    lines
}

fn keys(app: &App, width: u16) -> Line<'static> {
    let mut keys = match (&app.dialog, app.visible_sheet()) {
        (Some(dialog), _) => dialog::keys(dialog),
        (None, Some(sheet)) => {
            let mut keys = vec![("y", "approve"), ("n", "deny")];
            keys.extend(match (&sheet.card.exact, &sheet.card.family) {
                (Some(_), Some(_)) => Some(("e/f", "always")),
                (Some(_), None) => Some(("e", "always")),
                (None, Some(_)) => Some(("f", "always")),
                (None, None) => None,
            });
            keys.extend([("p", "preview"), ("↑↓", "select"), ("Tab", "next pane")]);
            keys
        }
        (None, None) if app.pane == Pane::Changes && app.review().is_some() => {
            let mut keys = vec![("a", "apply"), ("m", "mark"), ("x", "discard"), ("u", "undo")];
            keys.extend((app.board.reviews.len() > 1).then_some(("s", "session")));
            keys.extend([("↑↓", "select"), ("Tab", "next pane")]);
            keys
        }
        (None, None) if app.pane == Pane::Jobs => vec![("x", "kill"), ("↑↓", "select"), ("Tab", "next pane")],
        (None, None) => vec![("↑↓", "select"), ("Tab", "next pane")],
    };
    let last = if app.dialog.is_none() { &[("?", "help"), ("q", "quit")][..] } else { &[] };
    loop {
        let spans =
            |(key, what): &(&str, &str)| [format!(" {key} ").fg(ACCENT).bold(), format!("{what}  ").into()];
        let line = Line::from_iter(keys.iter().chain(last).flat_map(spans));
        if line.width() <= usize::from(width) + 2 || keys.pop().is_none() {
            return line;
        }
    }
}

/// Any text, escaped and cut into rows.
fn wrapped(text: &str, width: u16, style: Style) -> Vec<Line<'static>> {
    let (text, mut lines) = (escape::line(text), Vec::new());
    sheet::wrap([text.as_str()], width.into(), |bytes| {
        let mark = if bytes.start == 0 { "" } else { CONTINUATION };
        lines.push(Line::from_iter([mark.dim(), Span::styled(text[bytes].to_owned(), style)]));
    });
    lines
}

fn boxed(title: &str, border: Style) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border)
        .padding(Padding::horizontal(1))
        .title(format!(" {title} ").bold())
}

fn class_colour(class: Class) -> Color {
    match class {
        Class::Read => Color::Green,
        Class::Act => Color::Yellow,
        Class::Danger | Class::Block => Color::Red,
    }
}
