//! A root session that is in memory, together with its client-facing state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::adapter::{ProtocolAdapter, SessionEventEncoder};
use super::drain::PromptTracker;
use crate::event::{EventSink, SessionEvent};
use crate::session::lifecycle::AgentSession;

/// Clients drop slash commands that arrive directly after the response with the session's id.
const SLASH_COMMANDS_DELAY: Duration = Duration::from_millis(150);

const HISTORY_LOST_MESSAGE: &str = "The history of this session is lost: the store no longer has \
    it. The session continues with an empty history.";

/// A root session that is ready for prompts.
pub struct ActiveSession<A: ProtocolAdapter> {
    pub session: Arc<AgentSession>,
    pub output: Arc<A::Output>,
    pub(super) prompt_tracker: PromptTracker<A::RequestId>,
    has_received_prompt: AtomicBool,
    /// Whether the next turn must notify the client that the session's history is lost.
    is_history_loss_pending: AtomicBool,
}

impl<A: ProtocolAdapter> ActiveSession<A> {
    pub(super) fn new(session: Arc<AgentSession>, output: Arc<A::Output>) -> Self {
        Self {
            session,
            output,
            prompt_tracker: PromptTracker::new(),
            has_received_prompt: AtomicBool::new(false),
            is_history_loss_pending: AtomicBool::new(false),
        }
    }

    /// Advertises the slash commands after [`SLASH_COMMANDS_DELAY`], unless a prompt arrives first.
    ///
    /// Call it after responding to the request that opened the session.
    pub fn schedule_slash_commands(self: Arc<Self>) {
        if !self.has_slash_commands() {
            return;
        }
        self.session.clone().spawn_task(async move {
            let delay = tokio::time::sleep(SLASH_COMMANDS_DELAY);
            let is_open = self.session.get_close_token().run_until_cancelled(delay).await.is_some();
            if is_open && !self.has_received_prompt.load(Ordering::Relaxed) {
                self.send_slash_commands().await;
            }
        });
    }

    /// Records that a prompt was accepted, and returns whether it is the first.
    pub(super) fn mark_prompt_received(&self) -> bool {
        !self.has_received_prompt.swap(true, Ordering::Relaxed)
    }

    /// Advertises the slash commands, if the client's profile has any.
    pub(super) async fn send_slash_commands(&self) {
        if self.has_slash_commands() {
            self.output.send_slash_commands(self.session.list_slash_commands().await);
        }
    }

    /// Warns that the store has lost the session's history, and queues a notice for the next turn.
    pub(super) fn report_history_loss(&self, adapter: &A) {
        let message = format!("session {}: {HISTORY_LOST_MESSAGE}", self.session.get_id());
        tracing::warn!("{message}");
        adapter.send_warning(&message);
        self.is_history_loss_pending.store(true, Ordering::Relaxed);
    }

    /// Sends the notice that [`report_history_loss`](Self::report_history_loss) queued, if any.
    pub(super) fn send_history_loss_notice(&self) {
        if self.is_history_loss_pending.swap(false, Ordering::Relaxed) {
            self.output.handle_event(SessionEvent::Notice(HISTORY_LOST_MESSAGE));
        }
    }

    fn has_slash_commands(&self) -> bool {
        self.session.connection.settings.profile.is_interactive
    }
}
