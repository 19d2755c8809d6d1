//! Invalid input gets the specified error, which echoes no params and fails only that request.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use baleen_testkit::{
    ReplyGate, TestClientResponse, TestEnv, Value, json, reply_text, reply_tool_call,
    wait_for_value,
};

use super::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, get_first_error};

/// Appears in the params of each invalid frame, and must not appear in any output.
const SECRET: &str = "hunter2";
const MAX_FRAME_BYTES: usize = 32 << 20;

/// Sends `line` during a turn, and asserts that it gets exactly one error, with `id` and one of `codes`.
#[track_caller]
fn assert_line_rejected(line: impl AsRef<[u8]>, id: Value, codes: &[i64]) {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Still ").wait_at_gate(&gate).add_text("here.")]);
    let client = env.build_client().start_client();
    let pending_turn = client.create_session().start_prompt("Hello.");
    gate.wait_for_blocked_reply();

    client.send_raw([line.as_ref(), b"\n"].concat());
    client.wait_for_frame("an error", |frame| frame.get("error").is_some());
    gate.release_replies();

    assert_eq!(pending_turn.wait_for_completion().get_text(), "Still here.");
    assert_eq!(client.close_stdin_and_wait(), Some(0));
    let errors: Vec<_> =
        client.list_frames().into_iter().filter(|frame| frame.get("error").is_some()).collect();
    let [error] = &errors[..] else { panic!("expected one error: {errors:?}") };
    assert_eq!(error["id"], id, "{error}");
    assert!(codes.iter().any(|&code| error["error"]["code"] == code), "{error}");
    for output in [error.to_string(), client.get_stderr(), env.read_log()] {
        assert!(!output.contains(SECRET), "{output}");
    }
}

fn format_request(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":"bad","method":"{method}","params":{params}}}"#)
}

#[test]
fn text_that_is_not_json_is_a_parse_error() {
    assert_line_rejected(format!("my password is {SECRET}"), Value::Null, &[PARSE_ERROR]);
    assert_line_rejected(
        format!(r#"{{"jsonrpc":"2.0","params":"{SECRET}"#),
        Value::Null,
        &[PARSE_ERROR],
    );
}

#[test]
fn bytes_that_are_not_utf8_are_a_parse_error() {
    let mut line =
        format_request("session/new", &format!(r#"{{"cwd":"/{SECRET}?"}}"#)).into_bytes();
    *line.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xff;
    assert_line_rejected(line, Value::Null, &[PARSE_ERROR]);
}

#[test]
fn a_client_line_in_envelope_format_is_a_parse_error() {
    assert_line_rejected(r#"!{"type":"end"}"#, Value::Null, &[PARSE_ERROR]);
}

#[test]
fn json_that_is_not_a_request_object_is_an_invalid_request() {
    assert_line_rejected("[]", Value::Null, &[INVALID_REQUEST]);
    assert_line_rejected(format!("\"{SECRET}\""), Value::Null, &[INVALID_REQUEST]);
    assert_line_rejected(r#"{"jsonrpc":"2.0","id":"bad"}"#, json!("bad"), &[INVALID_REQUEST]);
    assert_line_rejected(
        r#"{"jsonrpc":"1.0","id":"bad","method":"x"}"#,
        json!("bad"),
        &[INVALID_REQUEST],
    );
}

#[test]
fn params_over_the_depth_limit_are_rejected() {
    let nested = format!("{}\"{SECRET}\"{}", "[".repeat(200_000), "]".repeat(200_000));
    let params = format!(r#"{{"cwd":"/","mcpServers":[],"_meta":{{"systemPrompt":{nested}}}}}"#);
    assert_line_rejected(
        format_request("session/new", &params),
        json!("bad"),
        &[PARSE_ERROR, INVALID_PARAMS],
    );
}

#[test]
fn an_oversized_frame_gets_an_error_with_its_request_id() {
    let params = format!("\"{SECRET}{}\"", "x".repeat(MAX_FRAME_BYTES));
    assert_line_rejected(
        format_request("session/prompt", &params),
        json!("bad"),
        &[INVALID_REQUEST],
    );
}

#[test]
fn an_unknown_method_is_not_found() {
    let params = format!(r#"{{"key":"{SECRET}"}}"#);
    assert_line_rejected(
        format_request("session/teleport", &params),
        json!("bad"),
        &[METHOD_NOT_FOUND],
    );
    assert_line_rejected(
        format_request("_vendor/extension", &params),
        json!("bad"),
        &[METHOD_NOT_FOUND],
    );
}

#[test]
fn params_with_wrong_types_or_missing_fields_are_invalid() {
    for (method, params) in [
        ("session/new", json!(SECRET)),
        ("session/new", json!({"cwd": [SECRET], "mcpServers": []})),
        ("session/new", json!({"mcpServers": [], "key": SECRET})),
        ("session/prompt", json!({"sessionId": 7, "prompt": [{"type": SECRET}]})),
    ] {
        assert_line_rejected(
            format_request(method, &params.to_string()),
            json!("bad"),
            &[INVALID_PARAMS],
        );
    }
}

#[test]
fn a_malformed_response_fails_only_the_permission_request() {
    let env = TestEnv::new();
    let server = env.create_fixture("fx");
    env.model.queue_replies([reply_tool_call("fx__post", json!({})), reply_text("As you wish.")]);
    let client = env
        .build_client()
        .with_handler("session/request_permission", |_| TestClientResponse::Deferred)
        .start_client();
    let pending_turn = client.create_session_with_servers([&server]).start_prompt("Post.");
    let permission_request = client.wait_for_frame("a permission request", |frame| {
        frame["method"] == "session/request_permission"
    });

    client
        .send_raw(format!("{}\n", json!({"id": permission_request["id"], "result": "no version"})));

    assert_eq!(pending_turn.wait_for_completion().get_text(), "As you wish.");
    assert!(server.list_calls().is_empty());
    assert!(client.list_frames().iter().all(|frame| frame.get("error").is_none()));
}

#[test]
fn a_config_file_whose_path_is_not_unicode_is_read() {
    let env = TestEnv::new();
    let file = env.write_file(OsStr::from_bytes(b"caf\xe9.toml"), "model = \"from-the-file\"");

    env.build_client()
        .with_args(["--config".as_ref(), file.as_os_str()])
        .start_client()
        .create_session()
        .run_prompt("Hello.");

    assert_eq!(env.model.wait_for_request(0).body["model"], "from-the-file");
}

#[test]
fn a_frame_at_the_limit_is_served() {
    let client = TestEnv::new().build_client().start_client();
    let frame = format_request("session/new", r#"{"cwd":"/","mcpServers":[]}"#);
    let (start, end) = frame.split_at(1);

    client.send_raw(format!("{start}{}{end}\n", " ".repeat(MAX_FRAME_BYTES - frame.len())));

    let response = client.wait_for_frame("the response", |frame| frame["id"] == "bad");
    assert!(response["result"]["sessionId"].is_string(), "{response}");
}

#[test]
fn an_unterminated_oversized_line_is_not_buffered() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let mebibyte = vec![b'x'; 1 << 20];
    for _ in 0..256 {
        client.send_raw(&mebibyte);
    }

    for pid in [client.get_pid(), env.wait_for_daemon_pid()] {
        let resident_mib = baleen_testkit::process::find_process(pid).unwrap().resident_kib >> 10;
        assert!(resident_mib < 128, "process {pid} uses {resident_mib} MiB");
    }
    client.send_raw("\n");
    assert_eq!(client.create_session().run_prompt("Hello.").get_text(), "ok");
}

#[test]
fn crlf_a_bom_blank_lines_and_a_missing_final_newline_are_accepted() {
    let client = TestEnv::new().build_client().spawn_shim();
    let initialize =
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}"#;
    client.send_raw(format!("\u{feff}{initialize}\r\n\r\n\n"));
    wait_for_value("the response", || client.list_frames().pop());
    client.send_raw(format_request("session/teleport", "{}"));

    assert_eq!(client.close_stdin_and_wait(), Some(0));

    let frames = client.list_frames();
    assert_eq!(frames.len(), 2, "{frames:?}");
    assert_eq!(frames[0]["result"]["protocolVersion"], 1);
    assert_eq!(frames[1]["error"]["code"], METHOD_NOT_FOUND);
}

#[test]
fn an_invalid_base_url_is_an_error_and_sends_no_model_request() {
    let env = TestEnv::new();
    let address = env.model.get_url().replace("http://", "");
    for url in ["not a url".into(), format!("ftp://{address}"), address] {
        // This proxy would receive a request that fell back to the default URL.
        let builder = env.build_client().with_env("HTTPS_PROXY", env.model.get_url());
        let error = get_first_error(&builder.with_env("DEEPSEEK_BASE_URL", url).spawn_shim());
        assert!(error.message.contains("DEEPSEEK_BASE_URL"), "{error:?}");
    }
    assert!(
        env.model.list_requests().is_empty() && env.model.list_non_completion_requests().is_empty()
    );
}

#[test]
fn a_config_error_is_reported_to_new_clients_and_does_not_affect_connected_ones() {
    let env = TestEnv::new();
    let running_session = env.build_client().start_client().create_session();

    env.write_config("\n[limits]\nsesions = 5\n");

    let message = get_first_error(&env.build_client().spawn_shim()).message;
    for expected in ["config.toml", "3", "sessions"] {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(running_session.run_prompt("Hello.").get_text(), "ok");
}
