//! Runs, steers and cancels the prompts of one connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::active::ActiveSession;
use super::adapter::{PromptCompletion, ProtocolAdapter};
use super::commands::{PromptCommand, SteeringOutcome};
use super::drain::{PromptAdmission, ShutdownDrainState};
use super::error::SessionRegistryError;
use super::table::SessionTable;
use crate::event::{TurnError, TurnOutcome};
use crate::turn::SteeringError;
use crate::util::sync::lock_mutex;

const INTERRUPTED_MESSAGE: &str = "the turn was interrupted because the Baleen daemon was stopped \
    or restarted. The session is kept: send the prompt again";

/// The open prompts of one connection.
pub struct PromptRunner<A: ProtocolAdapter> {
    table: Arc<SessionTable<A>>,
    drain: Arc<ShutdownDrainState>,
    cancel_tokens: Mutex<HashMap<A::RequestId, CancellationToken>>,
}

impl<A: ProtocolAdapter> PromptRunner<A> {
    pub(super) fn new(table: Arc<SessionTable<A>>, drain: Arc<ShutdownDrainState>) -> Self {
        Self { table, drain, cancel_tokens: Mutex::default() }
    }

    /// Starts a turn for `command`, whose end is reported to [`ProtocolAdapter::complete_prompt`].
    ///
    /// A prompt that the daemon's shutdown prevents from running never completes, so that the shim
    /// resends it to the next daemon.
    pub async fn submit_prompt(
        self: &Arc<Self>,
        request_id: A::RequestId,
        command: PromptCommand,
    ) -> Result<(), SessionRegistryError> {
        let PromptCommand { session_id, prompt, traceparent } = command;
        let active = self.table.get_or_activate_session(&session_id).await?;
        active.session.wait_for_cancelled_turn().await;
        if self.table.context.cancel.is_cancelled() {
            return Ok(());
        }
        let guard = active.session.begin_turn(&prompt)?;
        lock_mutex(&self.cancel_tokens).insert(request_id.clone(), guard.get_cancel_token());
        let schedule = self.drain.get_prompt_schedule();
        active.prompt_tracker.start_prompt(guard.get_cancel_token(), schedule);
        let is_first_prompt = active.mark_prompt_received();

        let runner = self.clone();
        active.session.clone().spawn_task(async move {
            let outcome = match schedule {
                PromptAdmission::Immediate => {
                    if is_first_prompt {
                        active.send_slash_commands().await;
                    }
                    active.send_history_loss_notice();
                    guard.run_turn(prompt, traceparent.as_deref()).await
                }
                PromptAdmission::Deferred => {
                    guard.get_cancel_token().cancelled().await;
                    drop(guard);
                    TurnOutcome::Cancelled
                }
            };
            runner.finish_prompt(&active, request_id, schedule, outcome);
        });
        Ok(())
    }

    /// Adds the message of `command` to the running turn of its session.
    pub async fn steer_turn(
        &self,
        request_id: &A::RequestId,
        command: PromptCommand,
    ) -> Result<SteeringOutcome, SessionRegistryError> {
        let active = self.table.get_or_activate_session(&command.session_id).await?;
        if active.prompt_tracker.is_deferred() {
            active.prompt_tracker.defer_steering(request_id.clone())?;
            return Ok(SteeringOutcome::Deferred);
        }
        let session = &active.session;
        session.check_image_support(&command.prompt, &session.get_model_choice())?;
        match session.inject_steering(command.prompt) {
            Ok(()) => Ok(SteeringOutcome::Injected),
            Err(SteeringError::NoRunningTurn) => Ok(SteeringOutcome::NoRunningTurn),
            Err(error) => Err(SessionRegistryError::SteeringRejected(error)),
        }
    }

    /// Cancels the prompt that was submitted as `request_id`, if it is still open.
    pub fn cancel_prompt(&self, request_id: &A::RequestId) {
        if let Some(cancel) = lock_mutex(&self.cancel_tokens).get(request_id) {
            cancel.cancel();
        }
    }

    fn finish_prompt(
        &self,
        active: &ActiveSession<A>,
        request_id: A::RequestId,
        schedule: PromptAdmission,
        mut outcome: TurnOutcome,
    ) {
        lock_mutex(&self.cancel_tokens).remove(&request_id);
        // A slash command that calls no model may leave the session unstored.
        if active.session.get_total_usage().usage.prompt > 0 {
            self.table.record_history(active.session.get_id());
        }
        let prompt = active.prompt_tracker.finish_prompt();
        if prompt.is_interrupted && outcome == TurnOutcome::Cancelled {
            // The shim resends a deferred prompt and its steering requests to the next daemon.
            if schedule == PromptAdmission::Deferred {
                return;
            }
            outcome = TurnOutcome::Failed(TurnError::new(INTERRUPTED_MESSAGE));
        }
        let completion =
            PromptCompletion { request_id, outcome, deferred_steering: prompt.deferred_steering };
        self.table.adapter.complete_prompt(&active.session, &active.output, completion);
    }
}
