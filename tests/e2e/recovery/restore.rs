//! The next daemon restores sessions from the restore state in the hello.

use baleen_testkit::{TestEnv, json};

#[test]
fn a_session_with_large_params_is_restored_unless_it_was_closed() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let system_prompt = "Count the \"whales\".\n".repeat(20_000);
    let open_session = client.create_session_with_params(json!({"systemPrompt": system_prompt}));
    let closed_session = client.create_session_with_params(json!({"systemPrompt": system_prompt}));
    closed_session.call_method("session/close", json!({}));

    env.run_baleen(&["restart"]).expect_success();

    assert_eq!(open_session.run_prompt("Hello.").get_text(), "ok");
    assert!(env.model.get_last_request().get_system_prompt().contains(system_prompt.trim()));
    assert_eq!(closed_session.run_prompt("Hello.").get_error().code, -32002);
}

#[test]
fn a_session_that_only_ran_a_slash_command_reports_no_lost_history() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    assert_eq!(session.run_prompt("/status").get_stop_reason(), "end_turn");

    env.run_baleen(&["restart"]).expect_success();

    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    assert!(!session.client.get_stderr().contains("[warning]"), "{}", session.client.get_stderr());
}
