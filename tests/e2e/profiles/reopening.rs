//! The state that a session retains when a client loads, resumes or forks it.

use baleen_testkit::{TestEnv, json, reply_tool_call};

const METHODS: [&str; 3] = ["session/fork", "session/load", "session/resume"];

#[test]
fn a_reopened_session_keeps_its_mode_unless_that_is_full_access() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    for (mode, expected) in [("full-access", "ask"), ("plan", "plan")] {
        for method in METHODS {
            let session = client.create_session();
            session.call_method("session/set_mode", json!({"modeId": mode}));
            session.run_prompt("Go.");
            let reopened = client.open_session(method, json!({"sessionId": session.id}));
            assert_eq!(reopened.open_result["modes"]["currentModeId"], expected, "{method}");
        }
    }
}

#[test]
fn a_continued_run_does_not_inherit_full_access() {
    let env = TestEnv::new();
    env.run_baleen(&["run", "--mode", "full-access", "hi"]).expect_success();
    let create_file = || reply_tool_call("shell", json!({"command": "touch made.txt"}));

    env.model.queue_replies([create_file()]);
    env.run_baleen(&["run", "-c", "Go."]);
    assert!(!env.get_workspace().join("made.txt").exists());

    env.model.queue_replies([create_file()]);
    env.run_baleen(&["run", "-c", "--mode", "full-access", "Go."]).expect_success();
    assert!(env.get_workspace().join("made.txt").exists());
}

#[test]
fn clear_keeps_the_system_prompt_of_an_earlier_request() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    for method in METHODS {
        let session =
            client.create_session_with_params(json!({"systemPrompt": "Answer in French."}));
        session.run_prompt("Go.");
        let reopened = client.open_session(method, json!({"sessionId": session.id}));
        reopened.call_method("session/set_mode", json!({"modeId": "accept-edits"}));
        env.run_baleen(&["restart"]).expect_success();

        reopened.run_prompt("/clear");
        reopened.run_prompt("Again.");

        assert_eq!(
            env.model.get_last_request().get_system_prompt(),
            env.model.wait_for_request(0).get_system_prompt(),
            "{method}"
        );
    }
}

#[test]
fn a_cwd_change_keeps_the_latest_system_prompt_and_its_replace_flag() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let session = client.create_session_with_params(json!({"systemPrompt": "Old."}));
    session.run_prompt("Go.");
    let meta = json!({"systemPrompt": "Only this."});
    client.open_session("session/resume", json!({"sessionId": session.id, "_meta": meta}));

    let params = json!({"sessionId": session.id, "cwd": env.get_home()});
    client.open_session("session/resume", params).run_prompt("Again.");

    assert_eq!(env.model.get_last_request().get_system_prompt(), "Only this.");
}
