//! The accumulated output of one turn.

use agent_client_protocol_schema::v1 as acp;
use serde::Serialize;

/// What the session updates of one turn contained. `baleen run --json` prints these fields.
#[derive(Default, Serialize)]
pub struct TurnRecord {
    /// The assistant messages, separated by blank lines.
    pub text: String,
    /// The messages that came from Baleen and not from the model.
    pub notices: Vec<String>,
    pub tool_calls: Vec<ToolCallRecord>,
    /// The session's estimated cost so far, in US dollars.
    pub cost: Option<f64>,
}

/// The latest state of one tool call.
#[derive(Serialize)]
pub struct ToolCallRecord {
    pub id: acp::ToolCallId,
    pub title: String,
    pub status: acp::ToolCallStatus,
    /// Whether the call's permission request was rejected because the run is not interactive.
    #[serde(rename = "refused")]
    pub is_rejected: bool,
}

impl TurnRecord {
    /// Applies `update` to its tool call's record, which is created if needed, and returns it.
    pub fn update_tool_call(&mut self, update: &acp::ToolCallUpdate) -> &mut ToolCallRecord {
        let id = &update.tool_call_id;
        let call = match self.tool_calls.iter().rposition(|call| call.id == *id) {
            Some(index) => &mut self.tool_calls[index],
            None => self.tool_calls.push_mut(ToolCallRecord {
                id: id.clone(),
                title: String::new(),
                status: acp::ToolCallStatus::Pending,
                is_rejected: false,
            }),
        };
        if let Some(status) = update.fields.status {
            call.status = status;
        }
        if let Some(title) = &update.fields.title {
            call.title.clone_from(title);
        }
        call
    }
}
