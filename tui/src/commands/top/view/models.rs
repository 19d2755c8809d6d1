//! The Models tab: each model's statistics, and the selected one's throughput and accounts.

use baleen_proto::snapshot::{AccountSnapshot, ModelSnapshot};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Sparkline;

use super::panel;
use super::tab_bar::{build_tab_bar, draw_empty_tab};
use crate::commands::top::state::LiveViewState;
use crate::render::format::{
    format_cost, format_count, format_duration, format_optional_value, format_percent, format_rate,
    format_sparkline,
};
use crate::render::layout::{build_span, wrap_text};
use crate::render::style::{BOLD, DIM, ERROR, PLAIN, SUCCESS};
use crate::render::table::{TableColumn, TextTable};

const COLUMNS: [TableColumn; 11] = [
    TableColumn::new_text("MODEL", 16),
    TableColumn::new_text("PROVIDER", 10).with_drop_order(4),
    TableColumn::new_number("NOW", 3).with_drop_order(2),
    TableColumn::new_number("CALLS", 5),
    TableColumn::new_number("ERRORS", 6),
    TableColumn::new_number("1ST TOKEN", 9),
    TableColumn::new_number("P95", 5).with_drop_order(3),
    TableColumn::new_number("CACHE", 5).with_drop_order(5),
    TableColumn::new_number("COST", 7).with_drop_order(1),
    TableColumn::new_number("TOK/S", 5),
    TableColumn::new_number("THROUGHPUT", 0),
];

/// The number of cells reserved for the columns before the sparkline.
const STATISTICS_WIDTH: usize = 96;
const MIN_SPARKLINE_WIDTH: usize = 12;

/// The rows that a list needs besides its data: two borders and the header.
const LIST_OVERHEAD_HEIGHT: usize = 3;
const MIN_CHART_HEIGHT: usize = 5;

pub fn draw_models_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    let models = state.filter_models();
    let Some(selected) = state.cursor.get_selected_row(&models) else {
        return draw_empty_tab(frame, area, state);
    };
    let sparkline_width =
        panel::get_inner_width(area).saturating_sub(STATISTICS_WIDTH).max(MIN_SPARKLINE_WIDTH);
    let area = draw_provider_panel(frame, area, state, selected);
    let area = draw_throughput_chart(frame, area, models.len(), selected);
    let block = build_tab_bar(state);
    panel::draw_list(frame, area, block, &mut state.cursor, models.len(), |visible_rows| {
        let rows = models[visible_rows].iter().map(|model| build_row(model, sparkline_width));
        TextTable::new(&COLUMNS, rows)
    });
}

fn build_row(model: &ModelSnapshot, sparkline_width: usize) -> [Span<'static>; COLUMNS.len()] {
    [
        build_span(&model.name, BOLD),
        build_span(&model.provider, DIM),
        build_span(model.running.to_string(), PLAIN),
        build_span(model.calls.to_string(), PLAIN),
        build_span(model.errors.to_string(), if model.errors > 0 { ERROR } else { PLAIN }),
        build_span(format_optional_value(model.first_token_ms, format_duration), PLAIN),
        build_span(format_optional_value(model.first_token_p95_ms, format_duration), PLAIN),
        build_span(format_percent(model.usage.get_cache_hit_rate()), PLAIN),
        build_span(format_cost(model.cost), PLAIN),
        build_span(format_rate(model.tokens_per_second), PLAIN),
        build_span(format_sparkline(&model.throughput, sparkline_width), SUCCESS),
    ]
}

/// Draws the accounts and the last error of `model` at the bottom of `area`. Returns the area above.
fn draw_provider_panel(
    frame: &mut Frame,
    area: Rect,
    state: &LiveViewState,
    model: &ModelSnapshot,
) -> Rect {
    let accounts = state.snapshot.iter().flat_map(|snapshot| &snapshot.accounts);
    let accounts = accounts.filter(|account| account.provider == model.provider);
    let mut lines: Vec<_> =
        (1..).zip(accounts).map(|(number, account)| render_account(number, account)).collect();
    if let Some(error) = &model.last_error {
        let prefix = build_span("last error: ", ERROR);
        lines.extend(wrap_text(prefix, error, PLAIN, panel::get_inner_width(area)));
    }
    lines.truncate(panel::get_bottom_panel_capacity(area));
    panel::draw_bottom_panel(frame, area, panel::build_titled_block(&model.provider), lines)
}

/// Draws the last minute of `model`'s throughput in the part of `area` that a list of `row_count`
/// rows does not need. Returns the area for the list.
fn draw_throughput_chart(
    frame: &mut Frame,
    area: Rect,
    row_count: usize,
    model: &ModelSnapshot,
) -> Rect {
    let height = usize::from(area.height).saturating_sub(row_count + LIST_OVERHEAD_HEIGHT);
    if height < MIN_CHART_HEIGHT {
        return area;
    }
    let [list_area, chart_area] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(height as u16)]).areas(area);
    let width = panel::get_inner_width(area);
    let samples = &model.throughput;
    let resampled = (0..width).filter_map(|column| samples.get(column * samples.len() / width));
    let peak = format_count(samples.iter().copied().max().unwrap_or(0));
    let block = panel::build_titled_block(&format!("{} · peak {peak} tok/s", model.name))
        .title_bottom(" a minute ago ")
        .title_bottom(Line::from(" now ").right_aligned());
    let bar_area = block.inner(chart_area);
    frame.render_widget(block, chart_area);
    frame.render_widget(Sparkline::default().data(resampled).style(SUCCESS), bar_area);
    list_area
}

fn render_account(number: usize, account: &AccountSnapshot) -> Line<'static> {
    let mut summary = format!("{} running · {} queued", account.running, account.queued);
    if let Some(limit) = account.limit {
        summary += &format!(" · {limit} allowed at once");
    }
    if let Some(balance) = &account.balance {
        summary += &format!(" · balance {balance}");
    }
    Line::from_iter([build_span(format!("account {number}: "), DIM), build_span(summary, PLAIN)])
}
