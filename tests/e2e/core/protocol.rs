//! ACP's rules for ids, versions, sessions and prompts.

use baleen_testkit::{ReplyGate, TestEnv, Value, json, reply_text};

use super::INVALID_PARAMS;

#[test]
fn initialize_returns_version_1_for_any_requested_version() {
    let env = TestEnv::new();
    for version in [0, 1, 2, 65535] {
        let client = env
            .build_client()
            .with_initialize_params(json!({"protocolVersion": version}))
            .start_client();
        assert_eq!(client.get_initialize_result()["protocolVersion"], 1);
    }
}

#[test]
fn request_ids_are_echoed_unchanged() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let params = json!({"cwd": env.get_workspace(), "mcpServers": []});
    for id in [json!(0), json!(-7), json!(i64::MAX), json!("0"), json!(""), json!("\"ü\n")] {
        client
            .start_request_with_id(id, "session/new", params.clone())
            .wait_for_response()
            .unwrap();
    }
}

#[test]
fn pipelined_requests_all_get_responses_before_the_shim_exits() {
    let env = TestEnv::new();
    let client = env.build_client().spawn_shim();
    let initialize = client.start_request("initialize", json!({"protocolVersion": 1}));
    let open_request =
        client.start_request("session/new", json!({"cwd": env.get_workspace(), "mcpServers": []}));

    assert_eq!(client.close_stdin_and_wait(), Some(0));

    assert_eq!(initialize.wait_for_response().unwrap()["protocolVersion"], 1);
    assert!(open_request.has_response());
}

#[test]
fn notifications_get_no_response() {
    let client = TestEnv::new().build_client().start_client();
    client.send_notification("no/such_method", json!({}));
    client.send_notification("session/cancel", json!({"sessionId": "unknown"}));
    client.send_notification("session/cancel", json!({"sessionId": 7}));
    client.send_notification("$/cancel_request", json!({"requestId": 99}));
    client.send_notification("_vendor/news", json!({}));
    client.send_notification("mcp/message", json!({"requestId": 1, "method": "ping"}));

    client.create_session();

    let responses = client.list_frames().into_iter().filter(|frame| frame.get("id").is_some());
    assert_eq!(responses.count(), 2, "only initialize and session/new get a response");
}

#[test]
fn authenticate_accepts_an_advertised_method() {
    let client = TestEnv::new().build_client().start_client();
    client.call_method(
        "authenticate",
        json!({"methodId": client.get_initialize_result()["authMethods"][0]["id"]}),
    );
    assert_eq!(client.create_session().run_prompt("Hello.").get_text(), "ok");
}

#[test]
fn login_methods_are_advertised_only_if_the_client_supports_them() {
    let env = TestEnv::new();
    let list_auth_methods = |capabilities| {
        let methods = env
            .build_client()
            .with_capabilities(capabilities)
            .start_client()
            .get_initialize_result();
        let methods = methods["authMethods"].as_array().unwrap().iter();
        Value::from_iter(methods.map(|method| {
            let legacy_args = &method["_meta"]["terminal-auth"]["args"];
            json!([method["id"], method["type"], method["args"], legacy_args])
        }))
    };
    let api_key_method = json!(["api-key", null, null, null]);

    assert_eq!(list_auth_methods(json!({})), json!([api_key_method]));
    let login = json!(["login", "terminal", ["--login"], null]);
    assert_eq!(
        list_auth_methods(json!({"auth": {"terminal": true}})),
        json!([login, api_key_method])
    );
    let login = json!(["login", null, null, ["login"]]);
    assert_eq!(
        list_auth_methods(json!({"_meta": {"terminal-auth": true}})),
        json!([login, api_key_method])
    );
}

#[test]
fn cancelling_an_idle_session_does_not_affect_its_next_turn() {
    let session = TestEnv::new().build_client().start_client().create_session();
    session.cancel_turn();
    assert_eq!(session.run_prompt("Hello.").get_stop_reason(), "end_turn");
}

#[test]
fn a_cancel_immediately_after_its_prompt_takes_effect() {
    let env = TestEnv::new();
    env.model.set_responder(|_| reply_text("Wait.").wait_for_disconnect());
    let session = env.build_client().start_client().create_session();
    for _ in 0..20 {
        let pending_turn = session.start_prompt("Hello.");
        session.cancel_turn();
        assert_eq!(pending_turn.wait_for_completion().get_stop_reason(), "cancelled");
    }
}

#[test]
fn cancel_request_cancels_a_prompt() {
    let env = TestEnv::new();
    env.model.queue_replies([reply_text("Wait.").wait_for_disconnect()]);
    let session = env.build_client().start_client().create_session();
    let pending_turn = session.start_prompt("Hello.");
    session.wait_for_text("Wait.");

    session
        .client
        .send_notification("$/cancel_request", json!({"requestId": pending_turn.request.id}));

    assert_eq!(pending_turn.wait_for_completion().get_stop_reason(), "cancelled");
    assert!(env.model.wait_for_request(0).was_abandoned());
}

#[test]
fn a_second_prompt_fails_and_leaves_the_first_running() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("First.").wait_at_gate(&gate)]);
    let session = env.build_client().start_client().create_session();
    let first_turn = session.start_prompt("One.");

    let second_turn = session.run_prompt("Two.");
    gate.release_replies();

    assert_eq!(second_turn.get_error().message, "a prompt is already in flight for this session");
    assert_eq!(first_turn.wait_for_completion().get_text(), "First.");
    session.run_prompt("Three.");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["One.", "Three."]);
}

#[test]
fn a_relative_directory_and_an_empty_prompt_are_invalid_params() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let response = client.send_request("session/new", json!({"cwd": "src", "mcpServers": []}));
    assert_eq!(response.unwrap_err().code, INVALID_PARAMS);

    let session = client.create_session();
    for empty_prompt in [json!([]), json!("")] {
        assert_eq!(session.run_prompt(empty_prompt).get_error().code, INVALID_PARAMS);
    }
    assert!(env.model.list_requests().is_empty());
}

#[test]
fn a_resource_link_becomes_a_bracketed_reference() {
    let env = TestEnv::new();
    env.build_client().start_client().create_session().run_prompt(json!([
        {"type": "text", "text": "Explain "},
        {"type": "resource_link", "name": "main.rs", "uri": "file:///src/main.rs"},
    ]));

    let prompt = env.model.wait_for_request(0).get_last_prompt();
    let (text, reference) = prompt.split_once('[').unwrap();
    assert_eq!(text.trim(), "Explain");
    assert!(reference.contains("/src/main.rs") && reference.contains(']'), "{prompt}");
}

#[test]
fn a_new_session_does_not_wait_for_its_mcp_server() {
    let env = TestEnv::new();
    let start_file = env.get_root().join("may-start");
    let server =
        env.create_fixture("fx").with_arg(format!("--start-after={}", start_file.display()));

    let session = env.build_client().start_client().create_session_with_servers([&server]);
    assert!(server.list_received("tools/list").is_empty());

    env.write_file(start_file, "");
    session.run_prompt("Hello.");
    assert!(env.model.wait_for_request(0).list_tool_names().contains(&"fx__echo"));
}

#[test]
fn slash_commands_are_announced_after_the_new_session_and_again_at_its_first_prompt() {
    let is_announcement = |update: &Value| update["sessionUpdate"] == "available_commands_update";
    let session = TestEnv::new().build_client().start_client().create_session();
    session.wait_for_update("the commands", is_announcement);

    let frames = session.client.list_frames();
    let response_index =
        frames.iter().position(|frame| frame["result"]["sessionId"] == *session.id);
    let announcement_index =
        frames.iter().position(|frame| is_announcement(&frame["params"]["update"]));
    assert!(response_index < announcement_index, "{frames:?}");

    let count_announcements =
        |prompt| session.run_prompt(prompt).list_updates_of_kind("available_commands_update").len();
    assert_eq!([count_announcements("One."), count_announcements("Two.")], [1, 0]);
}

#[test]
fn a_system_prompt_is_accepted_in_all_four_formats() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let text = "Answer as a whale would.";
    for params in [
        json!({"systemPrompt": {"mode": "append", "content": [{"type": "text", "text": text}]}}),
        json!({"systemPrompt": text}),
        json!({"_meta": {"systemPrompt": text}}),
        json!({"_meta": {"systemPrompt": {"append": text}}}),
    ] {
        client.create_session_with_params(params.clone()).run_prompt("Hello.");
        assert!(env.model.get_last_request().get_system_prompt().contains(text), "{params}");
    }
}

#[test]
fn a_system_prompt_can_override_the_built_in_one_and_an_unknown_mode_is_rejected() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let params = |mode| {
        let prompt = json!({"mode": mode, "content": [{"type": "text", "text": "Be a whale."}]});
        json!({"cwd": env.get_workspace(), "mcpServers": [], "systemPrompt": prompt})
    };
    let [appended, overridden] = ["append", "override"].map(|mode| {
        client.create_session_with_params(params(mode)).run_prompt("Hello.");
        env.model.get_last_request().get_system_prompt()
    });

    let built_in = appended.lines().next().unwrap();
    assert!(overridden.contains("Be a whale.") && !overridden.contains(built_in), "{overridden}");
    assert_eq!(
        client.send_request("session/new", params("merge")).unwrap_err().code,
        INVALID_PARAMS
    );
}

#[test]
fn a_quiet_client_gets_warnings_but_no_settings_summary_on_stderr() {
    let env = TestEnv::new().with_env("DEEPSEEK_MAX_RETRIES", "many");
    for is_quiet in [false, true] {
        let capabilities = json!({"_meta": {"baleen/quiet": is_quiet}});
        let client = env.build_client().with_capabilities(capabilities).start_client();
        client.close_stdin_and_wait();

        let stderr = client.get_stderr();
        assert!(stderr.contains("[warning] "), "{stderr}");
        assert_eq!(stderr.contains("[config] model="), !is_quiet, "{stderr}");
    }
}

#[test]
fn a_quiet_client_gets_a_config_error_only_in_the_response() {
    let env = TestEnv::new();
    let _first_client = env.build_client().start_client();
    env.write_config("[limits]\nsesions = 5\n");
    for is_quiet in [false, true] {
        let client = env.build_client().spawn_shim();
        let capabilities = json!({"_meta": {"baleen/quiet": is_quiet}});
        let params = json!({"protocolVersion": 1, "clientCapabilities": capabilities});

        let error = client.send_request("initialize", params).unwrap_err();
        client.close_stdin_and_wait();

        assert!(error.message.contains("config.toml"), "{error:?}");
        assert_eq!(client.get_stderr().contains("[error] "), !is_quiet);
    }
}
