//! The observable state of a server instance.

use std::sync::Arc;

use tokio::time::Instant;

use super::client::McpClient;
use super::error::ConnectionLossCause;
use super::tool_list::McpServerToolList;

/// A snapshot of an instance's state.
#[derive(Clone)]
pub struct McpInstanceState {
    pub phase: McpInstancePhase,
    pub pid: Option<u32>,
    pub tool_list: Option<Arc<McpServerToolList>>,
    /// The time since which `tool_list` is missing or outdated, while a request for it is due.
    pub list_pending_since: Option<Instant>,
    /// The number of times that `tool_list` was invalidated.
    pub list_invalidation_count: u64,
    /// Set by a call that found the connection unusable, to make the instance end.
    pub connection_loss: Option<ConnectionLossCause>,
}

/// The lifecycle phase of an instance.
#[derive(Clone)]
pub enum McpInstancePhase {
    /// The instance is waiting for its backoff, connecting, or requesting its first tool list.
    Starting,
    Running(Arc<McpClient>),
    /// All processes of the instance have exited.
    Ended {
        end_time: Instant,
        /// The redacted error and stderr tail, or `None` if Baleen stopped the instance.
        failure: Option<Arc<str>>,
    },
}

/// The reason that an instance accepts no calls. Each message follows the server's name.
#[derive(Debug, thiserror::Error)]
pub enum McpServerUnavailableReason {
    #[error("is still starting")]
    Starting,
    #[error("closed the connection")]
    Disconnected,
    #[error("was stopped")]
    Stopped,
    #[error("{0}")]
    Failed(Arc<str>),
}

impl McpInstanceState {
    /// Returns the state of an instance that connects at `start_time`.
    pub fn new(start_time: Instant) -> Self {
        Self {
            phase: McpInstancePhase::Starting,
            pid: None,
            tool_list: None,
            list_pending_since: Some(start_time),
            list_invalidation_count: 0,
            connection_loss: None,
        }
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, McpInstancePhase::Starting)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, McpInstancePhase::Ended { .. })
    }

    /// Returns whether no request for the tool list is due or in progress.
    pub fn is_tool_list_fetch_idle(&self) -> bool {
        self.list_pending_since.is_none()
    }

    /// Returns the reason to report for a call that this instance could not complete.
    pub fn get_unavailable_reason(&self) -> McpServerUnavailableReason {
        match &self.phase {
            McpInstancePhase::Starting => McpServerUnavailableReason::Starting,
            McpInstancePhase::Running(_) => McpServerUnavailableReason::Disconnected,
            McpInstancePhase::Ended { failure: None, .. } => McpServerUnavailableReason::Stopped,
            McpInstancePhase::Ended { failure: Some(failure), .. } => {
                McpServerUnavailableReason::Failed(failure.clone())
            }
        }
    }
}
