//! The changes that a turn has made outside its history, which a rollback does not revert.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use super::notes::build_note;
use crate::conversation::history::{HistoryEntry, MessageHistory};
use crate::event::{ToolCallView, ToolKind, ToolStatus};
use crate::store::message_format::is_injected_message;
use crate::tools::ToolRegistry;
use crate::util::sync::lock_mutex;

const NOTE_MARKER: &str = "[baleen: refused turn]";

/// The maximum number of items in each list of the note.
const MAX_LISTED_ITEMS: usize = 100;

/// The length at which an item is truncated.
const MAX_ITEM_BYTES: usize = 300;

/// The side effects of a session's current turn, including those of its subagents.
#[derive(Default)]
pub struct SideEffectLog {
    parent: Option<Arc<Self>>,
    effects: Mutex<TurnSideEffects>,
}

#[derive(Default)]
struct TurnSideEffects {
    has_edits: bool,
    calls: BoundedList,
}

/// A Markdown list of the first [`MAX_LISTED`] items, and the total item count.
#[derive(Default)]
struct BoundedList {
    lines: String,
    item_count: usize,
}

impl SideEffectLog {
    pub fn new(parent: Option<Arc<Self>>) -> Self {
        Self { parent, effects: Mutex::default() }
    }

    /// Records a finished call that is not read-only, here and in the logs of all ancestors.
    pub fn record_call(&self, view: &ToolCallView, status: ToolStatus) {
        let suffix = match status {
            ToolStatus::Succeeded => "",
            ToolStatus::Failed => " (failed)",
            ToolStatus::Refused | ToolStatus::Cancelled => return,
        };
        for log in std::iter::successors(Some(self), |log| log.parent.as_deref()) {
            let mut effects = lock_mutex(&log.effects);
            match view.kind {
                ToolKind::Edit => effects.has_edits = true,
                ToolKind::Execute | ToolKind::Other => effects.calls.push_item(&view.title, suffix),
                ToolKind::Read | ToolKind::Search | ToolKind::Think | ToolKind::Fetch => {}
            }
        }
    }

    pub(super) fn clear_effects(&self) {
        *lock_mutex(&self.effects) = TurnSideEffects::default();
    }

    /// Returns the message that replaces a refused turn in the history, if the turn had side effects.
    pub(super) fn build_refusal_note(&self, tool_registry: &ToolRegistry) -> Option<HistoryEntry> {
        let effects = lock_mutex(&self.effects);
        let mut paths = BoundedList::default();
        if effects.has_edits {
            for path in tool_registry.list_changed_paths() {
                paths.push_item(&path, "");
            }
        }
        let sections = paths.format_section("Files that it changed")
            + &effects.calls.format_section("Commands and other tools that it ran");
        if sections.is_empty() {
            return None;
        }
        let text = format!(
            "{NOTE_MARKER} The previous turn ended in a refusal and was removed from this \
             conversation. Its effects were not reverted.{sections}"
        );
        Some(build_note(text))
    }
}

impl BoundedList {
    fn push_item(&mut self, item: &str, suffix: &str) {
        self.item_count += 1;
        if self.item_count <= MAX_LISTED_ITEMS {
            let head = &item[..item.floor_char_boundary(MAX_ITEM_BYTES)];
            let ellipsis = if head.len() < item.len() { "…" } else { "" };
            let _ = write!(self.lines, "\n- {head}{ellipsis}{suffix}");
        }
    }

    /// Returns the list under `heading`, or an empty string if it has no items.
    fn format_section(&self, heading: &str) -> String {
        let Self { lines, item_count } = self;
        match item_count {
            0 => String::new(),
            1..=MAX_LISTED_ITEMS => format!("\n{heading}:{lines}"),
            _ => format!("\n{heading}:{lines}\n- and {} more", item_count - MAX_LISTED_ITEMS),
        }
    }
}

/// Returns whether the message at `index` is a note from [`SideEffectLog::build_refusal_note`].
pub(super) fn is_refusal_note(history: &MessageHistory, index: usize) -> bool {
    is_injected_message(history, index, NOTE_MARKER)
}
