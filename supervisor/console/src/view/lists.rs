//! The queue, the running jobs and the history.

use execgate_protocol::{Job, Queued, Recent, Status, escape, format_time};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{ACCENT, BOX_WIDTH, boxed, class_colour};
use crate::app::{App, Pane};

/// A narrower list leaves out its times.
const ROOM_FOR_TIMES: u16 = 70;

pub fn draw_all(frame: &mut Frame, area: Rect, app: &App) {
    let height = |rows: usize| Length((rows.max(1) as u16 + 2).min(area.height / 3));
    let areas: [Rect; 3] =
        Layout::vertical([height(app.board.waiting.len()), height(app.board.jobs.len()), Fill(1)])
            .areas(area);
    for (pane, area) in [Pane::Queue, Pane::Jobs, Pane::History].into_iter().zip(areas) {
        draw(frame, area, app, pane);
    }
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App, pane: Pane) {
    let (board, has_times) = (&app.board, area.width >= ROOM_FOR_TIMES);
    let (title, empty, count) = match pane {
        Pane::Queue => ("Queue", "Nothing is waiting for an answer.", board.waiting.len()),
        Pane::Jobs => ("Jobs", "No job is running.", board.jobs.len()),
        Pane::History => ("History", "Nothing has ended yet.", board.recent.len()),
        Pane::Changes => return,
    };
    let (selected, height) = (app.row(pane), usize::from(area.height.saturating_sub(2)));
    let top = selected.saturating_sub(height / 2).min(count.saturating_sub(height));
    let entries: Vec<_> = (top..count.min(top + height))
        .map(|index| match pane {
            Pane::Queue => queued(&board.waiting[index]),
            Pane::Jobs => job(&board.jobs[index]),
            _ => recent(&board.recent[index]),
        })
        .collect();
    let id_width = entries.iter().map(|entry| entry.id.len()).max().unwrap_or(0);
    let state_width = entries.iter().map(|entry| entry.state.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (entry, index) in entries.into_iter().zip(top..) {
        let is_selected = pane == app.pane && index == selected;
        let mut line = Line::from(if is_selected { "▸ " } else { "  " }.fg(ACCENT));
        line.push_span(format!("{:id_width$}  ", escape::line(entry.id)));
        if let Some(time_ms) = entry.time_ms.filter(|_| has_times) {
            line.push_span(format!("{}  ", &format_time(time_ms)[11..]).dim());
        }
        line.push_span(format!("{:state_width$}  ", entry.state).fg(entry.colour));
        let room = usize::from(area.width.saturating_sub(BOX_WIDTH)).saturating_sub(line.width());
        line.push_span(shortened(entry.command, room));
        lines.push(if is_selected { line.bold() } else { line });
    }
    if count == 0 {
        lines.push(empty.dim().into());
    }
    let mut block = boxed(title, if pane == app.pane { Style::new() } else { Style::new().dim() });
    if count > height {
        block = block.title(Line::from(format!(" {} of {count} ", selected + 1)).right_aligned());
    }
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

struct Entry<'a> {
    id: &'a str,
    time_ms: Option<u64>,
    state: String,
    colour: Color,
    command: &'a str,
}

fn queued(Queued { id, class, command, .. }: &Queued) -> Entry<'_> {
    Entry { id, time_ms: None, state: class.name().into(), colour: class_colour(*class), command }
}

fn job(Job { id, command, started_ms, status, .. }: &Job) -> Entry<'_> {
    Entry { id, time_ms: Some(*started_ms), state: status.to_string(), colour: ACCENT, command }
}

fn recent(Recent { id, command, time_ms, status, exit_code }: &Recent) -> Entry<'_> {
    let (state, colour) = match (status, exit_code) {
        (Status::Exited, Some(0)) => ("exit 0".into(), Color::Green),
        (Status::Exited, Some(code)) => (format!("exit {code}"), Color::Yellow),
        (Status::Cancelled | Status::Expired, _) => (status.to_string(), Color::Reset),
        _ => (status.to_string(), Color::Red),
    };
    Entry { id, time_ms: Some(*time_ms), state, colour, command }
}

/// Escaped, with `…` for what does not fit.
pub fn shortened(text: &str, width: usize) -> Span<'static> {
    let text = escape::line(text);
    let mut length = width;
    loop {
        let span = Span::from(escape::start_of(&text, length));
        if span.width() <= width || length == 0 {
            return span;
        }
        length -= 1;
    }
}
