//! The selected card.

use std::iter;

use execgate_protocol::Class;
use execgate_protocol::card::{self, HEADING_WIDTH};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph};

use super::{ACCENT, BOX_WIDTH, boxed};
use crate::app::{App, Seen};
use crate::sheet::{CONTINUATION, Pages, Row};

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App, is_ready: bool) -> Seen {
    let asks = is_ready && app.dialog.is_none();
    let has_seen_end = app.has_seen_end();
    let Some(sheet) = app.sheet.as_mut().filter(|_| area.height > 2) else {
        frame.render_widget(boxed("Request", Style::new().dim()), area);
        return Seen::default();
    };
    sheet.pages.fit(usize::from(area.width - BOX_WIDTH) - HEADING_WIDTH, usize::from(area.height - 2));
    let colour = if sheet.card.class >= Class::Danger { Color::Red } else { ACCENT };
    let mut block = boxed(&sheet.card.title(), Style::new().fg(colour));
    if app.previewing.contains(&sheet.card.id) {
        block = block.title(Line::from(" Previewing… ".yellow().bold()).right_aligned());
    }
    let pages = &sheet.pages;
    block = with_place(block, pages, if has_seen_end { "" } else { "· Space, End " });
    if asks && (has_seen_end || pages.rows_below() == 0) {
        block = block.title_bottom(Line::from(" Approve? ".reversed().bold()).right_aligned());
    }
    frame.render_widget(
        Paragraph::new(pages.in_view().map(|row| line(row, HEADING_WIDTH)).collect::<Vec<_>>()).block(block),
        area,
    );
    Seen { card: true, end_of_card: pages.rows_below() == 0, whole_dialog: false }
}

/// Says on the lower edge how much is out of view.
pub fn with_place(block: Block<'static>, pages: &Pages, keys: &str) -> Block<'static> {
    match (pages.rows_above(), pages.rows_below()) {
        (0, 0) => block,
        (above, 0) => block.title_bottom(format!(" ▲ {} above ", lines(above)).yellow()),
        (_, below) => {
            block.title_bottom(format!(" ▼ {} below {keys}", lines(below)).yellow().reversed().bold())
        }
    }
}

fn lines(count: usize) -> String {
    format!("{count} more line{}", if count == 1 { "" } else { "s" })
}

pub fn line(row: Row<'_>, indent: usize) -> Line<'_> {
    let start = match row.heading {
        Some(heading) => format!("{heading:indent$}"),
        None => format!("{:indent$}{CONTINUATION}", ""),
    };
    let spans = row.spans.into_iter().map(|(kind, text)| Span::styled(text, style(kind)));
    iter::once(start.dim()).chain(spans).collect()
}

pub fn style(kind: card::Style) -> Style {
    match kind {
        card::Style::Plain => Style::new(),
        card::Style::Command => Style::new().bold(),
        // The underline marks it where there is no colour.
        card::Style::Cause => Style::new().yellow().bold().underlined(),
        card::Style::Alarm => Style::new().red().bold(),
        card::Style::Faint => Style::new().dim(),
        card::Style::Added => Style::new().green(),
        card::Style::Removed => Style::new().red(),
    }
}
