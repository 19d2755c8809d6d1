//! The Turns tab: the latest turns in the store.

use std::mem;

use baleen_proto::snapshot::ExecutionStatus;
use baleen_proto::stored::{StoredTurn, StoredTurnOutcome};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::panel;
use super::tab_bar::{build_tab_bar, draw_empty_tab};
use crate::commands::top::state::LiveViewState;
use crate::render::format::{
    MISSING_VALUE, format_cost, format_count, format_interval, format_recent_time,
};
use crate::render::layout::build_span;
use crate::render::style::{DIM, PLAIN, StatusIndicator};
use crate::render::table::{TableColumn, TextTable};

const COLUMNS: [TableColumn; 9] = [
    TableColumn::new_text("OUTCOME", 13),
    TableColumn::new_text("CLIENT", 12),
    TableColumn::new_flexible("PROMPT", 14),
    TableColumn::new_text("ENDED", 16).with_drop_order(1),
    TableColumn::new_number("TOOK", 6),
    TableColumn::new_number("CALLS", 5).with_drop_order(3),
    TableColumn::new_number("TOKENS", 6).with_drop_order(2),
    TableColumn::new_number("COST", 7),
    TableColumn::new_text("MODEL", 14).with_drop_order(4),
];

pub fn draw_turns_tab(frame: &mut Frame, area: Rect, state: &mut LiveViewState) {
    // The cursor is moved out, because `turns` borrows all of `state`.
    let mut cursor = mem::take(&mut state.cursor);
    let turns = state.filter_past_turns();
    if turns.is_empty() {
        draw_empty_tab(frame, area, state);
    } else {
        let block = build_tab_bar(state);
        panel::draw_list(frame, area, block, &mut cursor, turns.len(), |visible_rows| {
            TextTable::new(&COLUMNS, turns[visible_rows].iter().copied().map(build_row))
        });
    }
    state.cursor = cursor;
}

/// Renders the outcome of `turn` as a symbol and a short label.
pub fn render_outcome(turn: &StoredTurn) -> Span<'static> {
    let (status, label) = match turn.outcome {
        StoredTurnOutcome::Finished => (ExecutionStatus::Ok, "finished"),
        StoredTurnOutcome::MaxTokens => (ExecutionStatus::Cancelled, "token limit"),
        StoredTurnOutcome::Refusal => (ExecutionStatus::Cancelled, "declined"),
        StoredTurnOutcome::CircuitBreaker => (ExecutionStatus::Failed, "breaker"),
        StoredTurnOutcome::IterationLimit => (ExecutionStatus::Failed, "call limit"),
        StoredTurnOutcome::Cancelled => (ExecutionStatus::Cancelled, "cancelled"),
        StoredTurnOutcome::Failed => (ExecutionStatus::Failed, "failed"),
        StoredTurnOutcome::Cut => (ExecutionStatus::Failed, "interrupted"),
    };
    let StatusIndicator { symbol, style } = StatusIndicator::from_status(status);
    build_span(format!("{symbol} {label}"), style)
}

fn build_row(turn: &StoredTurn) -> [Span<'static>; COLUMNS.len()] {
    [
        render_outcome(turn),
        build_span(&turn.label, PLAIN),
        build_span(&turn.prompt, PLAIN),
        build_span(format_recent_time(turn.ended_ms), DIM),
        build_span(format_interval(turn.started_ms, turn.ended_ms), PLAIN),
        build_span(turn.calls.to_string(), PLAIN),
        build_span(format_count(turn.usage.get_total()), PLAIN),
        build_span(format_cost(turn.cost), PLAIN),
        build_span(turn.model.as_deref().unwrap_or(MISSING_VALUE), DIM),
    ]
}
