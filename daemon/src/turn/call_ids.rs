//! Makes the ids of tool calls unique.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::conversation::history::MessageHistory;
use crate::util::sync::lock_mutex;

/// The ids of all calls of a session and its subagents.
///
/// The client receives them in one ACP session, so they must be unique across separate histories,
/// rollbacks and compactions.
#[derive(Default)]
pub struct ToolCallIdRegistry(Mutex<HashSet<String>>);

impl ToolCallIdRegistry {
    /// Registers `id`, after replacing it if it is empty or in use. Some servers omit or reuse ids,
    /// and DeepSeek rejects a history in which that occurs.
    pub(super) fn assign_unique_id(&self, id: &mut String, history: &MessageHistory) {
        let mut used_ids = lock_mutex(&self.0);
        while id.is_empty() || history.has_tool_call(id) || !used_ids.insert(id.clone()) {
            *id = format!("call_{:016x}", fastrand::u64(..));
        }
    }
}
