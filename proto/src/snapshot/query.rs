//! Queries about the daemon's live state.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// A query about the daemon's live state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "view", rename_all = "snake_case")]
pub enum LiveQuery {
    /// Returns a `StatusSnapshot`.
    Status(SnapshotSelection),
    /// Returns a `SessionDetail`, or `None` if no live session has `id`.
    Session { id: String },
    /// Returns the last `lines` lines of the log, oldest first, as a `Vec<LogLine>`.
    Log { lines: usize },
    /// Returns the status page's URL with its token, as a `String`.
    Page,
    /// Returns a single-use URL that redirects to the status page, as a `String`. It is meant for a
    /// browser's command line, which other users can read.
    PageOnce,
}

/// The filter, order and limit of a snapshot's rows. The default selects all rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotSelection {
    /// Words that must all occur, in any letter case, in a session's id, label, title, profile,
    /// directory, model, state or warning names. A match selects its whole session tree.
    pub filter: String,
    pub sort: SortOrder,
    /// The maximum number of entries in each list.
    pub limit: Option<usize>,
    /// Whether to omit subagents that finished over 10 seconds ago. A `filter` overrides it.
    pub fold: bool,
}

/// The order of top-level sessions. Numeric orders are descending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SortOrder {
    /// Sessions with warnings, then those that wait for permission, then busy ones, then idle ones.
    #[default]
    Attention,
    Label,
    Wait,
    Speed,
    Context,
    Cost,
}

impl SortOrder {
    /// Every order, in the sequence in which a view cycles through them.
    pub const ALL: [Self; 6] =
        [Self::Attention, Self::Label, Self::Wait, Self::Speed, Self::Context, Self::Cost];

    /// Returns the serialised name.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
