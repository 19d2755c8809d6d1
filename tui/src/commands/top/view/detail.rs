//! The detail view of one live session or one past turn.

use baleen_proto::snapshot::{SessionDetail, SessionSnapshot, TurnSnapshot};
use baleen_proto::stored::StoredTurn;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::panel;
use super::turns::render_outcome;
use super::waterfall::render_waterfall;
use crate::commands::top::state::{DetailView, LiveViewState};
use crate::render::format::{
    abbreviate_home, format_age, format_count, format_duration, format_interval, format_known_cost,
    format_percent, join_fields, pluralize_count, shorten_id,
};
use crate::render::layout::{build_span, truncate_span, wrap_text};
use crate::render::snapshot::render_warning;
use crate::render::style::{DIM, PLAIN, StatusIndicator, WARNING};
use crate::render::transcript::{render_entry, render_messages, render_rule};

pub fn draw_detail_view(frame: &mut Frame, mut area: Rect, state: &mut LiveViewState) {
    let Some(detail_view) = &state.detail_view else { return };
    let width = panel::get_inner_width(area);
    let (title, lines) = match detail_view {
        DetailView::Session { detail, has_ended, shows_waterfalls } => {
            let session = &detail.session;
            let title = format_title(&session.label, session.title.as_deref());
            let activity = if *has_ended {
                build_span("This session has ended", WARNING.bold())
            } else {
                render_activity(session)
            };
            let summary = render_session_summary(session, activity, width);
            area = panel::draw_top_panel(frame, area, &title, summary);
            if *shows_waterfalls {
                ("Waterfalls", render_turns(detail, width, |turn| render_waterfall(turn, width)))
            } else {
                area = draw_last_waterfall(frame, area, detail);
                let render_entries = |turn: &TurnSnapshot| {
                    let entries = turn.entries.iter();
                    entries
                        .flat_map(|entry| render_entry(entry, width, state.tool_detail))
                        .collect()
                };
                ("Conversation", render_turns(detail, width, render_entries))
            }
        }
        DetailView::PastTurn { turn, messages } => {
            let title = format_title(&turn.label, turn.title.as_deref());
            area = panel::draw_top_panel(frame, area, &title, render_turn_summary(turn, width));
            ("Conversation", render_messages(messages, width, state.tool_detail))
        }
    };
    panel::draw_text(frame, area, panel::build_titled_block(title), &mut state.scroll, lines);
}

fn format_title(label: &str, session_title: Option<&str>) -> String {
    format!("{label} · {}", session_title.unwrap_or("untitled"))
}

fn render_activity(session: &SessionSnapshot) -> Span<'static> {
    let StatusIndicator { symbol, style } = StatusIndicator::from_activity(session.state);
    build_span(format!("{symbol} {} · {}", format_age(session.state_ms), session.activity), style)
}

/// Renders `activity` and the usage of `session` on one line, then its settings and warnings.
fn render_session_summary(
    session: &SessionSnapshot,
    activity: Span<'static>,
    width: usize,
) -> Vec<Line<'static>> {
    let mut context = format!("context {}", format_count(session.context_used));
    if let Some(size) = session.context_size {
        context += &format!("/{}", format_count(size));
    }
    let hit_rate = session.usage.get_cache_hit_rate();
    let usage = join_fields([
        (session.context_used > 0).then_some(context),
        hit_rate.map(|rate| format!("cache {}", format_percent(Some(rate)))),
        format_known_cost(session.cost),
    ]);
    let activity = truncate_span(activity, width.saturating_sub(usage.len()));
    let usage_width = width.saturating_sub(activity.width());
    let usage = build_span(format!("{usage:>usage_width$}"), PLAIN);

    let SessionSnapshot { id, model, profile, cwd, .. } = session;
    let settings = format!("{} · {model} · {profile} · {}", shorten_id(id), abbreviate_home(cwd));
    let settings = truncate_span(build_span(settings, DIM), width);
    let mut lines = vec![Line::from_iter([activity, usage]), settings.into()];
    lines.extend(session.warnings.iter().flat_map(|warning| render_warning(warning, width)));
    lines
}

fn render_turn_summary(turn: &StoredTurn, width: usize) -> Vec<Line<'static>> {
    let summary = join_fields([
        Some(format_interval(turn.started_ms, turn.ended_ms)),
        Some(pluralize_count(turn.calls, "model call")),
        Some(format!("{} tokens", format_count(turn.usage.get_total()))),
        format_known_cost(turn.cost),
        Some(shorten_id(&turn.session)),
    ]);
    let summary = build_span(format!(" · {summary}"), PLAIN);
    let mut lines = vec![Line::from_iter([render_outcome(turn), summary])];
    if let Some(detail) = &turn.detail {
        lines.extend(wrap_text(Span::default(), detail, WARNING, width));
    }
    lines
}

/// Renders each turn of `detail` as a rule followed by the result of `render_body`.
fn render_turns(
    detail: &SessionDetail,
    width: usize,
    render_body: impl Fn(&TurnSnapshot) -> Vec<Line<'static>>,
) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if detail.trimmed {
        let id = shorten_id(&detail.session.id);
        let note = format!("… `baleen sessions show {id}` prints the earlier messages");
        lines.push(build_span(note, DIM).into());
    } else if detail.turns.is_empty() {
        lines.push(build_span("No turn to show yet.", DIM).into());
    }
    for turn in &detail.turns {
        let title = join_fields([
            Some(format!("Turn {}", turn.number)),
            Some(format_duration(turn.duration_ms)),
            format_known_cost(turn.cost),
            Some(turn.outcome.clone()),
        ]);
        lines.push(render_rule(&title, width));
        lines.extend(render_body(turn));
    }
    lines.pop_if(|last_line| last_line.width() == 0);
    lines
}

/// Draws the waterfall of the last turn at the bottom of `area`, and returns the area above it.
fn draw_last_waterfall(frame: &mut Frame, area: Rect, detail: &SessionDetail) -> Rect {
    let Some(turn) = detail.turns.last() else { return area };
    let title = format!("Turn {} · {}", turn.number, format_duration(turn.duration_ms));
    let lines = render_waterfall(turn, panel::get_inner_width(area));
    panel::draw_bottom_panel(frame, area, panel::build_titled_block(&title), lines)
}
