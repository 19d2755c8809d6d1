//! The Log tab: the end of the daemon's log.

use baleen_proto::snapshot::{LogLine, Severity};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::panel;
use super::tab_bar::draw_text_tab;
use crate::commands::top::state::LiveViewState;
use crate::render::format::format_time_of_day;
use crate::render::layout::{build_span, wrap_text};
use crate::render::style::{DIM, PLAIN, StatusIndicator};

pub fn draw_log_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    let width = panel::get_inner_width(area);
    let matching_lines = state.log.iter().filter(|line| state.matches_filter(&[&line.text]));
    let lines = matching_lines.flat_map(|line| render_log_line(line, width)).collect();
    draw_text_tab(frame, area, state, lines);
}

/// Renders `line` wrapped to `width` cells, with its timestamp as the local time of day.
fn render_log_line(line: &LogLine, width: usize) -> Vec<Line<'static>> {
    let style = match line.severity {
        Severity::Info => PLAIN,
        severity => StatusIndicator::from_severity(severity).style,
    };
    let (timestamp, message) = line.text.split_once(' ').unwrap_or(("", &line.text));
    let time = timestamp.parse().map_or(timestamp.into(), format_time_of_day);
    wrap_text(build_span(format!("{time} "), DIM), message, style, width)
}
