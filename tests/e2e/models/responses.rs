//! Request bodies, and the decoding of response streams.

use baleen_testkit::{
    MockReply, MockUsage, ReplyGate, TestEnv, Value, json, reply_reasoning, reply_text, wait_until,
};

use super::{assert_turn_error_contains, run_turn};

#[test]
fn each_request_extends_the_previous_body_and_reuses_the_connection() {
    let env = TestEnv::new();
    // The metadata requests after the first turn use separate connections.
    env.model.queue_replies([
        reply_reasoning(" a\n\"thought\" ").add_tool_call("fx__echo", json!({"text": "1"})),
        MockReply::new_completion().add_tool_call("fx__echo", json!({"text": "2"})),
    ]);
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    session.run_prompt("One.").get_stop_reason();
    session.run_prompt("Two.").get_stop_reason();

    let requests = env.model.list_requests();
    assert_eq!(requests.len(), 4);
    for [previous, next] in requests.array_windows() {
        assert!(next.bytes.starts_with(previous.bytes.strip_suffix(b"]}").unwrap()));
        assert_eq!(next.get_header("content-length"), Some(&*next.bytes.len().to_string()));
    }
    assert_eq!(requests[2].peer, requests[0].peer);
    let assistant_messages =
        requests[3].get_messages().iter().filter(|message| message["role"] == "assistant");
    let reasoning: Vec<_> = assistant_messages
        .map(|assistant_message| &assistant_message["reasoning_content"])
        .collect();
    assert_eq!(reasoning, [" a\n\"thought\" ", "", ""]);
}

#[test]
fn parallel_calls_run_although_they_share_an_index_and_end_with_stop() {
    let env = TestEnv::new();
    let signature = json!({"google": {"thought_signature": "c2ln"}});
    let build_echo_call = |arguments: Value| json!({"name": "fx__echo", "arguments": arguments});
    let calls = json!([
        {"index": 0, "function": build_echo_call(json!(r#"{"text":"a"}"#)), "extra_content": signature},
        {"index": 0, "id": null, "function": build_echo_call(json!({"text": "b"}))},
    ]);
    env.model.queue_replies([MockReply::new_completion()
        .add_delta(json!({"reasoning": "hm", "tool_calls": calls}))
        .with_finish_reason("stop")]);

    let turn = env
        .build_client()
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")])
        .run_prompt("Go.");
    assert_eq!((turn.get_reasoning_text().as_str(), turn.get_text().as_str()), ("hm", "ok"));
    let next = env.model.wait_for_request(1);
    assert_eq!(next.list_tool_results(), ["a", "b"]);
    let assistant_message =
        next.get_messages().iter().find(|message| message["role"] == "assistant").unwrap();
    assert_eq!(assistant_message["tool_calls"][0]["extra_content"], signature);
}

#[test]
fn a_call_with_truncated_arguments_is_skipped_and_stored_as_valid_json() {
    let env = TestEnv::new();
    let fixture = env.create_fixture("fx");
    env.model.queue_replies([MockReply::new_completion().add_raw_tool_call(
        None,
        "fx__echo",
        r#"{"text": "Ro"#,
    )]);
    assert_eq!(
        env.build_client()
            .start_client()
            .create_session_with_servers([&fixture])
            .run_prompt("Go.")
            .get_text(),
        "ok"
    );

    assert!(fixture.list_calls().is_empty());
    let next = env.model.wait_for_request(1);
    let assistant_message =
        next.get_messages().iter().find(|message| message["role"] == "assistant").unwrap();
    assert_eq!(assistant_message["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn a_bytewise_stream_without_a_terminator_is_decoded_completely() {
    let env = TestEnv::new();
    let text = json!({"choices": [{"delta": {"content": "naïve 🐋"}, "finish_reason": "stop"}]});
    let counts = json!({"choices": [], "usage": {"prompt_tokens": 70, "completion_tokens": 7}});
    let body = format!(": hello\r\n\r\ndata:{text}\r\n\r\ndata: {counts}");
    let reply =
        body.bytes().fold(MockReply::new_completion(), |reply, byte| reply.add_bytes(vec![byte]));
    env.model.queue_replies([reply.abort_connection()]);

    let turn = run_turn(env.build_client());
    assert_eq!((turn.get_stop_reason(), turn.get_text().as_str()), ("end_turn", "naïve 🐋"));
    assert_eq!(turn.list_updates_of_kind("usage_update").last().unwrap()["used"], 77);
}

#[test]
fn the_turn_does_not_wait_for_a_body_that_stays_open() {
    let env = TestEnv::new();
    env.model
        .queue_replies([reply_text("all").add_bytes("data: [DONE]\n\n").wait_for_disconnect()]);
    assert_eq!(run_turn(env.build_client()).get_text(), "all");
    assert!(env.model.wait_for_request(0).was_abandoned());
}

#[test]
fn a_cancel_closes_the_request_before_or_after_its_headers() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([
        reply_text("never").with_header_gate(&gate),
        reply_text("some").wait_at_gate(&gate),
    ]);
    let session = env.build_client().start_client().create_session();
    for index in 0..2 {
        let running = session.start_prompt("Go.");
        wait_until("the model to hold", || gate.get_arrival_count() > index);
        session.cancel_turn();
        assert_eq!(running.wait_for_completion().get_stop_reason(), "cancelled");
        assert!(env.model.wait_for_request(index).was_abandoned());
    }
}

#[test]
fn a_response_is_read_completely_while_the_client_is_blocked() {
    let env = TestEnv::new();
    let deltas: Vec<_> = (0..400).map(|index| format!("{index:é>5000}")).collect();
    env.model.queue_replies([deltas.iter().fold(MockReply::new_completion(), MockReply::add_text)]);
    let session = env.build_client().start_client().create_session();
    session.client.stop_reading();
    let running = session.start_prompt("Go.");
    assert!(!env.model.wait_for_request(0).was_abandoned());
    session.client.resume_reading();
    assert!(running.wait_for_completion().get_text() == deltas.concat());
}

#[test]
fn a_response_over_the_size_limit_fails_without_a_retry() {
    let env = TestEnv::new();
    let oversized =
        MockReply::from_bytes(200, "data: ").add_bytes(vec![b'x'; 17 << 20]).wait_for_disconnect();
    env.model.queue_replies([oversized]);
    assert_turn_error_contains(&run_turn(env.build_client()), &["limit of 16 MiB"]);
    assert_eq!(env.model.list_requests().len(), 1);
}

#[test]
fn cost_uses_configured_or_built_in_prices_and_is_otherwise_absent() {
    let env = TestEnv::new();
    let usage = MockUsage { prompt: 300_000, cached: 200_000, completion: 100_000, reasoning: 0 };
    env.model.set_responder(move |_| reply_text("ok").with_usage(usage));
    env.write_config(
        "[providers.deepseek.models]
         mine = { window = 9000000, price = { input = 10, cached = 5, output = 20 } }
         unpriced.window = 9000000",
    );
    let get_cost = |model| {
        let turn = run_turn(env.build_client().with_args(["--model", model]));
        turn.list_updates_of_kind("usage_update").last().unwrap()["cost"]["amount"].as_f64()
    };
    assert_eq!(get_cost("mine"), Some(4.0));
    for name in ["deepseek-flash", "deepseek-v4-flash"] {
        let flash_cost = get_cost(name).unwrap();
        let peak_cost = 0.03 + 0.0012 + 0.12;
        assert!(
            [peak_cost, peak_cost / 2.0].iter().any(|cost| (cost - flash_cost).abs() < 1e-9),
            "{flash_cost}"
        );
    }
    assert_eq!(get_cost("unpriced"), None);
}
