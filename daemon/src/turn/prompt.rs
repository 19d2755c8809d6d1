//! A message from the user: the prompt of a turn, or a steering message.

use std::sync::Arc;

use crate::conversation::history::HistoryEntry;
use crate::conversation::message::{ConversationMessage, EncodedImage, MessageKind, UserContent};
use crate::store::message_format::encode_entry;

/// A user's message, already encoded for the history.
pub struct UserPrompt {
    pub text: Arc<str>,
    pub has_images: bool,
    pub(super) entry: HistoryEntry,
}

impl UserPrompt {
    /// Encodes the message. The cost grows with the size of `text` and `images`.
    pub fn new(text: String, images: Vec<EncodedImage>) -> Self {
        let shared_text = text.as_str().into();
        let has_images = !images.is_empty();
        let message = ConversationMessage::User { content: UserContent { text, images } };
        Self { text: shared_text, has_images, entry: encode_entry(&message, MessageKind::Prompt) }
    }
}
