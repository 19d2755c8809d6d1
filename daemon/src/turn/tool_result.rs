//! Classifies a tool's result: whether it is an error, and whether it reports a posted event.

use serde_json::Value;

use super::circuit_breaker::compute_hash;
use super::harness_rules::find_event_id;
use crate::conversation::message::{ToolArguments, parse_arguments};
use crate::event::{ToolOutput, ToolStatus};
use crate::settings::ClientProfile;

/// A tool's output, with the attributes that the turn derives from it.
pub(super) struct ClassifiedToolResult {
    pub output: ToolOutput,
    /// Equal for results that the circuit breaker treats as equal.
    pub hash: u64,
    /// The id of the event that a successful call has published.
    pub posted_event_id: Option<String>,
}

impl ClassifiedToolResult {
    /// The cost grows with the size of the text and the images of `output`.
    pub fn new(mut output: ToolOutput, profile: &ClientProfile) -> Self {
        let fields = parse_fields(&output.text);
        let is_error = |error: &&Value| profile.detects_json_errors && is_truthy(error);
        let error = fields.get("error").filter(is_error);
        let hash = match error {
            Some(Value::String(message)) => compute_hash(message),
            Some(error) => compute_hash(error),
            None if output.images.is_empty() => compute_hash(&output.text),
            None => compute_hash((&output.text, &output.images)),
        };
        if error.is_some() && output.status == ToolStatus::Succeeded {
            output.status = ToolStatus::Failed;
        }
        let posted_event_id = if output.status == ToolStatus::Succeeded {
            let stdout = fields.get("stdout").and_then(Value::as_str);
            find_event_id(&output.text).or_else(|| find_event_id(stdout?)).map(String::from)
        } else {
            None
        };
        Self { output, hash, posted_event_id }
    }
}

/// Returns the fields of `text`, or none unless it is a JSON object that may have `error` or `stdout`.
fn parse_fields(text: &str) -> ToolArguments {
    let is_candidate = text.trim_start().starts_with('{')
        && (text.contains(r#""error""#) || text.contains(r#""stdout""#));
    if !is_candidate {
        return ToolArguments::new();
    }
    parse_arguments(&mut text.to_owned()).unwrap_or_default()
}

/// Returns whether `value` converts to `true` in JavaScript.
fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(_) | Value::Object(_) => true,
    }
}
