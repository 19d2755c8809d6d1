//! Renders the spans of a turn as bars on a shared time axis.

use baleen_proto::snapshot::{ActivityState, ExecutionStatus, TimelineSpan, TurnSnapshot};
use ratatui::text::Line;

use crate::render::format::format_duration;
use crate::render::layout::{build_span, truncate_span};
use crate::render::style::{ERROR, PLAIN, StatusIndicator};

/// The cells that a line needs besides its name and its bar: the symbol, spaces and the duration.
const FIXED_WIDTH: usize = 11;
const MAX_NAME_WIDTH: usize = 32;

/// The column widths and the time scale that all lines of a waterfall share.
struct WaterfallLayout {
    name_width: usize,
    axis_width: usize,
    turn_duration_ms: u64,
}

/// Renders one line for each span of `turn`. A model's time to first token is drawn as a thin bar.
pub fn render_waterfall(turn: &TurnSnapshot, width: usize) -> Vec<Line<'static>> {
    let name_width = (width / 4).min(MAX_NAME_WIDTH);
    let axis_width = width.saturating_sub(name_width + FIXED_WIDTH).max(1);
    let layout = WaterfallLayout { name_width, axis_width, turn_duration_ms: turn.duration_ms };
    turn.spans.iter().map(|span| layout.render_span(span)).collect()
}

impl WaterfallLayout {
    /// Converts a time since the start of the turn to a column of the axis.
    fn to_column(&self, offset_ms: u64) -> usize {
        let offset_ms = offset_ms.min(self.turn_duration_ms);
        (offset_ms * self.axis_width as u64 / self.turn_duration_ms.max(1)) as usize
    }

    fn render_span(&self, span: &TimelineSpan) -> Line<'static> {
        let start = self.to_column(span.start_ms).min(self.axis_width - 1);
        let end = self.to_column(span.start_ms + span.duration_ms).max(start + 1);
        let thick_start = match (span.kind, span.first_token_ms) {
            (ActivityState::Model, Some(first_token_ms)) => {
                self.to_column(span.start_ms + first_token_ms).clamp(start, end - 1)
            }
            (ActivityState::Model, None) => end,
            _ => start,
        };
        let bar = "─".repeat(thick_start - start) + &"■".repeat(end - thick_start);
        let bar_style = match span.status {
            ExecutionStatus::Failed => ERROR,
            _ => StatusIndicator::from_activity(span.kind).style,
        };
        let indicator = match span.kind {
            ActivityState::Model | ActivityState::Tool => StatusIndicator::from_status(span.status),
            // The other spans are waits, for which a success symbol would be misleading.
            kind => StatusIndicator::from_activity(kind),
        };
        let name = truncate_span(build_span(&span.name, PLAIN), self.name_width);
        let left_padding = " ".repeat(self.name_width - name.width() + 1 + start);
        let right_padding = " ".repeat(self.axis_width - end);
        Line::from_iter([
            build_span(format!("{} ", indicator.symbol), indicator.style),
            name,
            left_padding.into(),
            build_span(bar, bar_style),
            format!("{right_padding}{:>8}", format_duration(span.duration_ms)).into(),
        ])
    }
}
