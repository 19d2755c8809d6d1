//! Text styles and status indicators.
//!
//! The styles use only the terminal's palette, so they suit light and dark themes. Colour is never
//! the only indication of a state.

use baleen_proto::snapshot::{ActivityState, ExecutionStatus, Severity};
use ratatui::style::Style;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dim();
pub const BOLD: Style = Style::new().bold();
pub const ACCENT: Style = Style::new().cyan();
pub const SUCCESS: Style = Style::new().green();
pub const WARNING: Style = Style::new().yellow();
pub const ERROR: Style = Style::new().red();

/// The one-cell symbol and the style that represent a state.
pub struct StatusIndicator {
    pub symbol: char,
    pub style: Style,
}

impl StatusIndicator {
    fn new(symbol: char, style: Style) -> Self {
        Self { symbol, style }
    }

    pub fn from_activity(state: ActivityState) -> Self {
        match state {
            ActivityState::Idle => Self::new('○', DIM),
            ActivityState::Model => Self::new('●', ACCENT),
            ActivityState::Streaming => Self::new('●', SUCCESS),
            ActivityState::Tool => Self::new('●', Style::new().magenta()),
            ActivityState::Queued | ActivityState::Retry | ActivityState::SlowClient => {
                Self::new('◆', WARNING)
            }
            ActivityState::Permission => Self::new('?', WARNING.bold()),
        }
    }

    pub fn from_status(status: ExecutionStatus) -> Self {
        match status {
            ExecutionStatus::Running => Self::new('●', ACCENT),
            ExecutionStatus::Ok => Self::new('✓', SUCCESS),
            ExecutionStatus::Failed => Self::new('✗', ERROR),
            ExecutionStatus::Cancelled => Self::new('○', WARNING),
        }
    }

    pub fn from_severity(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::new('i', ACCENT),
            Severity::Warning => Self::new('▲', WARNING),
            Severity::Error => Self::new('▲', ERROR),
        }
    }
}

/// Returns whether `NO_COLOR` is set and not empty, as <https://no-color.org> specifies.
pub fn is_colour_disabled() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
}
