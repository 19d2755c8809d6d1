//! Replays a stored conversation as session updates, for `session/load`.

use std::collections::HashMap;
use std::sync::Arc;

use super::encoder::{MessageChunkRole, SessionUpdateEncoder};
use crate::acp::transport::RpcPeer;
use crate::conversation::message::{
    AssistantMessage, ConversationMessage, MessageKind, ToolArguments, parse_arguments,
};
use crate::event::{EventSink, SessionEvent, ToolOutput, ToolStatus, markdown};
use crate::session::AgentSession;
use crate::session::registry::SessionRegistryError;
use crate::util::sync::offload_task_if_large;

/// Converts stored messages into session updates. It owns its state, so that it can move to a
/// blocking thread for a large message.
struct TranscriptReplayer {
    session: Arc<AgentSession>,
    encoder: Arc<SessionUpdateEncoder>,
    /// The tool calls whose results have not been replayed yet, by call id.
    pending_calls: HashMap<String, ReplayedToolCall>,
    /// The total length in bytes of the arguments of the last assistant message.
    arguments_size: usize,
}

struct ReplayedToolCall {
    name: String,
    arguments: Arc<ToolArguments>,
}

/// Sends the transcript of `session` through `encoder`, pausing while `peer` is congested.
pub async fn replay_transcript(
    session: &Arc<AgentSession>,
    encoder: &Arc<SessionUpdateEncoder>,
    peer: &RpcPeer,
) -> Result<(), SessionRegistryError> {
    let mut congestion = peer.subscribe_to_congestion();
    let mut replayer = TranscriptReplayer {
        session: session.clone(),
        encoder: encoder.clone(),
        pending_calls: HashMap::new(),
        arguments_size: 0,
    };
    let mut next_start = Some(0);
    while let Some(start) = next_start {
        let page = session
            .read_transcript(start)
            .await
            .map_err(|error| SessionRegistryError::from_store_error(error, session.get_id()))?;
        for (message, kind) in page.messages {
            let drained = async { drop(congestion.wait_for(|is_congested| !is_congested).await) };
            if session.get_close_token().run_until_cancelled(drained).await.is_none() {
                return Err(SessionRegistryError::ClosedDuringLoad);
            }
            replayer = offload_task_if_large(replayer.estimate_size(&message), move || {
                replayer.emit_message(message, kind);
                replayer
            })
            .await;
        }
        next_start = page.next;
    }
    Ok(())
}

impl TranscriptReplayer {
    /// Returns the number of bytes that emitting `message` processes on the calling thread.
    fn estimate_size(&self, message: &ConversationMessage) -> usize {
        match message {
            ConversationMessage::User { content } => content.text.len(),
            ConversationMessage::Assistant(message) => message.count_bytes(),
            ConversationMessage::Tool { content, .. } => content.len() + self.arguments_size,
            ConversationMessage::System { .. } => 0,
        }
    }

    fn emit_message(&mut self, message: ConversationMessage, kind: MessageKind) {
        match (message, kind) {
            (ConversationMessage::User { content }, MessageKind::Prompt) => {
                self.encoder.send_text(MessageChunkRole::User, &content.text);
                for image in &content.images {
                    self.encoder.send_image(MessageChunkRole::User, image);
                }
            }
            (ConversationMessage::Assistant(message), _) => self.emit_assistant_message(message),
            (
                ConversationMessage::Tool { tool_call_id, content },
                MessageKind::ToolResult { failed },
            ) => {
                let status = if failed { ToolStatus::Failed } else { ToolStatus::Succeeded };
                self.emit_tool_result(&tool_call_id, ToolOutput::new(status, content));
            }
            _ => {}
        }
    }

    fn emit_assistant_message(&mut self, message: AssistantMessage) {
        self.encoder.send_text(MessageChunkRole::Thought, &message.reasoning);
        self.encoder.send_text(MessageChunkRole::Agent, &message.text);
        self.arguments_size = message.calls.iter().map(|call| call.arguments.len()).sum();
        for mut call in message.calls {
            let name = call.name;
            let arguments = Arc::new(parse_arguments(&mut call.arguments).unwrap_or_default());
            let view = &self.session.get_tools().describe_call(&name, &arguments).view;
            self.encoder.handle_event(SessionEvent::ToolCalled {
                id: &call.id,
                name: &name,
                arguments: Some(&arguments),
                view,
            });
            self.pending_calls.insert(call.id, ReplayedToolCall { name, arguments });
        }
    }

    fn emit_tool_result(&mut self, id: &str, mut output: ToolOutput) {
        // Display content is not stored, so the diff of an edit is reconstructed.
        if let Some(call) = self.pending_calls.remove(id)
            && output.status == ToolStatus::Succeeded
            && let Some(change) =
                self.session.get_tools().describe_change(&call.name, &call.arguments, &output.text)
        {
            output.display = vec![change];
        } else if output.text.contains('\n') {
            // The lines of a file must not be rendered as Markdown.
            output.display = vec![markdown::format_code_block("", &output.text)];
        }
        self.encoder.handle_event(SessionEvent::ToolEnded {
            id,
            output: &output,
            posted_event_id: None,
        });
    }
}
