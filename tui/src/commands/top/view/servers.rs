//! The MCP tab: the MCP servers, and the stderr tail of the selected one.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::panel;
use super::tab_bar::{build_tab_bar, draw_empty_tab};
use crate::commands::top::state::LiveViewState;
use crate::render::layout::wrap_text;
use crate::render::snapshot::build_server_table;
use crate::render::style::PLAIN;

pub fn draw_servers_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    let servers = state.filter_servers();
    let Some(selected) = state.cursor.get_selected_row(&servers) else {
        return draw_empty_tab(frame, area, state);
    };
    let width = panel::get_inner_width(area);
    let stderr_lines = wrap_text(Span::default(), &selected.stderr.join("\n"), PLAIN, width);
    let stderr_block = panel::build_titled_block(&format!("stderr of {}", selected.name));
    let area = panel::draw_bottom_panel(frame, area, stderr_block, stderr_lines);

    let block = build_tab_bar(state);
    panel::draw_list(frame, area, block, &mut state.cursor, servers.len(), |visible_rows| {
        build_server_table(&servers[visible_rows])
    });
}
