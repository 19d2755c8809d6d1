//! The dependencies that a turn borrows from its session, connection and daemon.

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::call_ids::ToolCallIdRegistry;
use super::cost_tracker::CostTracker;
use super::side_effects::SideEffectLog;
use super::steering::SteeringQueue;
use crate::event::{
    ConnectionId, ConnectionObserver, EventEmitter, SessionEvent, SessionId, TurnError,
};
use crate::model::{ModelCapabilities, ModelClient};
use crate::settings::{ClientSettings, ModelChoice};
use crate::store::SessionStore;
use crate::tools::{SubagentRunner, ToolRegistry};
use crate::util::sync::run_unless_cancelled;

/// Everything that a turn uses but does not own.
pub struct TurnContext<'a> {
    pub connection_id: ConnectionId,
    pub session_id: &'a SessionId,
    /// The client's label, under which the daily spending is counted.
    pub label: &'a str,
    pub settings: &'a ClientSettings,
    pub model_client: &'a ModelClient,
    pub store: &'a SessionStore,
    pub observer: &'a dyn ConnectionObserver,
    pub choice: &'a ModelChoice,
    /// The system message's JSON.
    pub system_message: Option<&'a Bytes>,
    pub tool_registry: &'a ToolRegistry,
    pub subagent_runner: &'a dyn SubagentRunner,
    pub call_ids: &'a ToolCallIdRegistry,
    pub cost_tracker: &'a CostTracker,
    pub side_effects: &'a SideEffectLog,
    pub steering: &'a SteeringQueue,
    pub events: &'a EventEmitter,
    /// Whether the client receives the model's text as it is generated.
    pub streams_text: bool,
    pub cancel: &'a CancellationToken,
}

/// The reason that a turn ends before the model has finished.
pub(super) enum TurnAbortReason {
    Cancelled,
    Failed(TurnError),
}

impl TurnContext<'_> {
    /// Awaits `future`, or drops it when the turn is cancelled.
    pub(super) async fn run_until_cancelled<T>(
        &self,
        future: impl Future<Output = T>,
    ) -> Result<T, TurnAbortReason> {
        run_unless_cancelled(self.cancel, future).await.ok_or(TurnAbortReason::Cancelled)
    }

    pub(super) fn get_model_capabilities(&self) -> ModelCapabilities {
        self.model_client.get_capabilities(self.choice)
    }

    pub(super) fn emit_notice(&self, notice: &str) {
        self.events.emit_event(SessionEvent::Notice(notice));
    }
}
