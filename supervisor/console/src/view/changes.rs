//! A session's held changes: the summary above, and the patch below.

use execgate_protocol::{Review, Settlement};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::lists::shortened;
use super::{ACCENT, BOX_WIDTH, boxed, card, wrapped};
use crate::app::{App, Changes, Pane, Reading, Seen};

/// A shorter screen gives its rows to the summary alone.
const ROOM_FOR_PATCH: u16 = 7;

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App) -> Seen {
    let width = area.width - BOX_WIDTH;
    let Some(Review { client, session, workspace, .. }) = app.review() else {
        let text = wrapped("No session holds changes. One in review mode would.", width, Style::new().dim());
        frame.render_widget(Paragraph::new(text).block(boxed("Changes", Style::new())), area);
        return Seen::default();
    };
    let (number, count) = (app.row(Pane::Changes) + 1, app.board.reviews.len());
    let title = format!("{number} of {count} · client {client}, session {session} · {workspace}");
    let mut block = boxed(&shortened(&title, width.into()).content, Style::new().fg(ACCENT));
    let Changes { reading, marks, is_settling, fault, .. } = &mut app.changes;
    let Some(reading) = reading.as_mut().filter(|_| !*is_settling) else {
        let text = match fault {
            Some(fault) => wrapped(&fault.replace('\n', " "), width, Style::new().red()),
            None => vec![if *is_settling { "Working…" } else { "Reading…" }.dim().into()],
        };
        frame.render_widget(Paragraph::new(text).block(block), area);
        return Seen::default();
    };

    let count = reading.summary.len();
    let most = if area.height < ROOM_FOR_PATCH { area.height.saturating_sub(2) } else { area.height / 4 };
    let height = count.max(1).min(most.into());
    let [list, patch] = Layout::vertical([Length(height as u16 + 2), Fill(1)]).areas(area);
    let top = reading.cursor.saturating_sub(height / 2).min(count.saturating_sub(height));
    let line = |index: usize| {
        let (style, text) = &reading.summary[index];
        Line::from_iter([
            if index == reading.cursor { "▸ " } else { "  " }.fg(ACCENT),
            Span::from(if reading.is_chosen(index, marks) { "[x] " } else { "[ ] " }),
            shortened(text, usize::from(width) - 6).style(card::style(*style)),
        ])
    };
    let mut lines: Vec<_> = (top..count.min(top + height)).map(line).collect();
    if reading.is_stale {
        block = block.title_bottom(" Changed since · r reads it again ".yellow().reversed().bold());
    } else if count == 0 {
        lines.push(reading.totals.clone().dim().into());
    } else {
        block = block.title_bottom(format!(" {} ", reading.totals).bold());
    }
    frame.render_widget(Paragraph::new(lines).block(block), list);

    if patch.height > 2 {
        reading.pages.fit(width.into(), usize::from(patch.height - 2));
        let block = card::with_place(boxed("Patch", Style::new().dim()), &reading.pages, "");
        let lines: Vec<_> = reading.pages.in_view().map(|row| card::line(row, 0)).collect();
        frame.render_widget(Paragraph::new(lines).block(block), patch);
    }
    Seen { card: true, ..Seen::default() }
}

/// The title and the text of the question before a settlement.
pub fn question(reading: &Reading, settlement: &Settlement, width: u16) -> (String, Vec<Line<'static>>) {
    let (verb, paths, meaning) = match settlement {
        Settlement::Apply { paths, protected: true, .. } => {
            let chosen: Vec<_> = reading.chosen(paths).filter(|index| reading.is_protected(*index)).collect();
            let warning = "Your machine runs these later, outside the jail:";
            let mut lines = wrapped(warning, width, Style::new());
            for (_, text) in chosen.iter().map(|index| &reading.summary[*index]) {
                lines.push(shortened(text, width.into()).red().bold().into());
            }
            let files = if chosen.len() == 1 { "file" } else { "files" };
            return (format!("Apply {} protected {files} too?", chosen.len()), lines);
        }
        Settlement::Apply { paths, .. } => ("Apply", paths, "This changes your real files. u reverses it."),
        Settlement::Discard { paths } => ("Discard", paths, "Nothing can bring them back."),
        Settlement::Undo => {
            let meaning = "Your files go back to how they were, and the changes are held again.";
            return ("Undo this session's last apply?".into(), wrapped(meaning, width, Style::new()));
        }
    };
    let what = match paths.is_empty() {
        true => "all that is held".into(),
        false => format!("the {} marked of {}", reading.chosen(paths).count(), reading.summary.len()),
    };
    (format!("{verb} {what}?"), wrapped(meaning, width, Style::new()))
}
