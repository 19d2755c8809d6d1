//! The positions of secrets in stored text.
//!
//! A message is stored as the model received it, and may be displayed after the connection that
//! knew its secrets has closed. Their positions are therefore recorded when it is written.

use serde::{Deserialize, Serialize};

use crate::conversation::message::ConversationMessage;
use crate::redact::{MASK, SecretRedactor};
use crate::store::sql::JsonColumn;

/// For each secret: the index of the text that contains it, and its start and end byte offsets.
#[derive(Serialize, Deserialize)]
pub struct SecretMasks(Vec<(usize, usize, usize)>);

/// The value of a `masks` column, which is NULL for text without secrets.
pub type SecretMasksColumn = Option<JsonColumn<SecretMasks>>;

/// Locates the secrets of `redactor` in `texts`.
pub fn find_masks(
    texts: impl IntoIterator<Item = impl AsRef<str>>,
    redactor: &SecretRedactor,
) -> SecretMasksColumn {
    let mut masks = Vec::new();
    for (text_index, text) in texts.into_iter().enumerate() {
        for range in redactor.find_secrets(text.as_ref()) {
            masks.push((text_index, range.start, range.end));
        }
    }
    (!masks.is_empty()).then_some(JsonColumn(SecretMasks(masks)))
}

/// Replaces each secret with [`MASK`]. `texts` must equal those that [`find_masks`] received.
pub fn apply_masks(texts: Vec<&mut String>, masks: SecretMasksColumn) {
    let Some(JsonColumn(SecretMasks(masks))) = masks else { return };
    let mut masks = masks.into_iter().peekable();
    for (text_index, text) in texts.into_iter().enumerate() {
        let mut masked = String::new();
        let mut offset = 0;
        while let Some((_, start, end)) = masks.next_if(|&(index, ..)| index == text_index) {
            masked.extend([text.get(offset..start).unwrap_or_default(), MASK]);
            offset = end;
        }
        *text = masked + text.get(offset..).unwrap_or_default();
    }
}

/// Returns the texts of `message` that can contain a secret. Their order is part of the format.
pub fn collect_maskable_texts(message: &mut ConversationMessage) -> Vec<&mut String> {
    match message {
        ConversationMessage::System { content } | ConversationMessage::Tool { content, .. } => {
            vec![content]
        }
        ConversationMessage::User { content } => vec![&mut content.text],
        ConversationMessage::Assistant(message) => {
            let mut texts = vec![&mut message.text, &mut message.reasoning];
            for call in &mut message.calls {
                texts.extend([&mut call.name, &mut call.arguments]);
            }
            texts
        }
    }
}
