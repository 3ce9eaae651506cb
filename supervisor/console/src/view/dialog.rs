//! The question under the card or the lists, and the help.

use execgate_protocol::{Always, Card, GrantKind, Settlement, escape};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{ACCENT, BOX_WIDTH, boxed, changes, wrapped};
use crate::app::{App, Dialog, TERMS};

const HELP: [(&str, &str); 17] = [
    ("y  a", "approve this request, once"),
    ("n  d", "deny it, with a reason if you type one"),
    ("e", "always allow exactly this command"),
    ("f", "always allow its family, such as `cargo test`"),
    ("p", "preview it on a throwaway copy"),
    ("↑ ↓  k j", "select"),
    ("Space  b", "a page down or up; also PgDn and PgUp"),
    ("J  K", "a line down or up"),
    ("End  Home", "the end or the start; also G and g"),
    ("Tab  ← →", "queue, jobs, history, changes"),
    ("x", "kill the selected job"),
    ("a  x  u", "in changes: apply, discard, undo"),
    ("m", "mark a path, to apply or discard only those"),
    ("s  r", "the next session; read its changes again"),
    ("q  Ctrl-C", "quit; requests keep waiting"),
    ("", ""),
    ("", "A key counts once the card shows “Approve?”."),
];
/// What a dialog leaves of the card: its borders and one row.
const LEAST_CARD: u16 = 3;

pub fn keys(dialog: &Dialog) -> Vec<(&'static str, &'static str)> {
    match dialog {
        Dialog::Deny { .. } => vec![("Enter", "deny"), ("Esc", "back")],
        Dialog::Grant { .. } => vec![("Enter", "save and approve"), ("Esc", "back"), ("←→", "how long")],
        Dialog::Kill { .. } => vec![("y", "kill"), ("n", "keep it running")],
        Dialog::Settle(Settlement::Apply { protected: true, .. }) => {
            vec![("P", "apply with them"), ("n", "apply nothing")]
        }
        Dialog::Settle(_) => vec![("y", "yes"), ("n", "no")],
        Dialog::Gone { .. } => vec![("Enter", "go on")],
        Dialog::Help => vec![("Esc", "back")],
    }
}

/// Draws the open dialog at the foot of `area`. Returns the room that is left, and whether all of it fits.
pub fn draw(frame: &mut Frame, area: Rect, app: &App, is_ready: bool) -> (Rect, bool) {
    let Some(dialog) = &app.dialog else { return (area, false) };
    let width = area.width - BOX_WIDTH;
    let (title, mut lines) = match dialog {
        Dialog::Deny { id, reason } => {
            (format!("Deny {id}: the reason, if any"), wrapped(reason, width - 1, Style::new()))
        }
        Dialog::Grant { id, always } => {
            let lines = app.visible_sheet().map(|sheet| grant(&sheet.card, *always, width));
            (format!("Approve {id}, and always"), lines.unwrap_or_default())
        }
        Dialog::Kill { id, command } => {
            (format!("Kill job {id}?"), wrapped(&escape::start_of(command, 200), width, Style::new().bold()))
        }
        Dialog::Settle(settlement) => {
            let reading = app.changes.reading.as_ref();
            reading.map(|reading| changes::question(reading, settlement, width)).unwrap_or_default()
        }
        Dialog::Gone { id } => {
            let text = "It was answered elsewhere, cancelled or has expired. Nothing was sent.";
            (format!("Request {id} is no longer waiting"), wrapped(text, width, Style::new()))
        }
        Dialog::Help => {
            let line = |(keys, what): (&str, &'static str)| {
                Line::from_iter([format!("{keys:12}").fg(ACCENT).bold(), what.into()])
            };
            frame.render_widget(
                Paragraph::new(HELP.map(line).to_vec()).block(boxed("Keys", Style::new())),
                area,
            );
            return (Rect::default(), true);
        }
    };
    let surplus = lines.len().saturating_sub(area.height.saturating_sub(LEAST_CARD + 2).max(1).into());
    let mut block = boxed(&escape::line(&title), Style::new().yellow());
    match dialog {
        Dialog::Grant { .. } if surplus > 0 => {
            block = block.title_bottom(" ▼ Enlarge the terminal to save ".reversed())
        }
        Dialog::Grant { .. } if is_ready => {
            block = block.title_bottom(Line::from(" Save? ".reversed().bold()).right_aligned())
        }
        Dialog::Settle(_) => {
            if surplus > 0 {
                block = block.title_bottom(format!(" ▼ and {surplus} more ").reversed());
            }
            if is_ready {
                block = block.title_bottom(Line::from(" Sure? ".reversed().bold()).right_aligned());
            }
        }
        Dialog::Deny { .. } => _ = lines.drain(..surplus),
        _ => {}
    }
    if !matches!(dialog, Dialog::Deny { .. }) {
        lines.truncate(lines.len() - surplus);
    }
    let [rest, own] = Layout::vertical([Fill(1), Length(lines.len() as u16 + 2)]).areas(area);
    if let (Dialog::Deny { .. }, Some(last)) = (dialog, lines.last()) {
        let inner = block.inner(own);
        frame.set_cursor_position((inner.x + last.width() as u16, inner.bottom() - 1));
    }
    frame.render_widget(Paragraph::new(lines).block(block), own);
    (rest, surplus == 0)
}

fn grant(card: &Card, always: Always, width: u16) -> Vec<Line<'static>> {
    let offer = match always.kind {
        GrantKind::Exact | GrantKind::Host => &card.exact,
        GrantKind::Family => &card.family,
    };
    let wording = format!("Allow {}, {}.", offer.as_deref().unwrap_or_default(), always.lasts);
    let choice = |(lasts, name)| match lasts == always.lasts {
        true => format!("[{name}] ").fg(ACCENT).bold(),
        false => Span::from(format!(" {name}  ")).dim(),
    };
    let mut lines = wrapped(&wording, width, Style::new().bold());
    let all: Line = TERMS.into_iter().map(choice).collect();
    let chosen = TERMS.into_iter().filter(|(lasts, _)| *lasts == always.lasts).map(choice);
    lines.push(if all.width() <= width.into() { all } else { chosen.chain(["←→".dim()]).collect() });
    lines
}
