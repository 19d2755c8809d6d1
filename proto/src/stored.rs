//! Queries about stored sessions, and their responses.
//!
//! Times are milliseconds since the Unix epoch. Costs are estimates in US dollars, and `None` if no
//! model had a price. Text is already redacted, but may contain control characters.

use serde::{Deserialize, Serialize};

use crate::usage::TokenUsage;

/// The size at which the store raises the `large-store` warning.
pub const LARGE_STORE_BYTES: u64 = 1 << 30;

/// The maximum number of rows in one response, which caps every `limit`.
pub const MAX_ROWS: u32 = 1000;

/// A query or a command for the store. An `id` may be any unique prefix of a session id.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "query", rename_all = "snake_case")]
pub enum StoreQuery {
    /// Lists the top-level sessions that have received a prompt, most recently used first.
    /// Returns a [`SessionListPage`].
    List { profile: Option<String>, cwd: Option<String>, cursor: Option<String>, limit: u32 },
    /// Reads a few megabytes of a session's full transcript, starting at the zero-based message
    /// index `from`. Returns a [`SessionTranscript`].
    Show { id: String, from: u64 },
    /// Deletes a session that is not open, with its subagents and all their text.
    /// Returns [`SessionDeletionCounts`].
    Delete { id: String },
    /// Deletes every session that has been unused for `older_than_days`, or with `dry_run` only
    /// counts them. Returns [`SessionDeletionCounts`].
    Prune { older_than_days: u32, dry_run: bool },
    /// Sums the ledger over the last `days` local days (1 is today), or over all time. `zone` is the
    /// caller's `TZ` variable, which may differ from the daemon's. Returns a [`UsageReport`].
    Usage { by: Vec<UsageGroupKey>, days: Option<u32>, zone: Option<String> },
    /// Lists the most recently ended turns, newest first. Returns a list of [`StoredTurn`].
    Turns { limit: u32 },
    /// Returns a [`StoreSummary`], even if the store is unusable.
    Summary,
}

/// One page of the list of stored sessions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionListPage {
    pub sessions: Vec<StoredSessionSummary>,
    /// The `cursor` of the next page, if there is one.
    pub next: Option<String>,
}

/// The metadata and totals of a stored session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StoredSessionSummary {
    pub id: String,
    /// For a subagent, the id of the session that started it.
    pub parent: Option<String>,
    pub title: Option<String>,
    /// The label of the client that last opened the session.
    pub label: String,
    pub profile: String,
    pub cwd: String,
    pub created_ms: i64,
    pub updated_ms: i64,
    pub turns: u64,
    /// The number of messages in the transcript.
    pub messages: u64,
    /// Includes the usage of subagents.
    pub usage: TokenUsage,
    pub cost: Option<f64>,
    /// Whether a client has the session open.
    pub open: bool,
}

/// One page of a stored session's messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SessionTranscript {
    pub session: StoredSessionSummary,
    pub system_prompt: Option<String>,
    /// The session ids of the subagents.
    pub subagents: Vec<String>,
    pub messages: Vec<TranscriptMessage>,
    /// The `from` of the next page, if there is one.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TranscriptMessage {
    /// The zero-based index in the transcript.
    pub number: u64,
    /// The one-based number of the turn that the message belongs to.
    pub turn: u64,
    pub at_ms: i64,
    pub kind: TranscriptMessageKind,
    pub standing: MessageStatus,
    pub text: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<TranscriptToolCall>,
    /// For a tool result or a tool error, the id of its call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The images, as `data:` URLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum TranscriptMessageKind {
    /// A prompt or a steering message from the user or the client.
    Prompt,
    /// A message that Baleen injected for the model.
    Added,
    /// An assistant message.
    Answer,
    ToolResult,
    ToolError,
    /// The summary that replaces compacted messages.
    Summary,
}

/// Whether a message is still sent to the model and, if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum MessageStatus {
    Current,
    Compacted,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TranscriptToolCall {
    pub id: String,
    pub name: String,
    /// The arguments, as JSON text.
    pub arguments: String,
}

/// The result of deleting or pruning sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionDeletionCounts {
    /// The number of deleted sessions, not counting subagents.
    pub sessions: u64,
    /// The number of sessions that were old enough but were kept because they are open.
    pub still_open: u64,
}

/// A dimension by which the rows of a [`UsageReport`] are grouped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum UsageGroupKey {
    Day,
    Model,
    Label,
    Directory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    /// The rows, sorted by `keys`.
    pub lines: Vec<UsageReportRow>,
    pub total: UsageTotals,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReportRow {
    /// One key for each requested group, in the requested order. A day is `YYYY-MM-DD`.
    pub keys: Vec<String>,
    pub totals: UsageTotals,
}

/// Sums over model calls, including those of subagents and of cancelled or rolled-back turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageTotals {
    pub calls: u64,
    /// The calls that `cost` excludes, because the model had no price or the response had no usage.
    pub unpriced_calls: u64,
    pub usage: TokenUsage,
    pub cost: Option<f64>,
}

/// The record of a turn that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StoredTurn {
    pub session: String,
    pub title: Option<String>,
    pub label: String,
    /// The one-based number of the turn in its session.
    pub number: u64,
    /// The index of the turn's first message, for the `from` of a transcript query.
    pub first_message: u64,
    /// A prefix of the prompt.
    pub prompt: String,
    /// The last model that the turn called.
    pub model: Option<String>,
    pub started_ms: i64,
    pub ended_ms: i64,
    pub outcome: StoredTurnOutcome,
    /// The reason why the turn failed or was stopped.
    pub detail: Option<String>,
    pub rolled_back: bool,
    pub calls: u64,
    pub usage: TokenUsage,
    pub cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum StoredTurnOutcome {
    Finished,
    MaxTokens,
    Refusal,
    CircuitBreaker,
    IterationLimit,
    Cancelled,
    Failed,
    /// The daemon exited before the turn ended.
    Cut,
}

/// The size and the health of the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoreSummary {
    pub path: String,
    /// The size on disk.
    pub bytes: u64,
    /// The number of top-level sessions that have received a prompt.
    pub sessions: u64,
    /// The store's current error with a hint on how to fix it, or `None` if the store is healthy.
    pub trouble: Option<String>,
    pub today: UsageTotals,
}

impl StoreSummary {
    /// Returns the warning for the operator if the store has an error or is large.
    pub fn get_warning(&self) -> Option<String> {
        if self.trouble.is_some() {
            return self.trouble.clone();
        }
        if self.bytes < LARGE_STORE_BYTES {
            return None;
        }
        let gib = self.bytes as f64 / f64::from(1 << 30);
        Some(format!("the store has grown to {gib:.1} GiB; `baleen sessions prune` frees space"))
    }
}
