//! The layout of the complete screen.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{detail, footer, header, log, models, panel, servers, sessions, turns, warnings};
use crate::commands::top::keys::KEY_HELP;
use crate::commands::top::state::{LiveViewState, ModalDialog, ViewTab};
use crate::render::style::ACCENT;

const SYMBOL_LEGEND: &str = "▲ warning   ? needs approval   ◆ blocked   ● running   ○ idle";

/// Draws `state` on `frame`, and updates its viewports to the frame's size.
pub fn draw_view(frame: &mut Frame, state: &mut LiveViewState) {
    let screen_area = frame.area();
    let [header_area, body_area, footer_area] =
        Layout::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)])
            .areas(screen_area);
    header::draw_header(frame, header_area, state);
    draw_body(frame, body_area, state);
    if state.connection_error.is_some() {
        frame.buffer_mut().set_style(body_area, Modifier::DIM);
    }
    footer::draw_footer(frame, footer_area, state);

    if state.is_colour_disabled {
        frame.buffer_mut().set_style(screen_area, (Color::Reset, Color::Reset));
    }
}

fn draw_body(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    if matches!(state.dialog, Some(ModalDialog::Help)) {
        return draw_help(frame, area);
    }
    if state.detail_view.is_some() {
        return detail::draw_detail_view(frame, area, state);
    }
    match state.tab {
        ViewTab::Sessions => sessions::draw_sessions_tab(frame, area, state),
        ViewTab::Servers => servers::draw_servers_tab(frame, area, state),
        ViewTab::Models => models::draw_models_tab(frame, area, state),
        ViewTab::Turns => turns::draw_turns_tab(frame, area, state),
        ViewTab::Log => log::draw_log_tab(frame, area, state),
        ViewTab::Warnings => warnings::draw_warnings_tab(frame, area, state),
    }
}

fn draw_help(frame: &mut Frame, area: Rect) {
    let mut lines = Vec::new();
    for (keys, description) in KEY_HELP {
        let keys = Span::styled(format!("{keys:<16}"), ACCENT);
        lines.push(Line::from_iter([keys, description.into()]));
    }
    lines.extend([Line::default(), SYMBOL_LEGEND.into()]);
    frame.render_widget(Paragraph::new(lines).block(panel::build_titled_block("Keys")), area);
}
