//! Unpaired surrogate escapes in a model server's JSON.

use baleen_testkit::{MockReply, TestEnv, reply_text, wait_until};

use super::{assert_turn_error_contains, run_turn};

/// Builds a stream from the JSON texts of `deltas`, which `serde_json` could not represent.
fn build_stream(deltas: &[&str]) -> MockReply {
    deltas.iter().fold(MockReply::new_completion(), |reply, delta| {
        reply.add_bytes(format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n"))
    })
}

#[test]
fn a_lone_surrogate_in_a_stream_is_replaced_and_a_split_pair_is_joined() {
    let env = TestEnv::new().with_env("DEEPSEEK_MAX_RETRIES", "0");
    env.model.queue_replies([build_stream(&[
        r#"{"reasoning_content":"\ud83d"}"#,
        r#"{"reasoning_content":"\udc33 \udc33"}"#,
        r#"{"content":"a"}"#,
        r#"{"content":"\ud83d"}"#,
        r#"{"content":"b"}"#,
        r#"{"content":"\ud83d\ud83d"}"#,
        r#"{"content":""}"#,
        r#"{"content":"\uDC33\ud83d"}"#,
    ])]);

    let turn = run_turn(env.build_client());

    assert_eq!(turn.get_reasoning_text(), "🐳 \u{fffd}");
    assert_eq!(turn.get_text(), "a\u{fffd}b\u{fffd}🐳\u{fffd}");
}

#[test]
fn a_pair_that_is_split_in_tool_arguments_is_joined() {
    let env = TestEnv::new().with_env("DEEPSEEK_MAX_RETRIES", "0");
    let call = build_stream(&[
        r#"{"tool_calls":[{"id":"a","function":{"name":"fx__echo"},"extra_content":"\ud83d"}]}"#,
        r#"{"tool_calls":[{"function":{"arguments":"{\"text\":\"\ud83d"}}]}"#,
        r#"{"tool_calls":[{"function":{"arguments":"\udc33 \ud83d\"}"}}]}"#,
    ]);
    env.model.queue_replies([call, reply_text("done")]);

    let turn = env
        .build_client()
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")])
        .run_prompt("Go.");

    assert_eq!(turn.get_text(), "done");
    assert_eq!(env.model.wait_for_request(1).list_tool_results(), ["🐳 \u{fffd}"]);
}

#[test]
fn an_error_with_a_lone_surrogate_is_parsed() {
    let env = TestEnv::new().with_env("DEEPSEEK_MAX_RETRIES", "0");
    let error = r#"{"error":{"code":402,"message":"text \ud83d"}}"#;
    for reply in [
        MockReply::from_bytes(402, error),
        MockReply::from_bytes(200, format!("data: {error}\n\n")),
    ] {
        env.model.queue_replies([reply]);
        assert_turn_error_contains(
            &run_turn(env.build_client()),
            &["HTTP 402: text \u{fffd}. Add credit"],
        );
    }
}

#[test]
fn a_model_list_with_a_lone_surrogate_is_parsed() {
    let env = TestEnv::new();
    let list = r#"{"data":[{"id":"listed-model","description":"text \ud83d"}]}"#;
    env.model.add_route("/models", MockReply::from_bytes(200, list));
    let client = env.build_client().start_client();
    client.create_session().run_prompt("Hello.");

    wait_until("the listed model", || {
        client.create_session();
        client.list_frames().iter().any(|frame| frame.to_string().contains("listed-model"))
    });
}
