//! The bordered panels from which every screen is composed.

use std::ops::Range;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph};

use crate::commands::top::scroll::{ListCursor, TextScrollState};
use crate::render::format::SPARKLINE_BARS;
use crate::render::layout::{build_span, truncate_span};
use crate::render::style::{BOLD, DIM, PLAIN};
use crate::render::table::TextTable;

/// The style that stops a title from inheriting the border's dim modifier.
pub const TITLE_STYLE: Style = Style::new().not_dim();

/// The rows that a panel's top and bottom borders occupy.
const BORDER_HEIGHT: usize = 2;

pub fn build_block() -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(DIM)
        .padding(Padding::horizontal(1))
}

pub fn build_titled_block(title: &str) -> Block<'static> {
    build_block().title(build_span(format!(" {title} "), BOLD.patch(TITLE_STYLE)))
}

/// Returns the content width of a panel that fills `area`, in cells.
pub fn get_inner_width(area: Rect) -> usize {
    build_block().inner(area).width.into()
}

/// Draws `lines` in a panel in at most the top half of `area`, and returns the area below it.
pub fn draw_top_panel(frame: &mut Frame, area: Rect, title: &str, lines: Vec<Line>) -> Rect {
    let height = (lines.len() + BORDER_HEIGHT).min(usize::from(area.height / 2)) as u16;
    let [panel_area, remaining_area] =
        Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
    let title = truncate_span(build_span(title, PLAIN), get_inner_width(area)).content;
    frame.render_widget(Paragraph::new(lines).block(build_titled_block(&title)), panel_area);
    remaining_area
}

/// Draws `lines` in a panel in at most the bottom third of `area`, and returns the area above it.
///
/// If not all lines fit, the first ones are omitted. If there are none, the panel is omitted.
pub fn draw_bottom_panel(
    frame: &mut Frame,
    area: Rect,
    block: Block,
    mut lines: Vec<Line>,
) -> Rect {
    lines.drain(..lines.len().saturating_sub(get_bottom_panel_capacity(area)));
    let height = if lines.is_empty() { 0 } else { (lines.len() + BORDER_HEIGHT) as u16 };
    let [remaining_area, panel_area] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(area);
    frame.render_widget(Paragraph::new(lines).block(block), panel_area);
    remaining_area
}

/// Returns the maximum number of lines that [`draw_bottom_panel`] draws in `area`.
pub fn get_bottom_panel_capacity(area: Rect) -> usize {
    usize::from(area.height / 3).saturating_sub(BORDER_HEIGHT)
}

/// Draws a table of `row_count` rows, and highlights the row of `cursor`.
///
/// `build_table` is called with the range of visible rows, so the others are never rendered.
pub fn draw_list(
    frame: &mut Frame,
    area: Rect,
    block: Block,
    cursor: &mut ListCursor,
    row_count: usize,
    build_table: impl FnOnce(Range<usize>) -> TextTable,
) {
    let inner_area = block.inner(area);
    let visible_rows =
        cursor.update_viewport(row_count, inner_area.height.saturating_sub(1).into());
    let lines = build_table(visible_rows.clone()).render_full_width(inner_area.width.into());
    frame.render_widget(Paragraph::new(lines).block(block), area);
    if !visible_rows.is_empty() {
        let y = inner_area.y + 1 + (cursor.row.min(row_count - 1) - visible_rows.start) as u16;
        let row_area = Rect { y, height: 1, ..area.inner(Margin::new(1, 0)) };
        highlight_row(frame.buffer_mut(), row_area, inner_area.x);
    }
}

/// Draws the part of `lines` that `scroll` selects, and the number of lines below it.
pub fn draw_text(
    frame: &mut Frame,
    area: Rect,
    mut block: Block,
    scroll: &mut TextScrollState,
    mut lines: Vec<Line>,
) {
    let visible_range = scroll.update_viewport(lines.len(), block.inner(area).height.into());
    if visible_range.end < lines.len() {
        let note = format!(" ↓ {} more ", lines.len() - visible_range.end);
        block = block.title_bottom(Line::from(note).right_aligned());
    }
    let visible_lines: Vec<_> = lines.drain(visible_range).collect();
    frame.render_widget(Paragraph::new(visible_lines).block(block), area);
}

/// Draws `texts` in the centre of an empty panel: a bold heading, followed by dim hints.
pub fn draw_placeholder(frame: &mut Frame, area: Rect, block: Block, texts: &[&str]) {
    let text_area = block.inner(area).centered_vertically(Constraint::Length(texts.len() as u16));
    let mut lines = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        lines.push(Line::from(Span::styled(*text, if index == 0 { BOLD } else { DIM })));
    }
    frame.render_widget(block, area);
    frame.render_widget(Paragraph::new(lines).centered(), text_area);
}

/// Shows `row_area` in reverse video, in the colour of its cell in the column `first_column`.
///
/// That cell has the row's indicator, so a warning keeps its colour when it is selected.
fn highlight_row(buffer: &mut Buffer, row_area: Rect, first_column: u16) {
    let colour = buffer.cell((first_column, row_area.y)).map(|cell| cell.fg).unwrap_or_default();
    let style = Style::new().fg(colour).not_dim().add_modifier(Modifier::REVERSED);
    for position in row_area.intersection(buffer.area).positions() {
        // The highlight ends at a sparkline, because reverse video would invert its bars.
        if buffer[position].symbol().starts_with(SPARKLINE_BARS) {
            break;
        }
        buffer[position].set_style(style);
    }
}
