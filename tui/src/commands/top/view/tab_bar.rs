//! The parts that all tabs share: the border with the tab titles, and the empty state.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Block;

use super::panel::{self, TITLE_STYLE};
use crate::commands::top::state::{LiveViewState, ViewTab};
use crate::render::layout::{build_span, truncate_span};
use crate::render::style::{ACCENT, PLAIN, StatusIndicator, WARNING};

/// The maximum width of the filter text in the tab bar, in cells.
const MAX_FILTER_WIDTH: usize = 18;

/// Builds a border whose top edge has the tab titles and the active filter.
pub fn build_tab_bar(state: &LiveViewState) -> Block<'static> {
    let titles = (1..).zip(ViewTab::ALL).map(|(number, tab)| render_title(state, number, tab));
    let block = panel::build_block().title(Line::from_iter(titles));
    match state.filter.trim() {
        "" => block,
        filter => {
            let filter = build_span(format!(" /{filter} "), WARNING.patch(TITLE_STYLE));
            block.title(Line::from(truncate_span(filter, MAX_FILTER_WIDTH)).right_aligned())
        }
    }
}

/// Draws the current tab with a placeholder that explains why it has no content.
pub fn draw_empty_tab(frame: &mut Frame, area: Rect, state: &LiveViewState) {
    panel::draw_placeholder(frame, area, build_tab_bar(state), get_placeholder(state));
}

/// Draws the current tab with `lines` as scrollable text, or as empty if there are none.
pub fn draw_text_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState, lines: Vec<Line>) {
    if lines.is_empty() {
        draw_empty_tab(frame, area, state);
    } else {
        panel::draw_text(frame, area, build_tab_bar(state), &mut state.scroll, lines);
    }
}

fn render_title(state: &LiveViewState, number: usize, tab: ViewTab) -> Span<'static> {
    let mut title = format!(" {number} {} ", tab.get_title());
    let mut style = PLAIN;
    // The daemon lists the most severe warning first.
    if tab == ViewTab::Warnings
        && let Some(snapshot) = &state.snapshot
        && let Some(warning) = snapshot.warnings.first()
    {
        let indicator = StatusIndicator::from_severity(warning.severity);
        title.extend([indicator.symbol, ' ']);
        style = indicator.style;
    }
    if tab == state.tab {
        style = ACCENT.bold().reversed();
    }
    build_span(title, style.patch(TITLE_STYLE))
}

fn get_placeholder(state: &LiveViewState) -> &'static [&'static str] {
    if state.snapshot.is_none() {
        return &["Waiting for the daemon"];
    }
    if !state.filter.trim().is_empty() {
        return &["Nothing matches the filter", "", "Esc clears it."];
    }
    match state.tab {
        ViewTab::Sessions => &[
            "No sessions are open",
            "",
            "Choose baleen-acp as the agent of an editor or a harness,",
            "or try this in another terminal:  baleen run \"Say hello\"",
        ],
        ViewTab::Servers => &[
            "No MCP server is in use",
            "",
            "Clients specify their own, and [mcp.NAME] in config.toml adds more.",
        ],
        ViewTab::Models => &["No model has been called yet"],
        ViewTab::Turns => &["No turn has ended yet"],
        ViewTab::Log => &["The log is empty"],
        ViewTab::Warnings => &["No warning is active"],
    }
}
