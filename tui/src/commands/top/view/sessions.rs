//! The Sessions tab: the live sessions, and a summary of the warnings.

use baleen_proto::snapshot::StatusWarning;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::panel;
use super::tab_bar::{build_tab_bar, draw_empty_tab};
use crate::commands::top::state::LiveViewState;
use crate::render::format::{abbreviate_home, join_fields};
use crate::render::layout::{build_span, truncate_span};
use crate::render::snapshot::{build_session_table, render_warning_name, render_warning_text};
use crate::render::style::PLAIN;

/// The maximum number of warnings below the session list.
const MAX_SUMMARY_WARNINGS: usize = 5;

pub fn draw_sessions_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    let Some(snapshot) = &state.snapshot else { return draw_empty_tab(frame, area, state) };
    let sessions = &snapshot.sessions;
    let Some(selected) = state.cursor.get_selected_row(sessions) else {
        return draw_empty_tab(frame, area, state);
    };
    let area = draw_warning_summary(frame, area, &snapshot.warnings);

    let position = join_fields([
        (snapshot.folded > 0).then(|| format!("{} folded", snapshot.folded)),
        Some(format!("by {}", state.sort.as_str())),
        Some(format!("{}/{}", state.cursor.row + 1, snapshot.matched)),
    ]);
    let position = format!(" {position} ");
    let directory = abbreviate_home(&selected.cwd);
    let summary = format!(" {} · {} · {directory} ", selected.model, selected.profile);
    let summary_width = panel::get_inner_width(area).saturating_sub(position.len());
    let block = build_tab_bar(state)
        .title_bottom(truncate_span(build_span(summary, PLAIN), summary_width))
        .title_bottom(Line::from(position).right_aligned());
    panel::draw_list(frame, area, block, &mut state.cursor, sessions.len(), |visible_rows| {
        build_session_table(sessions, visible_rows)
    });
}

/// Draws the first `warnings`, one per line, at the bottom of `area`. Returns the area above them.
fn draw_warning_summary(frame: &mut Frame, area: Rect, warnings: &[StatusWarning]) -> Rect {
    let width = panel::get_inner_width(area);
    let max_count = panel::get_bottom_panel_capacity(area).min(MAX_SUMMARY_WARNINGS);
    let mut lines = Vec::new();
    for warning in warnings.iter().take(max_count) {
        let name = render_warning_name(warning);
        let text = truncate_span(render_warning_text(warning), width.saturating_sub(name.width()));
        lines.push(Line::from_iter([name, text]));
    }
    let mut block = panel::build_titled_block("Warnings");
    if warnings.len() > max_count {
        let note = format!(" {} more on tab 6 ", warnings.len() - max_count);
        block = block.title_bottom(Line::from(note).right_aligned());
    }
    panel::draw_bottom_panel(frame, area, block, lines)
}
