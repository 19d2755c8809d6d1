//! The two lines at the top of the screen, with the daemon's state and totals.

use baleen_proto::snapshot::{DaemonSnapshot, DaemonTotals};
use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use crate::commands::top::state::LiveViewState;
use crate::render::format::{
    format_age, format_bytes, format_count, format_known_cost, format_percent, format_sparkline,
    pluralize_count,
};
use crate::render::layout::build_span;
use crate::render::style::{ACCENT, BOLD, DIM, ERROR, PLAIN, SUCCESS, WARNING};

/// The left-aligned and right-aligned parts of one line.
struct HeaderRow {
    left: Line<'static>,
    right: Line<'static>,
}

impl HeaderRow {
    fn from_left(left: impl Into<Line<'static>>) -> Self {
        Self { left: left.into(), right: Line::default() }
    }
}

pub fn draw_header(frame: &mut Frame, area: Rect, state: &LiveViewState) {
    let area = area.inner(Margin::new(1, 0));
    for (row_area, mut row) in area.rows().zip(build_rows(state, area.width.into())) {
        // Spans are removed from the start of the right part until both parts fit.
        let max_width = usize::from(row_area.width).saturating_sub(row.left.width() + 2);
        while row.right.width() > max_width {
            row.right.spans.remove(0);
        }
        frame.render_widget(row.left, row_area);
        frame.render_widget(row.right.right_aligned(), row_area);
    }
}

fn build_rows(state: &LiveViewState, width: usize) -> [HeaderRow; 2] {
    let mut title = Line::from(build_span("Baleen ", ACCENT.bold()));
    if state.is_paused {
        title.extend([build_span(" PAUSED ", WARNING.bold().reversed()), " ".into()]);
    }
    if let Some(error) = &state.connection_error {
        title.push_span(build_span(" RECONNECTING ", ERROR.bold().reversed()));
        return [HeaderRow::from_left(title), HeaderRow::from_left(build_span(error, ERROR))];
    }
    let Some(snapshot) = &state.snapshot else {
        return [HeaderRow::from_left(title), HeaderRow::from_left(build_span("connecting…", DIM))];
    };
    title.push_span(render_process(&snapshot.daemon));
    let throughput = render_throughput(&snapshot.totals, width.saturating_sub(title.width()));
    [
        HeaderRow { left: title, right: throughput },
        HeaderRow { left: render_counts(&snapshot.totals), right: render_usage(&snapshot.totals) },
    ]
}

fn render_process(daemon: &DaemonSnapshot) -> Span<'static> {
    let uptime = format_age(daemon.uptime_ms);
    let mut text = format!("{} · pid {} · up {uptime}", daemon.version, daemon.pid);
    if let Some(bytes) = daemon.memory_bytes {
        text += &format!(" · {}", format_bytes(bytes));
    }
    build_span(text, DIM)
}

fn render_throughput(totals: &DaemonTotals, max_width: usize) -> Line<'static> {
    let rate = format!(" {:>4} tok/s", format_count(totals.tokens_per_second.round() as u64));
    let sparkline = format_sparkline(&totals.throughput, max_width.saturating_sub(rate.len() + 3));
    let is_idle = totals.throughput.iter().all(|token_count| *token_count == 0);
    let sparkline_style = if is_idle { DIM } else { SUCCESS };
    Line::from_iter([build_span(sparkline, sparkline_style), build_span(rate, BOLD)])
}

fn render_counts(totals: &DaemonTotals) -> Line<'static> {
    let clients = pluralize_count(totals.connections, "client");
    let sessions = pluralize_count(totals.sessions, "session");
    let mut line = Line::from(format!("{clients} · {sessions} · {} busy", totals.busy));
    if totals.queued > 0 {
        line.extend([" · ".into(), build_span(format!("{} queued", totals.queued), WARNING)]);
    }
    if totals.need_attention > 0 {
        let verb = if totals.need_attention == 1 { "needs" } else { "need" };
        let text = format!("{} {verb} attention", totals.need_attention);
        line.extend([" · ".into(), build_span(text, WARNING.bold())]);
    }
    line
}

fn render_usage(totals: &DaemonTotals) -> Line<'static> {
    let mut line = Line::default();
    if let Some(hit_rate) = totals.usage.get_cache_hit_rate() {
        let separator = if totals.cost_today.is_some() { " · " } else { "" };
        line.extend([
            build_span(format!("{} · ", pluralize_count(totals.turns, "turn")), PLAIN),
            build_span(format!("{} tokens · ", format_count(totals.usage.get_total())), PLAIN),
            build_span(format!("cache {}{separator}", format_percent(Some(hit_rate))), PLAIN),
        ]);
    }
    if let Some(cost) = format_known_cost(totals.cost_today) {
        line.push_span(build_span(format!("today {cost}"), BOLD));
    }
    line
}
