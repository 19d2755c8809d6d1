//! Parses the standing instructions, which buzz-acp sends only once, at the start of a session's first prompt.
//!
//! They are always at the start of the history, so the store and a restore need no other record of
//! them: in the first prompt, alone after that prompt's rollback, or before a compaction's summary.
//! They stay in a user message, since a prompt must not gain the authority of the system role.

use std::ops::Range;
use std::sync::Arc;

use crate::conversation::history::HistoryEntry;
use crate::conversation::message::{ConversationMessage, MessageKind};
use crate::store::message_format::decode_message;
use crate::turn::notes::build_note;
use crate::turn::summary::SUMMARY_HEADING;

/// The lines that can start the instructions, in both section syntaxes of buzz-acp.
const INSTRUCTION_HEADERS: [&str; 14] = [
    "[Base]",
    "[System]",
    "[Agent Instructions]",
    "[Team Instructions]",
    "[Agent Memory — core]",
    "[Huddle Instructions]",
    "[Channel Canvas]",
    "<base>",
    "<system>",
    "<agent-instructions>",
    "<team-instructions>",
    "<core-memory>",
    "<huddle-instructions>",
    "<channel-canvas>",
];

/// The start of the section that follows the instructions in the prompt for an event.
const CONTEXT_HEADERS: [&str; 2] = ["[Context]\nScope:", "<context>\nScope:"];

/// The lines that end the instructions in a prompt without one of the [`CONTEXT_HEADERS`].
const FALLBACK_HEADERS: [&str; 5] =
    ["[Context]\n", "<context>\n", "[Buzz event", "<buzz-event", "[System: Heartbeat]"];

/// A first prompt, separated into its standing instructions and the rest.
pub struct PromptWithInstructions {
    pub instructions: HistoryEntry,
    pub remaining_text: Arc<str>,
}

/// Returns `None` if `prompt` has no standing instructions. The cost grows with its length.
pub fn split_prompt(prompt: &str) -> Option<PromptWithInstructions> {
    let range = find_instructions(prompt)?;
    let remaining_text = [&prompt[..range.start], &prompt[range.end..]].concat().trim().into();
    Some(PromptWithInstructions { instructions: build_note(&prompt[range]), remaining_text })
}

/// Returns the standing instructions in `entry`, the first message of a history.
pub fn extract_instructions(entry: &HistoryEntry) -> Option<String> {
    let Ok(ConversationMessage::User { content }) = decode_message(&entry.json) else {
        return None;
    };
    let text = &content.text;
    let instructions = match entry.kind {
        MessageKind::Prompt => &text[find_instructions(text)?],
        _ => text[..find_line(text, &[SUMMARY_HEADING]).unwrap_or(text.len())].trim_end(),
    };
    (!instructions.is_empty()).then(|| instructions.into())
}

/// Returns the byte range of the standing instructions in `prompt`.
fn find_instructions(prompt: &str) -> Option<Range<usize>> {
    let end = find_line(prompt, &CONTEXT_HEADERS).or_else(|| find_line(prompt, &FALLBACK_HEADERS));
    let head = prompt[..end.unwrap_or(prompt.len())].trim_end();
    Some(find_line(head, &INSTRUCTION_HEADERS)?..head.len())
}

/// Returns the offset of the first line at which `text` continues with one of `prefixes`.
fn find_line(text: &str, prefixes: &[&str]) -> Option<usize> {
    let later_lines = text.match_indices('\n').map(|(offset, _)| offset + 1);
    let mut offsets = std::iter::once(0).chain(later_lines);
    offsets.find(|&offset| prefixes.iter().any(|prefix| text[offset..].starts_with(prefix)))
}
