//! The conversation that the golden tests record, and the normalisation of their snapshots.

use baleen_testkit::{
    MockReply, MockUsage, TestEnv, TestSession, Value, json, reply_reasoning, reply_text,
};

/// A PNG image of one pixel, in base64.
const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/// Token counts that do not depend on the size of the request.
pub const USAGE: MockUsage = MockUsage { prompt: 1000, cached: 600, completion: 50, reasoning: 20 };

/// Runs one turn with an image, reasoning, a successful tool call and a failed tool call.
pub fn run_tool_turn(env: &TestEnv, session: &TestSession) {
    env.write_file("notes.txt", "first line\n");
    let tool_step: MockReply = reply_reasoning("Read the notes.")
        .add_text("Reading.")
        .add_raw_tool_call(Some("call_read"), "read_file", r#"{"path":"notes.txt"}"#)
        .add_raw_tool_call(Some("call_unknown"), "read_files", "{}");
    env.model
        .queue_replies([tool_step.with_usage(USAGE), reply_text("One line.").with_usage(USAGE)]);
    let turn = session.run_prompt(json!([
        {"type": "text", "text": "What is in the \"notes\"?"},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    ]));
    assert_eq!(turn.get_stop_reason(), "end_turn");
}

/// Replaces the scratch directory, the model's URL, `session_id` and the date in `text` with
/// placeholders.
pub fn normalize_text(env: &TestEnv, session_id: &str, text: &str) -> String {
    const DATE_LABEL: &str = "Date: ";
    let mut text = text
        .replace(env.get_root().to_str().unwrap(), "<root>")
        .replace(&env.model.get_url(), "<url>")
        .replace(session_id, "<session>");
    if let Some(label_offset) = text.find(DATE_LABEL) {
        let date_offset = label_offset + DATE_LABEL.len();
        text.replace_range(date_offset..date_offset + "YYYY-MM-DD".len(), "<date>");
    }
    text
}

/// Replaces every non-null member of `value` that has one of `names`, at any depth, with a
/// placeholder that gives its JSON type.
pub fn mask_members(value: &mut Value, names: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_members(item, names)),
        Value::Object(members) => {
            for (name, member) in members {
                if names.contains(&name.as_str()) && !member.is_null() {
                    *member = format!("<{}>", get_type_name(member)).into();
                } else {
                    mask_members(member, names);
                }
            }
        }
        _ => {}
    }
}

/// Returns the name of the JSON type of `value`.
pub fn get_type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
