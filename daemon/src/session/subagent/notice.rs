//! Forwards a subagent's notices to the client.

use crate::event::{EventSink, SessionEvent};

/// Sends `notice` to `parent_sink`, prefixed with `subagent_name`.
pub fn forward_notice(parent_sink: &dyn EventSink, subagent_name: &str, notice: &str) {
    parent_sink.handle_event(SessionEvent::Notice(&format!("Subagent {subagent_name}: {notice}")));
}
