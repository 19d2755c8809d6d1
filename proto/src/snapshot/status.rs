//! The status snapshot: the daemon's totals, and one row for each thing that it runs.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::warning::StatusWarning;
use crate::stored::StoredTurn;
use crate::usage::TokenUsage;

/// The state of the whole daemon, limited to a selection of rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StatusSnapshot {
    pub daemon: DaemonSnapshot,
    pub totals: DaemonTotals,
    /// The active warnings, most severe first, up to the row limit.
    pub warnings: Vec<StatusWarning>,
    /// The ACP connections, oldest first.
    pub connections: Vec<ConnectionSnapshot>,
    /// The live sessions in the selected order, each followed by its subagents.
    pub sessions: Vec<SessionSnapshot>,
    /// The number of sessions that match the filter, before the row limit is applied.
    pub matched: usize,
    /// The number of finished subagents that were omitted.
    pub folded: usize,
    pub mcp_servers: Vec<McpServerSnapshot>,
    pub models: Vec<ModelSnapshot>,
    pub accounts: Vec<AccountSnapshot>,
    /// The most recently ended turns of any daemon that uses the store, newest first.
    pub recent_turns: Vec<StoredTurn>,
}

/// The daemon process and its resource usage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct DaemonSnapshot {
    pub pid: u32,
    pub version: String,
    pub uptime_ms: u64,
    /// Resident memory, if the platform reports it.
    pub memory_bytes: Option<u64>,
    pub open_descriptors: Option<usize>,
    pub live_tasks: usize,
    pub store_bytes: u64,
}

/// Sums over the whole daemon, regardless of the selection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct DaemonTotals {
    pub connections: usize,
    pub sessions: usize,
    /// The number of sessions with a running turn.
    pub busy: usize,
    /// The number of busy sessions whose model request is queued.
    pub queued: usize,
    /// The number of sessions that have a warning or wait for permission.
    pub need_attention: usize,
    pub tokens_per_second: f64,
    /// Output tokens in each of the last 60 seconds, oldest first.
    pub throughput: Vec<u64>,
    /// The number of turns that have ended since the daemon started.
    pub turns: u64,
    /// The usage since the daemon started.
    pub usage: TokenUsage,
    /// The cost since the daemon started.
    pub cost: Option<f64>,
    /// The cost since local midnight, of any daemon that uses the store.
    pub cost_today: Option<f64>,
}

/// One ACP connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ConnectionSnapshot {
    pub id: u64,
    pub label: String,
    pub profile: String,
    /// The process id of the connection's shim.
    pub pid: u32,
    pub connected_ms: u64,
    pub sessions: usize,
}

/// One live session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SessionSnapshot {
    pub id: String,
    /// For a subagent, the id of the session that started it.
    pub parent: Option<String>,
    /// The number of ancestor sessions.
    pub depth: usize,
    pub connection: u64,
    pub label: String,
    pub profile: String,
    pub title: Option<String>,
    pub cwd: String,
    pub model: String,
    pub state: ActivityState,
    /// A short description of `state`, such as `tool: cargo test`.
    pub activity: String,
    /// The time spent in `state` so far.
    pub state_ms: u64,
    /// The duration of the running turn so far, if there is one.
    pub turn_ms: Option<u64>,
    /// The number of turns that have ended since this daemon opened the session.
    pub turns: u64,
    /// The output rate over the last few seconds, estimated from the streamed text.
    pub tokens_per_second: f64,
    pub context_used: u64,
    pub context_size: Option<u64>,
    pub usage: TokenUsage,
    pub cost: Option<f64>,
    /// The active warnings, most severe first.
    pub warnings: Vec<StatusWarning>,
}

/// What a session is doing or waiting for.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActivityState {
    #[default]
    Idle,
    /// Waiting for the model's first token.
    Model,
    Streaming,
    /// Waiting for a request permit of the provider's account.
    Queued,
    Retry,
    /// Running a tool call, or waiting for an MCP server's tool list.
    Tool,
    Permission,
    SlowClient,
}

/// One MCP server instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct McpServerSnapshot {
    pub name: String,
    /// The program or the URL, without arguments, which may contain secrets.
    pub command: String,
    /// `session`, `connection` or `daemon`.
    pub scope: String,
    /// A keyword such as `idle`, `starting`, `running` or `failed`.
    pub state: String,
    pub pid: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The number of sessions that use the server.
    pub users: usize,
    pub restarts: u32,
    /// The last lines of the server's stderr, oldest first.
    pub stderr: Vec<String>,
}

/// The statistics of one model's calls since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ModelSnapshot {
    pub provider: String,
    pub name: String,
    pub running: u64,
    pub calls: u64,
    pub errors: u64,
    pub last_error: Option<String>,
    /// The median time to first token over recent calls.
    pub first_token_ms: Option<u64>,
    /// The 95th percentile of the time to first token over recent calls.
    pub first_token_p95_ms: Option<u64>,
    pub tokens_per_second: f64,
    /// Output tokens in each of the last 60 seconds, oldest first.
    pub throughput: Vec<u64>,
    pub usage: TokenUsage,
    pub cost: Option<f64>,
}

/// A provider account, whose requests share one concurrency limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AccountSnapshot {
    pub provider: String,
    pub running: usize,
    pub queued: usize,
    /// The maximum number of concurrent requests, if a limit has been observed.
    pub limit: Option<usize>,
    /// The balance with its currency, such as `12.40 USD`.
    pub balance: Option<String>,
}

impl SessionSnapshot {
    /// Returns the used fraction of the context window, or `None` if its size is unknown.
    pub fn get_context_ratio(&self) -> Option<f64> {
        let size = self.context_size.filter(|size| *size > 0)?;
        Some(self.context_used as f64 / size as f64)
    }
}

impl ActivityState {
    /// Returns whether a model call is pending and none of its response has arrived.
    pub fn is_awaiting_model(self) -> bool {
        matches!(self, Self::Model | Self::Queued | Self::Retry)
    }

    /// Returns the serialised name.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
