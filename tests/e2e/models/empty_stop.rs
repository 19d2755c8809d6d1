//! A response that stops without text or tool calls.

use baleen_testkit::{MockReply, TestEnv, json, reply_reasoning, reply_text, reply_tool_call};

#[test]
fn an_empty_stop_after_tool_results_ends_the_turn() {
    for empty_reply in [MockReply::new_completion(), reply_reasoning("Nothing to add.")] {
        let env = TestEnv::new();
        let fixture = env.create_fixture("fx");
        env.model.queue_replies([reply_tool_call("post", json!({"text": "Hello."})), empty_reply]);
        let session = env
            .build_client()
            .with_profile("harness")
            .start_client()
            .create_session_with_servers([&fixture]);

        let turn = session.run_prompt("Greet them.");

        assert_eq!((turn.get_stop_reason(), turn.get_text().as_str()), ("end_turn", ""));
        assert_eq!((env.model.list_requests().len(), fixture.list_calls().len()), (2, 1));
        session.run_prompt("Next.");
        let request = env.model.wait_for_request(2);
        assert_eq!(request.list_tool_results().len(), 1, "the turn was rolled back");
        assert_eq!(request.list_texts("assistant"), ["", "[no content]"]);
    }
}

#[test]
fn an_empty_stop_after_the_reminder_to_post_ends_the_turn() {
    let env = TestEnv::new();
    env.write_config("remind_to_post = true");
    env.model.queue_replies([reply_text("No reply is needed."), MockReply::new_completion()]);

    let turn = env
        .build_client()
        .with_profile("harness")
        .start_client()
        .create_session()
        .run_prompt("For your information.");

    assert_eq!((turn.get_stop_reason(), env.model.list_requests().len()), ("end_turn", 2));
}

#[test]
fn an_empty_body_after_tool_results_and_an_empty_stop_after_a_prompt_are_retried() {
    let env = TestEnv::new();
    let search = reply_tool_call("glob", json!({"pattern": "*"}));
    env.model.queue_replies([
        search,
        MockReply::from_bytes(200, ""),
        reply_text("first"),
        MockReply::new_completion(),
        reply_text("second"),
    ]);
    let session = env.build_client().start_client().create_session();

    assert_eq!(
        ["One.", "Two."].map(|prompt| session.run_prompt(prompt).get_text()),
        ["first", "second"]
    );
}
