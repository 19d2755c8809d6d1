//! Runs a call of the `subagent` tool: finds or starts the subagent, and reports its turn.

use std::sync::Arc;

use async_trait::async_trait;

use super::error::SubagentError;
use super::external::ExternalSubagent;
use super::internal::InternalSubagent;
use super::set::{SubagentBackend, SubagentEntry, SubagentTurnRequest, SubagentTurnResult};
use crate::event::{SessionId, ToolOutput, ToolStatus, TurnOutcome};
use crate::session::lifecycle::AgentSession;
use crate::settings::ModelChoice;
use crate::tools::{SubagentRequest, SubagentRunner, ToolInvocation};

const MAX_NAME_BYTES: usize = 64;

/// The [`SubagentRunner`] of one turn of `parent`.
pub struct SubagentLauncher<'a> {
    pub parent: &'a AgentSession,
    /// The model of the turn, which internal subagents inherit.
    pub choice: &'a ModelChoice,
}

/// The subagent that a call addresses.
struct ResolvedSubagent {
    subagent: Arc<SubagentEntry<AgentSession>>,
    /// Whether it has earlier turns, in memory or in the store.
    is_continued: bool,
}

#[async_trait]
impl SubagentRunner for SubagentLauncher<'_> {
    async fn run_subagent(&self, request: SubagentRequest, call: ToolInvocation<'_>) -> ToolOutput {
        match self.try_run_subagent(request, call).await {
            Ok(output) => output,
            Err(error) => ToolOutput::from_error(error.to_string()),
        }
    }

    fn get_agent_name(&self, id: &str) -> Option<String> {
        let subagent = self.parent.subagents.find_subagent_and_mark_used(id.trim())?;
        subagent.backend.get_agent_name().map(String::from)
    }
}

impl SubagentLauncher<'_> {
    async fn try_run_subagent(
        &self,
        request: SubagentRequest,
        call: ToolInvocation<'_>,
    ) -> Result<ToolOutput, SubagentError> {
        let name = match &request.id {
            Some(id) => validate_subagent_name(id)?.to_owned(),
            None => format!("{:06x}", fastrand::u32(..1 << 24)),
        };
        let agent_name = request.agent.as_deref();
        let ResolvedSubagent { subagent, is_continued } =
            self.find_or_start_subagent(&name, agent_name, call.id).await?;
        // The call was authorised only for the agent that it names.
        if subagent.backend.get_agent_name() != agent_name {
            return Err(SubagentError::AgentMismatch { name });
        }

        let cancel = call.cancel.child_token();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let turn_request = SubagentTurnRequest {
            text: request.prompt,
            choice: self.choice.clone(),
            traceparent: call.traceparent.map(String::from),
            cancel,
        };
        // In a separate task, the subagent ends its turn properly even if this future is dropped.
        let turn = async move { subagent.backend.run_turn(turn_request).await };
        let SubagentTurnResult { outcome, report } =
            self.parent.subagents.tasks.spawn(turn).await?;

        let article = if is_continued { "The" } else { "A new" };
        let summary = describe_outcome(&outcome);
        let text =
            format!("{report}\n\n[{article} subagent {summary}. To continue it, pass id: {name}]");
        Ok(ToolOutput::new(get_tool_status(&outcome), text.trim_start()))
    }

    /// Returns the live subagent `name`, or starts it for the tool call `call_id`. It is external if
    /// `agent_name` is set.
    async fn find_or_start_subagent(
        &self,
        name: &str,
        agent_name: Option<&str>,
        call_id: &str,
    ) -> Result<ResolvedSubagent, SubagentError> {
        let parent = self.parent;
        let _start_guard = parent.subagents.start_lock.lock().await;
        if let Some(subagent) = parent.subagents.find_subagent_and_mark_used(name) {
            return Ok(ResolvedSubagent { subagent, is_continued: true });
        }

        let limits = parent.connection.settings.config.limits;
        if parent.depth >= limits.subagent_depth {
            return Err(SubagentError::DepthLimit { limit: limits.subagent_depth });
        }
        parent.connection.check_session_limit()?;
        let permit =
            parent.subagents.acquire_permit(&parent.subagent_tree, limits.subagents).await?;

        let session_id = SessionId(format!("{name}@{}", parent.id).into());
        let mut is_continued = false;
        let backend: Box<dyn SubagentBackend<AgentSession>> = match agent_name {
            Some(agent_name) => Box::new(
                ExternalSubagent::start_agent(parent, agent_name, name, &session_id, call_id)
                    .await?,
            ),
            None => {
                let internal =
                    InternalSubagent::open_session(parent, name, session_id, call_id).await?;
                is_continued = internal.is_stored;
                Box::new(internal)
            }
        };
        let subagent = parent.subagents.add_subagent(name.into(), backend, permit);
        Ok(ResolvedSubagent { subagent, is_continued })
    }
}

/// Returns `id` without surrounding whitespace, if it is a valid name.
fn validate_subagent_name(id: &str) -> Result<&str, SubagentError> {
    let name = id.trim();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        Ok(name)
    } else {
        Err(SubagentError::InvalidName)
    }
}

fn get_tool_status(outcome: &TurnOutcome) -> ToolStatus {
    match outcome {
        TurnOutcome::Finished | TurnOutcome::MaxTokens | TurnOutcome::Stopped(_) => {
            ToolStatus::Succeeded
        }
        TurnOutcome::Refusal | TurnOutcome::Failed(_) => ToolStatus::Failed,
        TurnOutcome::Cancelled => ToolStatus::Cancelled,
    }
}

/// Returns the predicate that completes "The subagent …" in the tool's result.
fn describe_outcome(outcome: &TurnOutcome) -> String {
    match outcome {
        TurnOutcome::Finished => "finished".into(),
        TurnOutcome::MaxTokens => "reached a limit".into(),
        TurnOutcome::Stopped(cause) => format!("was stopped because {cause}"),
        TurnOutcome::Refusal => "refused".into(),
        TurnOutcome::Cancelled => "was cancelled".into(),
        TurnOutcome::Failed(error) => format!("failed: {}", error.message),
    }
}
