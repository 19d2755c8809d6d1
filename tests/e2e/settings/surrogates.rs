//! Escapes of unpaired surrogates, which JavaScript emits when it truncates a string inside a character.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use baleen_testkit::{
    TestClient, TestClientResponse, TestEnv, Value, WAIT_TIMEOUT, assert_contains_all, json,
    reply_text, reply_tool_call,
};

/// Returns `frame` as a line in which each `<lone>` is the escape of an unpaired surrogate.
fn encode_frame(frame: &Value) -> String {
    format!("{frame}\n").replace("<lone>", r"\ud83d")
}

/// Sends a request encoded by [`encode_frame`], and returns the response frame.
fn send_request(client: &TestClient, method: &str, params: Value) -> Value {
    let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
    client.send_raw(encode_frame(&request));
    client.wait_for_frame("the response", |frame| frame["id"] == method)
}

#[test]
fn a_lone_surrogate_in_params_becomes_the_replacement_character() {
    let env = TestEnv::new();
    let client = env.build_client().without_schema().spawn_shim();
    let client_info = json!({"name": "editor <lone>"});
    send_request(&client, "initialize", json!({"protocolVersion": 1, "clientInfo": client_info}));
    let params = json!({"cwd": env.get_workspace(), "systemPrompt": "Rule <lone>"});
    let session_id = &send_request(&client, "session/new", params)["result"]["sessionId"];
    let prompt = json!([{"type": "text", "text": "text <lone> 🐳"}]);

    let response =
        send_request(&client, "session/prompt", json!({"sessionId": session_id, "prompt": prompt}));

    assert_eq!(response["result"]["stopReason"], "end_turn", "{response}");
    let request = env.model.get_last_request();
    assert_eq!(request.get_last_prompt(), "text \u{fffd} 🐳");
    assert_contains_all(&request.get_system_prompt(), &["Rule \u{fffd}"]);
    assert_contains_all(&env.get_status().to_string(), &["editor \u{fffd}"]);
}

#[test]
fn an_invalid_field_after_a_lone_surrogate_is_the_one_reported() {
    let client = TestEnv::new().build_client().start_client();
    let response = send_request(&client, "session/new", json!({"cwd": "/<lone>", "mcpServers": 1}));
    assert_contains_all(response["error"]["message"].as_str().unwrap(), &["params.mcpServers"]);
}

#[test]
fn a_lone_surrogate_in_a_response_becomes_the_replacement_character() {
    let read_call = reply_tool_call("read_file", json!({"path": "a.txt"}));
    let write_call = reply_tool_call("write_file", json!({"path": "b.txt", "content": "new"}));
    for (tool_call, capability, field, value) in [
        (read_call, "readTextFile", "result", json!({"content": "buffer <lone>"})),
        (write_call, "writeTextFile", "error", json!({"code": -32603, "message": "buffer <lone>"})),
    ] {
        let env = TestEnv::new();
        env.write_file("a.txt", "saved");
        env.model.queue_replies([tool_call, reply_text("Done.")]);
        let builder = env.build_client().with_capabilities(json!({"fs": {capability: true}}));
        let builder = builder.with_handler("fs/read_text_file", |_| TestClientResponse::Deferred);
        let client = builder
            .with_handler("fs/write_text_file", |_| TestClientResponse::Deferred)
            .start_client();
        let pending_turn = client.create_session().start_prompt("Go.");
        let request = client.wait_for_frame("a file request", |frame| {
            frame["method"].as_str().is_some_and(|method| method.starts_with("fs/"))
        });

        client
            .send_raw(encode_frame(&json!({"jsonrpc": "2.0", "id": request["id"], field: value})));

        pending_turn.wait_for_completion();
        assert_contains_all(
            &env.model.get_last_request().get_last_tool_result().unwrap(),
            &["buffer \u{fffd}"],
        );
    }
}

#[test]
fn a_hello_may_have_a_lone_surrogate_and_a_request_id_is_returned_unchanged() {
    let env = TestEnv::new();
    let _client = env.build_client().start_client();
    let mut socket = UnixStream::connect(env.get_socket_path()).unwrap();
    socket.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
    let hello = json!({"type": "hello", "protocol": 1, "flags": {"label": "<lone>"}});
    let request = json!({"jsonrpc": "2.0", "id": "<lone>", "method": "session/list"});

    write!(socket, "!{}{}", encode_frame(&hello), encode_frame(&request)).unwrap();

    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    assert_contains_all(&lines.next().unwrap(), &[r#""type":"welcome""#]);
    assert_contains_all(&lines.next().unwrap(), &[r#""id":"\ud83d""#]);
}
