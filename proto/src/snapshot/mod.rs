//! The daemon's live state at one instant, which every view renders.
//!
//! The daemon orders the rows and formats the messages, so that all views agree. Text is already
//! redacted but may contain any character, so a view must not interpret it as markup or as an escape
//! sequence. A field that ends in `_ms` is a duration, and one that ends in `_at` is Unix time, both
//! in milliseconds. Costs are estimates in US dollars, and `None` if no price is known.

mod detail;
mod query;
mod status;
#[cfg(test)]
mod typescript;
mod warning;

pub use self::detail::{
    ConversationEntry, ExecutionStatus, SessionDetail, TimelineSpan, TurnSnapshot,
};
pub use self::query::{LiveQuery, SnapshotSelection, SortOrder};
pub use self::status::{
    AccountSnapshot, ActivityState, ConnectionSnapshot, DaemonSnapshot, DaemonTotals,
    McpServerSnapshot, ModelSnapshot, SessionSnapshot, StatusSnapshot,
};
pub use self::warning::{LogLine, Severity, StatusWarning, WarningName};
