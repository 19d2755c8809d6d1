//! Converts time ranges to the spans of a turn's waterfall chart.

use std::time::Duration;

use baleen_proto::snapshot::{ActivityState, ExecutionStatus, TimelineSpan};

/// The end of a span, relative to its turn.
#[derive(Clone, Copy)]
pub struct TimelineSpanEnd {
    pub turn_started: Duration,
    pub now: Duration,
    pub status: ExecutionStatus,
}

impl TimelineSpanEnd {
    /// Builds the span that extends from `started` to this end.
    pub fn build_span(self, kind: ActivityState, name: String, started: Duration) -> TimelineSpan {
        TimelineSpan {
            kind,
            name,
            start_ms: to_millis(started.saturating_sub(self.turn_started)),
            duration_ms: to_millis(self.now.saturating_sub(started)),
            first_token_ms: None,
            status: self.status,
        }
    }
}

pub fn to_millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
