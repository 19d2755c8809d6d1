//! The Warnings tab: the complete text of each active warning.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::panel;
use super::tab_bar::draw_text_tab;
use crate::commands::top::state::LiveViewState;
use crate::render::snapshot::render_warning;

pub fn draw_warnings_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    let width = panel::get_inner_width(area);
    let mut lines = Vec::new();
    for warning in state.snapshot.iter().flat_map(|snapshot| &snapshot.warnings) {
        if state.matches_filter(&[warning.name.as_str(), &warning.subject, &warning.message]) {
            lines.extend(render_warning(warning, width));
        }
    }
    draw_text_tab(frame, area, state, lines);
}
