//! The lifecycle of an external subagent: its start, its turns and its exit.

use std::sync::Mutex;

use async_trait::async_trait;
use baleen_proto::client::AcpClientError;

use super::agent::ExternalAgent;
use super::process::ExternalAgentProcess;
use super::turn::{ExternalAgentSession, ExternalAgentTurn};
use crate::event::{SessionEvent, SessionId, TurnError, TurnOutcome};
use crate::session::lifecycle::AgentSession;
use crate::session::subagent::error::{SubagentError, SubagentUnavailableError};
use crate::session::subagent::set::{SubagentBackend, SubagentTurnRequest, SubagentTurnResult};
use crate::util::sync::lock_mutex;

/// An external agent that runs as a subagent.
pub struct ExternalSubagent {
    agent: ExternalAgent,
    state: Mutex<ExternalAgentState>,
}

enum ExternalAgentState {
    Idle(Box<ExternalAgentSession>),
    /// A turn owns the session.
    Busy,
    Exited,
}

impl ExternalSubagent {
    /// Starts `[agents.{agent_name}]` and opens a session in it, for the call `call_id` of `parent`.
    /// The observers know it as `session_id`.
    pub async fn start_agent(
        parent: &AgentSession,
        agent_name: &str,
        subagent_name: &str,
        session_id: &SessionId,
        call_id: &str,
    ) -> Result<Self, SubagentError> {
        let settings = &parent.connection.settings;
        let Some(table) = settings.config.agents.get(agent_name) else {
            return Err(SubagentError::UnknownAgent {
                agent_name: agent_name.into(),
                known_names: settings.config.agents.keys().cloned().collect(),
            });
        };
        let build_error =
            |cause| SubagentError::AgentStartup { agent_name: agent_name.into(), cause };
        let mut process = ExternalAgentProcess::spawn_process(settings, table, &parent.cwd)
            .await
            .map_err(|error| build_error(error.to_string()))?;
        let session = match process.open_session(&parent.cwd).await {
            Ok(id) => ExternalAgentSession::new(process, id),
            Err(error) => {
                return Err(build_error(
                    process.stop_process_with_error(error.to_string(), settings).await,
                ));
            }
        };
        Ok(Self {
            agent: ExternalAgent::new(parent, agent_name, subagent_name, session_id, call_id),
            state: Mutex::new(ExternalAgentState::Idle(session.into())),
        })
    }

    /// Takes the session of an idle agent, and marks the agent as busy.
    fn take_session(&self) -> Result<Box<ExternalAgentSession>, SubagentUnavailableError> {
        let mut state = lock_mutex(&self.state);
        match std::mem::replace(&mut *state, ExternalAgentState::Busy) {
            ExternalAgentState::Idle(session) => Ok(session),
            ExternalAgentState::Busy => Err(SubagentUnavailableError::Busy),
            ExternalAgentState::Exited => {
                *state = ExternalAgentState::Exited;
                Err(SubagentUnavailableError::Exited)
            }
        }
    }
}

#[async_trait]
impl SubagentBackend<AgentSession> for ExternalSubagent {
    fn get_agent_name(&self) -> Option<&str> {
        Some(&self.agent.agent_name)
    }

    async fn run_turn(&self, request: SubagentTurnRequest) -> SubagentTurnResult {
        let SubagentTurnRequest { text, cancel, .. } = request;
        let ExternalAgent { settings, observer_sink, .. } = &self.agent;
        let mut session = match self.take_session() {
            Ok(session) => session,
            Err(error) => return error.into(),
        };
        observer_sink.handle_event(SessionEvent::TurnStarted { prompt: &text, traceparent: None });
        let mut turn = ExternalAgentTurn::new(&self.agent);
        let (outcome, next_state) = match turn.run_prompt(&mut session, text, &cancel).await {
            Ok(outcome) => (outcome, ExternalAgentState::Idle(session)),
            // The connection is still usable after an error response.
            Err(error @ (AcpClientError::Rpc(_) | AcpClientError::InvalidResponse)) => {
                let error = TurnError::new(settings.redactor.redact_text(&error.to_string()));
                (TurnOutcome::Failed(error), ExternalAgentState::Idle(session))
            }
            // Dropping the session kills the process.
            Err(_) if cancel.is_cancelled() => (TurnOutcome::Cancelled, ExternalAgentState::Exited),
            Err(error) => {
                let message =
                    session.process.stop_process_with_error(error.to_string(), settings).await;
                (TurnOutcome::Failed(TurnError::new(message)), ExternalAgentState::Exited)
            }
        };
        *lock_mutex(&self.state) = next_state;
        let report = turn.into_report();
        observer_sink
            .handle_event(SessionEvent::TurnEnded { outcome: &outcome, rolled_back: false });
        SubagentTurnResult { outcome, report }
    }

    async fn close_subagent(&self) {
        if let Ok(session) = self.take_session() {
            session.process.stop_process().await;
        }
    }
}
