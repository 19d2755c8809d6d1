//! The caps on connections, sessions and processes.

use baleen_testkit::{
    TestEnv, TestSession, assert_contains_all, json, reply_text, reply_tool_call,
};

#[test]
fn a_client_over_the_cap_is_rejected_and_control_requests_still_succeed() {
    let env = TestEnv::new();
    env.write_config("[limits]\nconnections = 2");
    let [remaining, closing] = [(); 2].map(|()| env.build_client().start_client().create_session());

    let rejected = env.run_baleen(&["run", "Hello."]);
    assert_ne!(rejected.code, Some(0));
    assert_contains_all(&rejected.stderr, &["cap of 2 clients", "`connections` under [limits]"]);
    assert_eq!(env.get_status()["connections"].as_array().unwrap().len(), 2);
    assert_eq!(remaining.run_prompt("Hello.").get_text(), "ok");

    closing.client.close_stdin_and_wait();
    assert_eq!(
        env.build_client().start_client().create_session().run_prompt("Hello.").get_text(),
        "ok"
    );
}

#[test]
fn a_session_over_the_cap_is_rejected_until_another_closes() {
    let env = TestEnv::new();
    env.write_config("[limits]\nsessions = 2");
    let [remaining, closing] = [(); 2].map(|()| env.build_client().start_client().create_session());

    let params = json!({"cwd": env.get_workspace(), "mcpServers": []});
    let error = remaining.client.send_request("session/new", params).unwrap_err();
    assert_contains_all(&error.message, &["cap of 2 sessions", "`sessions` under [limits]"]);
    assert_eq!(remaining.run_prompt("Hello.").get_text(), "ok");

    closing.call_method("session/close", json!({}));
    assert_eq!(remaining.client.create_session().run_prompt("Hello.").get_text(), "ok");
}

#[test]
fn a_process_over_the_cap_fails_its_tool_call_until_another_exits() {
    let env = TestEnv::new();
    env.write_config("[limits]\nprocesses = 1");
    let call_counter = |session: &TestSession| {
        env.model.queue_replies([reply_tool_call("fx__counter", json!({})), reply_text("Done.")]);
        session.run_prompt("Count.").get_stop_reason();
        env.model.get_last_request().get_last_tool_result().unwrap()
    };
    let server = env.create_fixture("fx");
    let client = env.build_client().start_client();
    let [first, second] = [(); 2].map(|()| client.create_session_with_servers([&server]));
    assert_eq!(call_counter(&first), "1");
    assert_contains_all(&call_counter(&second), &["limit of 1", "`processes` under [limits]"]);
    assert_eq!(call_counter(&first), "2");

    first.call_method("session/close", json!({}));
    assert_eq!(call_counter(&second), "1");
}
