//! A session's system message, which is built once so that requests keep their cached prefix.

use bytes::Bytes;

use crate::conversation::message::ConversationMessage;
use crate::store::ClientSystemPrompt;
use crate::store::message_format::encode_message;

/// The cached system message of a session, and the client's contribution to it.
pub(super) struct SystemMessage {
    /// The encoded message, or `None` until it is built. It is empty if there is no system prompt.
    pub json: Option<Bytes>,
    pub client_prompt: Option<ClientSystemPrompt>,
}

impl SystemMessage {
    /// Reuses `stored_text` as the message, unless it lacks the text of `client_prompt`.
    pub fn new(stored_text: Option<String>, client_prompt: Option<ClientSystemPrompt>) -> Self {
        let json = match (stored_text, &client_prompt) {
            (Some(text), Some(prompt)) if !text.contains(&prompt.text) => None,
            (stored_text, _) => stored_text.map(encode_system_message),
        };
        Self { json, client_prompt }
    }
}

/// Encodes `content` as a system message. Returns no bytes if `content` is empty.
pub(super) fn encode_system_message(content: String) -> Bytes {
    if content.is_empty() {
        Bytes::new()
    } else {
        encode_message(&ConversationMessage::System { content })
    }
}
