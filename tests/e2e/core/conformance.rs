//! Requirements of ACP's official test kit, `acp-tck`, that neither the test client's frame
//! validation nor a feature's tests cover. Each test's comment lists the requirement ids.

use baleen_testkit::{
    MockReply, TestClient, TestClientResponse, TestEnv, Value, json, reply_text, reply_tool_call,
};

use super::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FOUND};

const PROFILES: [&str; 3] = ["editor", "harness", "automation"];

/// Returns params for `session_id` that are well-formed for any method.
fn build_session_params(session_id: &str) -> Value {
    json!({
        "sessionId": session_id, "cwd": "/", "mcpServers": [], "prompt": [build_text_block("Hello.")],
        "modeId": "plan", "configId": "mode", "value": "plan",
    })
}

fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Creates a session, runs one turn, closes the session and returns its id.
fn create_closed_session(client: &TestClient) -> String {
    let session = client.create_session();
    session.run_prompt("Hello.");
    session.call_method("session/close", json!({}));
    session.id
}

/// INIT-004, SESSION-001, SESSION-002, AUTH-005.
#[test]
fn every_profile_reports_agent_info_and_creates_unique_session_ids_without_a_key() {
    let env = TestEnv::new().without_env("DEEPSEEK_API_KEY");
    for profile in PROFILES {
        let client = env.build_client().with_profile(profile).start_client();
        let agent = json!({"name": "baleen", "title": "Baleen", "version": baleen_proto::VERSION});
        assert_eq!(client.get_initialize_result()["agentInfo"], agent);
        let first_id = client.create_session().id;
        let second_id = client.create_session().id;
        assert!(!first_id.is_empty() && first_id != second_id);
    }
}

/// ERROR-005.
#[test]
fn a_request_before_initialize_is_invalid() {
    let client = TestEnv::new().build_client().spawn_shim();
    for method in ["authenticate", "session/new", "session/prompt", "session/close"] {
        assert_eq!(
            client.send_request(method, build_session_params("s")).unwrap_err().code,
            INVALID_REQUEST
        );
    }
}

/// ERROR-006, and AUTH-004, AUTH-007 and ARCHIVE, which apply only to an agent that advertises them.
#[test]
fn a_method_is_served_if_and_only_if_it_is_advertised() {
    let env = TestEnv::new();
    for profile in PROFILES {
        let client = env.build_client().with_profile(profile).start_client();
        let advertised = client.get_initialize_result()["agentCapabilities"].take();
        let session_methods = ["list", "resume", "fork", "close", "delete", "archive"]
            .map(|name| (format!("session/{name}"), &advertised["sessionCapabilities"][name]));
        let other_methods = [
            ("session/load".into(), &advertised["loadSession"]),
            ("logout".into(), &advertised["auth"]["logout"]),
            ("auth/status".into(), &advertised["auth"]["status"]),
        ];
        for (method, capability) in session_methods.into_iter().chain(other_methods) {
            let response = client.send_request(&method, build_session_params("unknown"));
            let is_served = !response.is_err_and(|error| error.code == METHOD_NOT_FOUND);
            let is_advertised = capability.is_object() || *capability == true;
            assert_eq!(is_served, is_advertised, "{method} in {profile}");
        }
    }
}

/// ERROR-003, ERROR-004.
#[test]
fn an_unknown_or_closed_session_is_not_found_and_the_error_data_has_its_id() {
    let client = TestEnv::new().build_client().start_client();
    let closed_id = create_closed_session(&client);
    let active_methods = ["prompt", "set_mode", "set_config_option"];
    let stored_methods = ["load", "resume", "fork"];
    for (session, methods) in
        [(&*closed_id, active_methods), ("unknown", active_methods), ("unknown", stored_methods)]
    {
        for method in methods {
            let error = client
                .send_request(&format!("session/{method}"), build_session_params(session))
                .unwrap_err();
            let expected = (NOT_FOUND, json!({"sessionId": session}));
            assert_eq!((error.code, error.data), expected, "{method}");
        }
    }
}

/// CLOSE-001, CLOSE-003, DELETE-001, DELETE-002, DELETE-003, LIST-001.
#[test]
fn close_and_delete_are_idempotent_and_accept_unknown_sessions() {
    let client = TestEnv::new().build_client().start_client();
    let closed_id = create_closed_session(&client);
    for (method, expected_count) in [("session/close", 1), ("session/delete", 0)] {
        for session in [&closed_id, &closed_id, "unknown"] {
            assert_eq!(client.call_method(method, json!({"sessionId": session})), json!({}));
        }
        let page = client.call_method("session/list", json!({}));
        assert_eq!(page["sessions"].as_array().unwrap().len(), expected_count);
    }
}

/// LIST-002, LIST-003.
#[test]
fn the_session_list_of_an_unused_directory_is_empty_and_an_unknown_cursor_is_invalid() {
    let client = TestEnv::new().build_client().start_client();
    create_closed_session(&client);
    assert_eq!(
        client.call_method("session/list", json!({"cwd": "/unused"})),
        json!({"sessions": []})
    );
    let response = client.send_request("session/list", json!({"cursor": "made-up"}));
    assert_eq!(response.unwrap_err().code, INVALID_PARAMS);
}

/// SYSPROMPT-002, SYSPROMPT-003.
#[test]
fn an_invalid_system_prompt_opens_no_session() {
    let client = TestEnv::new().build_client().start_client();
    let stored_session = client.get_session_handle(&create_closed_session(&client));
    let link = json!({"type": "resource_link", "name": "rules", "uri": "file:///rules.md"});
    for (mode, block) in [("_unsupported", build_text_block("Be brief.")), ("append", link)] {
        for method in ["session/new", "session/load", "session/resume", "session/fork"] {
            let prompt = json!({"mode": mode, "content": [block]});
            let params = json!({"cwd": "/", "mcpServers": [], "systemPrompt": prompt});
            assert_eq!(
                stored_session.send_request(method, params).unwrap_err().code,
                INVALID_PARAMS
            );
            assert_eq!(stored_session.run_prompt("Hello?").get_error().code, NOT_FOUND);
        }
    }
}

/// ADDDIRS-001.
#[test]
fn additional_directories_are_accepted_only_if_absolute() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let session =
        client.create_session_with_params(json!({"additionalDirectories": [env.get_home()]}));
    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");

    let relative = json!({"cwd": "/", "mcpServers": [], "additionalDirectories": ["lib"]});
    assert_eq!(client.send_request("session/new", relative).unwrap_err().code, INVALID_PARAMS);
}

/// SESSION-003, SESSION-004, SESSION-006.
#[test]
fn the_environment_of_an_mcp_server_is_never_echoed_to_the_client() {
    const SECRET: &str = "only-for-the-server";
    let env = TestEnv::new();
    let server = env.create_fixture("fx").with_env("SETTING", SECRET);
    let mut invalid_entry = server.to_acp_entry();
    invalid_entry["name"] = json!("broken");
    invalid_entry["command"] = json!("/no/such/program");
    let servers = json!([server.to_acp_entry(), invalid_entry]);
    env.model
        .queue_replies([reply_tool_call("fx__echo", json!({"text": "ping"})), reply_text("Done.")]);
    let client = env.build_client().start_client();

    let session = client.create_session_with_params(json!({"mcpServers": servers}));
    session.run_prompt("Echo.");
    let command_line = env.read_file(format!("/proc/{}/cmdline", server.list_started_pids()[0]));
    client.call_method("session/list", json!({}));
    client.open_session("session/load", json!({"sessionId": session.id, "mcpServers": servers}));
    client.close_stdin_and_wait();

    assert_eq!(server.list_calls().len(), 1);
    for output in
        [json!(client.list_frames()).to_string(), client.get_stderr(), command_line, env.read_log()]
    {
        assert!(!output.contains(SECRET), "{output}");
    }
}

/// MODES-001, MODES-002, CONFIG-001, CONFIG-002, CONFIG-003.
#[test]
fn every_advertised_mode_and_value_can_be_set_and_the_response_lists_all_options() {
    let session = TestEnv::new().build_client().start_client().create_session();
    let to_vec = |value: &Value| value.as_array().unwrap().clone();
    let modes = to_vec(&session.open_result["modes"]["availableModes"]);
    assert!(modes.iter().any(|mode| mode["id"] == session.open_result["modes"]["currentModeId"]));
    for mode in modes {
        assert_eq!(
            session.call_method("session/set_mode", json!({"modeId": mode["id"]})),
            json!({})
        );
    }

    let advertised = to_vec(&session.open_result["configOptions"]);
    let list_ids =
        |options: &[Value]| Value::from_iter(options.iter().map(|option| option["id"].clone()));
    for (index, option) in advertised.iter().enumerate() {
        assert_eq!(option["type"], "select");
        let choices = to_vec(&option["options"]);
        assert!(choices.iter().any(|choice| choice["value"] == option["currentValue"]), "{option}");
        for choice in choices {
            let params = json!({"configId": option["id"], "value": choice["value"]});
            let current_options =
                to_vec(&session.call_method("session/set_config_option", params)["configOptions"]);
            assert_eq!(list_ids(&current_options), list_ids(&advertised));
            assert_eq!(current_options[index]["currentValue"], choice["value"]);
        }
    }
}

/// ERROR-001, ERROR-007.
#[test]
fn an_unadvertised_mode_option_or_value_is_invalid() {
    let session = TestEnv::new().build_client().start_client().create_session();
    for (method, params) in [
        ("session/set_mode", json!({"modeId": "_other"})),
        ("session/set_mode", json!({"value": "plan"})),
        ("session/set_config_option", json!({"value": "plan"})),
        ("session/set_config_option", json!({"configId": "_other", "value": "plan"})),
        ("session/set_config_option", json!({"configId": "mode", "value": "_other\nline"})),
        ("session/set_config_option", json!({"configId": "model", "value": "_other"})),
        ("session/set_config_option", json!({"configId": "effort", "value": "_other"})),
    ] {
        assert_eq!(session.send_request(method, params).unwrap_err().code, INVALID_PARAMS);
    }
}

/// PROMPTCAP-001, PROMPTCAP-003, and PROMPTCAP-002, which applies only to an agent that accepts audio.
#[test]
fn a_prompt_accepts_each_advertised_content_type() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let advertised = json!({"image": true, "embeddedContext": true, "audio": false});
    assert_eq!(
        client.get_initialize_result()["agentCapabilities"]["promptCapabilities"],
        advertised
    );
    let build_resource = |field: &str, content| {
        let resource = json!({"uri": "file:///a", field: content});
        json!({"type": "resource", "resource": resource})
    };
    for (block, expected) in [
        (json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0K"}), "base64,iVBORw0K"),
        (build_resource("text", "krill"), "krill"),
        (build_resource("blob", "a3JpbGw="), "krill"),
        (build_resource("blob", "//79"), "neither text nor an image"),
    ] {
        assert_eq!(
            client
                .create_session()
                .run_prompt(json!([build_text_block("Look."), block]))
                .get_stop_reason(),
            "end_turn"
        );
        let sent = env.model.get_last_request().get_messages().last().unwrap().to_string();
        assert!(sent.contains(expected), "{sent}");
    }
    let audio = json!([{"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]);
    assert_eq!(client.create_session().run_prompt(audio).get_error().code, INVALID_PARAMS);
}

/// META-001.
#[test]
fn meta_fields_accept_arbitrary_json() {
    let client = TestEnv::new()
        .build_client()
        .with_initialize_params(json!({"_meta": {"a": [1]}}))
        .start_client();
    let session =
        client.create_session_with_params(json!({"_meta": {"sessionTitle": {"en": "Whales"}}}));
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    for meta in [json!({"traceparent": parent, "b": {}}), json!({"traceparent": 7}), Value::Null] {
        let turn = session
            .start_prompt_with_params(
                json!({"prompt": [build_text_block("Hello.")], "_meta": meta}),
            )
            .wait_for_completion();
        assert_eq!(turn.get_stop_reason(), "end_turn");
    }
}

/// PERM-001, PERM-002, and PROMPT-004 and CLIENTCAP-001, which the test client checks in each frame.
#[test]
fn a_file_is_written_only_if_the_client_selects_an_allow_option() {
    let build_selection =
        |id| TestClientResponse::from(json!({"outcome": {"outcome": "selected", "optionId": id}}));
    for (response, is_written) in [
        (build_selection("allow-once"), true),
        (build_selection("reject-once"), false),
        (build_selection("never-offered"), false),
        (json!({"outcome": {"outcome": "_later"}}).into(), false),
        (TestClientResponse::Error(-32603, "The dialog broke.".into()), false),
    ] {
        let env = TestEnv::new();
        let write = reply_tool_call("write_file", json!({"path": "new.txt", "content": "krill"}));
        env.model.queue_replies([write, reply_text("Done.")]);
        let client = env
            .build_client()
            .with_handler("session/request_permission", move |_| response.clone());

        let turn = client.start_client().create_session().run_prompt("Write it.");

        assert_eq!(
            (turn.list_permission_requests().len(), turn.get_stop_reason()),
            (1, "end_turn")
        );
        assert_eq!(env.get_workspace().join("new.txt").exists(), is_written);
    }
}

/// The schema's `StopReason`.
#[test]
fn a_refusal_turn_is_excluded_from_later_requests_even_after_a_load() {
    let env = TestEnv::new();
    env.model.queue_replies([
        reply_text("Yes."),
        reply_text("Well").with_finish_reason("content_filter"),
    ]);
    let session = env.build_client().start_client().create_session();
    session.run_prompt("One.");

    assert_eq!(session.run_prompt("Two.").get_stop_reason(), "refusal");

    session.run_prompt("Three.");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["One.", "Three."]);
    session
        .client
        .open_session("session/load", json!({"sessionId": session.id}))
        .run_prompt("Four.");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["One.", "Three.", "Four."]);
}

/// The schema's `ToolCall`.
#[test]
fn tool_call_ids_are_unique_in_a_session_even_after_the_history_is_cleared() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    let run_tool_call = || {
        let search = MockReply::new_completion().add_raw_tool_call(
            Some("call_0"),
            "glob",
            r#"{"pattern":"*"}"#,
        );
        env.model.queue_replies([search, reply_text("Done.")]);
        session.run_prompt("Look.").list_tool_calls()[0]["toolCallId"].clone()
    };
    let first_id = run_tool_call();
    session.run_prompt("/clear");
    assert_ne!(run_tool_call(), first_id);
}
