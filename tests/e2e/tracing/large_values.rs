//! Tests attribute values that are too large to redact on the runtime thread.

use baleen_testkit::{API_KEY, reply_text};

use super::*;

#[test]
fn a_large_value_is_redacted_and_then_truncated() {
    const LIMIT: usize = 20_000;
    let traced = TracingTestEnv::new(&[("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", &LIMIT.to_string())]);
    // The limit falls inside the second key.
    let filler = "é".repeat(LIMIT - API_KEY.len() - 14);
    let text = format!("{API_KEY} {filler} {API_KEY} {}", "x".repeat(200_000));
    traced.env.model.queue_replies([reply_text(&text)]);
    traced.create_session().run_prompt(text);

    let spans = traced.flush_spans();

    let expected_prefix = format!("[redacted] {filler} [redacted]");
    for key in ["input.value", "output.value"] {
        let value = find_last_span(&spans, "agent_turn").get_text(key);
        assert!(value.starts_with(&expected_prefix), "{key} is not redacted");
        assert!(value.chars().count() <= LIMIT, "{key} is not truncated");
    }
}
