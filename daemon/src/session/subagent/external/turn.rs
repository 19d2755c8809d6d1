//! One prompt to an external agent: its updates, permission requests and cancellation.

use std::time::Duration;

use agent_client_protocol_schema::v1 as acp;
use baleen_proto::client::{AcpAgentMessage, AcpClientError, PendingAcpResponse};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::agent::ExternalAgent;
use super::calls::ExternalToolCalls;
use super::process::ExternalAgentProcess;
use crate::event::{SessionEvent, TurnOutcome};
use crate::session::subagent::notice::forward_notice;

/// The timeout for the response to a cancelled prompt, after which the agent is killed.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(500);

/// The size at which further text of an agent's last message is discarded.
const MAX_REPORT_BYTES: usize = 8 << 20;

/// An open ACP session of an external agent.
pub struct ExternalAgentSession {
    pub process: ExternalAgentProcess,
    id: acp::SessionId,
    /// The highest total cost that the agent has reported for the session.
    reported_cost_usd: f64,
}

/// The state of one prompt to an external agent.
pub struct ExternalAgentTurn<'a> {
    agent: &'a ExternalAgent,
    calls: ExternalToolCalls<'a>,
    /// The agent's text since its last tool call.
    report: String,
}

impl ExternalAgentSession {
    pub fn new(process: ExternalAgentProcess, id: acp::SessionId) -> Self {
        Self { process, id, reported_cost_usd: 0.0 }
    }

    /// Cancels the prompt `pending`, and waits up to [`CANCEL_TIMEOUT`] for its response.
    async fn cancel_prompt(
        &mut self,
        pending: &PendingAcpResponse<acp::PromptResponse>,
    ) -> Result<(), AcpClientError> {
        let client = &mut self.process.client;
        client.cancel_prompt(&self.id);
        let wait_for_response = async {
            loop {
                match client.receive_message(pending).await? {
                    AcpAgentMessage::Response(_) => return Ok(()),
                    AcpAgentMessage::PermissionRequest(id, _) => {
                        client.send_permission_response(&id, None);
                    }
                    AcpAgentMessage::Update(_) | AcpAgentMessage::RequestCancelled(_) => {}
                }
            }
        };
        timeout(CANCEL_TIMEOUT, wait_for_response)
            .await
            .unwrap_or(Err(AcpClientError::Disconnected))
    }
}

impl<'a> ExternalAgentTurn<'a> {
    pub fn new(agent: &'a ExternalAgent) -> Self {
        Self { agent, calls: ExternalToolCalls::new(agent), report: String::new() }
    }

    /// Sends `text` as a prompt in `session`, and handles the agent's messages until it responds.
    pub async fn run_prompt(
        &mut self,
        session: &mut ExternalAgentSession,
        text: String,
        cancel: &CancellationToken,
    ) -> Result<TurnOutcome, AcpClientError> {
        let client = &mut session.process.client;
        let prompt = acp::PromptRequest::new(session.id.clone(), vec![text.into()]);
        let pending = client.send_request(&prompt)?;
        drop(prompt);
        let mut congestion = self.agent.congestion.clone();
        loop {
            let receive = async {
                // Backpressure: the agent's output is not read while the parent's client is congested.
                let _ = congestion.wait_for(|is_congested| !is_congested).await.map(drop);
                client.receive_message(&pending).await
            };
            let Some(message) = cancel.run_until_cancelled(receive).await else { break };
            match message? {
                AcpAgentMessage::Update(notification) => {
                    self.handle_update(notification.update, &mut session.reported_cost_usd);
                }
                AcpAgentMessage::PermissionRequest(id, request) => {
                    let decision = self.calls.handle_permission_request(*request);
                    let option_id = cancel.run_until_cancelled(decision).await.flatten();
                    client.send_permission_response(&id, option_id);
                }
                AcpAgentMessage::RequestCancelled(_) => {}
                AcpAgentMessage::Response(response) => {
                    return Ok(convert_stop_reason(response.stop_reason));
                }
            }
        }
        session.cancel_prompt(&pending).await?;
        Ok(TurnOutcome::Cancelled)
    }

    /// Marks the calls that are still open as failed, and returns the agent's last message.
    pub fn into_report(mut self) -> String {
        self.calls.fail_open_calls();
        self.report
    }

    fn handle_update(&mut self, update: acp::SessionUpdate, reported_cost_usd: &mut f64) {
        match update {
            acp::SessionUpdate::AgentMessageChunk(chunk) => self.handle_message_chunk(chunk),
            acp::SessionUpdate::ToolCall(call) => {
                self.report.clear();
                self.calls.apply_update(call.into());
            }
            acp::SessionUpdate::ToolCallUpdate(update) => self.calls.apply_update(update),
            acp::SessionUpdate::UsageUpdate(acp::UsageUpdate { cost: Some(total), .. })
                if total.currency == "USD" && total.amount > *reported_cost_usd =>
            {
                self.agent.record_cost(total.amount - *reported_cost_usd);
                *reported_cost_usd = total.amount;
            }
            _ => {}
        }
    }

    fn handle_message_chunk(&mut self, chunk: acp::ContentChunk) {
        let acp::ContentBlock::Text(acp::TextContent { text, .. }) = chunk.content else { return };
        let agent = self.agent;
        // An external agent that is Baleen itself marks its notices.
        if chunk.meta.is_some_and(|meta| meta.contains_key("baleen/notice")) {
            let notice = text.trim().trim_start_matches("[baleen] ");
            forward_notice(&*agent.client_handles.sink, &agent.subagent_name, notice);
        }
        if self.report.len() < MAX_REPORT_BYTES {
            self.report += &text;
        }
        agent.observer_sink.handle_event(SessionEvent::TextDelta(&text));
    }
}

fn convert_stop_reason(reason: acp::StopReason) -> TurnOutcome {
    match reason {
        acp::StopReason::Cancelled => TurnOutcome::Cancelled,
        acp::StopReason::Refusal => TurnOutcome::Refusal,
        acp::StopReason::MaxTokens | acp::StopReason::MaxTurnRequests => TurnOutcome::MaxTokens,
        _ => TurnOutcome::Finished,
    }
}
