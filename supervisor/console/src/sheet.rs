//! A card or a patch laid out in rows of a given width, and the part of it that is in view.

use std::ops::Range;

use execgate_protocol::Card;
use execgate_protocol::card::{Line, Style};
use ratatui::buffer::CellWidth;
use unicode_segmentation::UnicodeSegmentation;

/// Starts each row that continues a line, so that no text of a request can pose as a line of the card.
pub const CONTINUATION: &str = "↳ ";
const CONTINUATION_WIDTH: usize = 2;

pub struct Sheet {
    pub card: Card,
    pub pages: Pages,
}

pub struct Pages {
    lines: Vec<Line>,
    /// A line's index, and a range of bytes in its spans taken together.
    rows: Vec<(usize, Range<usize>)>,
    width: usize,
    height: usize,
    top: usize,
}

pub struct Row<'a> {
    /// Absent on a row that continues a line.
    pub heading: Option<&'static str>,
    pub spans: Vec<(Style, &'a str)>,
}

impl Sheet {
    pub fn new(card: Card) -> Self {
        Self { pages: Pages::new(card.lines()), card }
    }
}

impl Pages {
    pub fn new(mut lines: Vec<Line>) -> Self {
        for (_, text) in lines.iter_mut().flat_map(|line| &mut line.spans) {
            if !text.is_ascii() {
                *text = drawable(text);
            }
        }
        Self { lines, rows: Vec::new(), width: 0, height: 0, top: 0 }
    }

    /// Lays the text out for a view of this size, and keeps the same place at the top.
    pub fn fit(&mut self, width: usize, height: usize) {
        if width != self.width {
            let place = self.rows.get(self.top).map_or((0, 0), |(line, bytes)| (*line, bytes.start));
            self.rows.clear();
            for (index, line) in self.lines.iter().enumerate() {
                let spans = line.spans.iter().map(|(_, text)| text.as_str());
                wrap(spans, width, |bytes| self.rows.push((index, bytes)));
            }
            let after = self.rows.partition_point(|(line, bytes)| (*line, bytes.start) <= place);
            self.top = after.saturating_sub(1);
        }
        (self.width, self.height) = (width, height);
        self.scroll(0);
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows).min(self.rows.len().saturating_sub(self.height));
    }

    /// Puts a line at the top, or as near it as the end allows.
    pub fn go_to(&mut self, line: usize) {
        self.top = self.rows.partition_point(|(index, _)| *index < line);
        self.scroll(0);
    }

    /// One row less than the view, to keep the reader's place.
    pub fn page(&self) -> isize {
        (self.height as isize - 1).max(1)
    }

    pub fn rows_above(&self) -> usize {
        self.top
    }

    pub fn rows_below(&self) -> usize {
        self.rows.len().saturating_sub(self.top + self.height)
    }

    pub fn in_view(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows[self.top..].iter().take(self.height).map(|(index, bytes)| {
            let (line, mut offset, mut spans) = (&self.lines[*index], 0, Vec::new());
            for (style, text) in &line.spans {
                let [start, end] =
                    [bytes.start, bytes.end].map(|at| at.saturating_sub(offset).min(text.len()));
                spans.push((*style, &text[start..end]));
                offset += text.len();
            }
            Row { heading: (bytes.start == 0).then_some(line.heading), spans }
        })
    }
}

/// Spells out what a cell cannot show: a mark with nothing to sit on, or a heap of them on one letter.
fn drawable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for cluster in text.graphemes(true) {
        if cluster.len() <= 24 && (1..=4).contains(&cluster.cell_width()) {
            shown.push_str(cluster);
        } else {
            shown.extend(cluster.escape_unicode());
        }
    }
    shown
}

/// Cuts escaped text into rows, after a space where there is one near the edge. No byte is left out, and
/// each row but the first has room for [`CONTINUATION`].
pub fn wrap<'a>(spans: impl IntoIterator<Item = &'a str>, width: usize, mut row: impl FnMut(Range<usize>)) {
    let (mut start, mut at, mut used, mut room) = (0, 0, 0, width);
    let mut after_space = None;
    let mut add = |length: usize, cells: usize, is_space: bool| {
        if used + cells > room && at > start {
            let (cut, before) = after_space.take().unwrap_or((at, used));
            row(start..cut);
            (start, used, room) = (cut, used - before, width.saturating_sub(CONTINUATION_WIDTH));
        }
        at += length;
        used += cells;
        if is_space && used * 2 > room {
            after_space = Some((at, used));
        }
    };
    for span in spans {
        if span.is_ascii() {
            span.bytes().for_each(|byte| add(1, 1, byte == b' '));
        } else {
            span.graphemes(true)
                .for_each(|cluster| add(cluster.len(), cluster.cell_width().into(), cluster == " "));
        }
    }
    row(start..at);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::tests::card;

    fn text(row: &Row) -> String {
        row.spans.iter().map(|(_, text)| *text).collect()
    }

    #[test]
    fn wrapping_loses_nothing_and_fits_every_width() {
        let line =
            "echo 日本語のテキスト e\u{301} 🙂🙂 averyveryveryverylongwordwithoutanyspace   end ".repeat(5);
        for width in 16..90 {
            let mut rows = Vec::new();
            wrap([line.as_str()], width, |bytes| rows.push(&line[bytes]));
            assert_eq!(rows.concat(), line);
            assert!(usize::from(rows[0].cell_width()) <= width);
            assert!(rows[1..].iter().all(|row| usize::from(row.cell_width()) + CONTINUATION_WIDTH <= width));
        }
    }

    #[test]
    fn padding_cannot_put_a_commands_text_on_a_line_of_the_card() {
        let mut sheet = Sheet::new(card("1", &format!("true{}folder   /safe", " ".repeat(34)))).pages;
        sheet.fit(40, 20);
        let forged = sheet.in_view().find(|row| text(row).contains("/safe")).unwrap();
        assert_eq!(forged.heading, None);
    }

    #[test]
    fn marks_that_would_draw_nothing_are_spelled_out() {
        assert_eq!(drawable("\u{301}e\u{301}"), "\\u{301}e\u{301}");
        assert!(drawable(&format!("e{}", "\u{301}".repeat(40))).is_ascii());
    }

    #[test]
    fn a_mebibyte_scrolls_to_its_end_and_keeps_its_place_on_a_resize() {
        let script: String = (0..16_384).map(|line| format!("echo {line:05} {}\n", "x".repeat(52))).collect();
        let mut sheet = Sheet::new(card("1", &script)).pages;
        sheet.fit(80, 10);
        sheet.scroll(9000);
        sheet.fit(40, 10);
        assert!(text(&sheet.in_view().next().unwrap()).starts_with("│ echo 09000"));
        sheet.scroll(isize::MAX);
        assert_eq!((sheet.rows_below(), sheet.in_view().count()), (0, 10));
    }
}
