//! Runs one prompt: prints its updates, handles its permission requests, and cancels on Ctrl-C.

use std::collections::VecDeque;
use std::{io, mem};

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use baleen_proto::client::{AcpAgentMessage, AcpClientError};
use baleen_proto::rpc::RpcId;

use super::error::AcpRunError;
use super::messages::{PromptRequest, PromptResponse, get_chunk_text, get_notice};
use super::permission_prompt::{PermissionPrompt, find_option};
use super::printer::TurnPrinter;
use super::record::TurnRecord;
use super::shim::ShimConnection;

/// The number of queued messages at which reading stops, which applies backpressure to the agent.
const MAX_QUEUED_MESSAGES: usize = 256;

type ReceivedAgentMessage = Result<AcpAgentMessage<PromptResponse>, AcpClientError>;

/// The client's state during one turn.
pub struct TurnRunner<'a> {
    connection: &'a mut ShimConnection,
    session_id: acp::SessionId,
    printer: TurnPrinter,
    record: &'a mut TurnRecord,
    permission_prompt: Option<PermissionPrompt>,
    /// The messages that arrived during a permission prompt, and would scroll it off the screen.
    queued_messages: VecDeque<ReceivedAgentMessage>,
    /// Whether a tool call or a notice has ended the last assistant message.
    is_between_messages: bool,
    is_cancelled: bool,
}

impl<'a> TurnRunner<'a> {
    pub fn new(
        connection: &'a mut ShimConnection,
        session_id: acp::SessionId,
        printer: TurnPrinter,
        record: &'a mut TurnRecord,
    ) -> Self {
        Self {
            connection,
            session_id,
            printer,
            record,
            permission_prompt: None,
            queued_messages: VecDeque::new(),
            is_between_messages: false,
            is_cancelled: false,
        }
    }

    /// Sends `prompt`, and handles the agent's messages until the turn ends.
    ///
    /// The first Ctrl-C cancels the turn. A second one returns without waiting for the response.
    pub async fn run_prompt(mut self, prompt: String) -> Result<acp::StopReason, AcpRunError> {
        let result = self.run_event_loop(prompt).await;
        self.close_permission_prompt(None)?;
        self.printer.end_line()?;
        result
    }

    async fn run_event_loop(&mut self, prompt: String) -> Result<acp::StopReason, AcpRunError> {
        let request = acp::PromptRequest::new(self.session_id.clone(), vec![prompt.into()]);
        let pending = self.connection.send_request(&PromptRequest(request))?;
        let mut ctrl_c = Box::pin(tokio::signal::ctrl_c());
        loop {
            let has_capacity = self.queued_messages.len() < MAX_QUEUED_MESSAGES;
            let is_interrupted = tokio::select! {
                message = self.connection.receive_message(&pending), if has_capacity => {
                    self.queue_message(message)?;
                    false
                }
                Some(choice) = async {
                    Some(self.permission_prompt.as_mut()?.read_choice().await)
                } => {
                    self.close_permission_prompt(choice.as_ref())?;
                    choice.is_none()
                }
                _ = &mut ctrl_c => {
                    ctrl_c.set(tokio::signal::ctrl_c());
                    true
                }
            };
            if is_interrupted {
                if self.is_cancelled {
                    return Ok(acp::StopReason::Cancelled);
                }
                self.is_cancelled = true;
                self.connection.cancel_prompt(&self.session_id);
                self.close_permission_prompt(None)?;
            }
            while self.permission_prompt.is_none()
                && let Some(message) = self.queued_messages.pop_front()
            {
                match message? {
                    AcpAgentMessage::Update(notification) => {
                        self.handle_update(notification.update)?;
                    }
                    AcpAgentMessage::PermissionRequest(id, request) => {
                        self.handle_permission_request(id, *request)?;
                    }
                    AcpAgentMessage::RequestCancelled(_) => {}
                    AcpAgentMessage::Response(response) => return response.into_stop_reason(),
                }
            }
        }
    }

    /// Queues `message`, and discards the permission requests that it makes obsolete.
    fn queue_message(&mut self, message: ReceivedAgentMessage) -> io::Result<()> {
        let is_obsolete = |request_id: &RpcId| match &message {
            Ok(AcpAgentMessage::RequestCancelled(cancelled_id)) => cancelled_id == request_id,
            Ok(AcpAgentMessage::Response(_)) | Err(_) => true,
            Ok(AcpAgentMessage::Update(_) | AcpAgentMessage::PermissionRequest(..)) => false,
        };
        self.queued_messages.retain(|queued_message| match queued_message {
            Ok(AcpAgentMessage::PermissionRequest(request_id, _)) => !is_obsolete(request_id),
            _ => true,
        });
        if self.permission_prompt.as_ref().is_some_and(|prompt| is_obsolete(&prompt.request_id)) {
            self.close_permission_prompt(None)?;
        }
        self.queued_messages.push_back(message);
        Ok(())
    }

    fn handle_update(&mut self, update: SessionUpdate) -> io::Result<()> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => match get_notice(&chunk) {
                Some(notice) => self.handle_notice(notice),
                None => self.handle_assistant_text(get_chunk_text(&chunk)),
            },
            SessionUpdate::AgentThoughtChunk(chunk) => {
                self.printer.print_reasoning(get_chunk_text(&chunk))
            }
            SessionUpdate::ToolCall(call) => {
                self.is_between_messages = true;
                self.handle_tool_update(&call.into())
            }
            SessionUpdate::ToolCallUpdate(update) => self.handle_tool_update(&update),
            SessionUpdate::Plan(plan) => self.printer.print_plan(&plan),
            SessionUpdate::UsageUpdate(usage) => {
                self.record.cost = usage.cost.map(|cost| cost.amount);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn handle_notice(&mut self, notice: &str) -> io::Result<()> {
        self.is_between_messages = true;
        self.printer.print_notice(notice)?;
        self.record.notices.push(notice.into());
        Ok(())
    }

    fn handle_assistant_text(&mut self, mut text: &str) -> io::Result<()> {
        if mem::take(&mut self.is_between_messages) && !self.record.text.is_empty() {
            self.printer.end_message()?;
            self.record.text += "\n\n";
            text = text.trim_start_matches('\n');
        }
        self.printer.print_assistant_text(text)?;
        self.record.text += text;
        Ok(())
    }

    fn handle_tool_update(&mut self, update: &acp::ToolCallUpdate) -> io::Result<()> {
        let call = self.record.update_tool_call(update);
        self.printer.print_tool_call(call, update.fields.content.as_deref().unwrap_or_default())
    }

    /// Prompts the user for `request`, or rejects it if the run is not interactive.
    fn handle_permission_request(
        &mut self,
        request_id: RpcId,
        request: acp::RequestPermissionRequest,
    ) -> io::Result<()> {
        let call = self.record.update_tool_call(&request.tool_call);
        if self.is_cancelled {
            self.connection.send_permission_response(&request_id, None);
        } else if self.printer.is_interactive() {
            self.printer.print_permission_request(call, &request.tool_call.fields)?;
            self.printer.print_options(&request.options)?;
            self.permission_prompt = Some(PermissionPrompt::new(request_id, request.options)?);
        } else {
            call.is_rejected = true;
            let option = find_option(&request.options, acp::PermissionOptionKind::RejectOnce);
            let option_id = option.map(|option| option.option_id.clone());
            self.connection.send_permission_response(&request_id, option_id);
        }
        Ok(())
    }

    /// Responds to the open permission prompt, if any, with `choice`. `None` means cancelled.
    fn close_permission_prompt(
        &mut self,
        choice: Option<&acp::PermissionOption>,
    ) -> io::Result<()> {
        let Some(prompt) = self.permission_prompt.take() else { return Ok(()) };
        let option_id = choice.map(|option| option.option_id.clone());
        self.connection.send_permission_response(&prompt.request_id, option_id);
        // The terminal must leave raw mode before a line is printed.
        drop(prompt);
        self.printer.print_choice(choice)
    }
}
