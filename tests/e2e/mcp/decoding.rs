//! Messages with invalid Unicode, invalid JSON or an unexpected shape, over each transport.

use baleen_testkit::{TestEnv, TestSession, json};

use super::raw_server::{McpTransportKind, RawMcpServer, TRANSPORTS};
use super::{assert_contains_all, call_tool_without_arguments, create_env};

fn open_session(env: &TestEnv, server: &RawMcpServer) -> TestSession {
    let client = env.build_client().with_env("MCP_TOOL_TIMEOUT_MS", "20000").start_client();
    client.create_session_with_servers([server.entry.clone()])
}

#[test]
fn invalid_unicode_becomes_the_replacement_character_in_every_message() {
    for transport in TRANSPORTS {
        let env = create_env();
        let server = RawMcpServer::start_on_transport(&env, transport);
        server.set_initialize_result(r#""instructions":"\ud83d""#);
        server.set_result("tools/list", r#"{"tools":[{"name":"tool","description":"a \udc33"}]}"#);
        let session = open_session(&env, &server);

        let result = r#"{"content":[{"type":"text","text":"text \ud83d"}],"structuredContent":{"\ud83d":"\ud83d\udc33"}}"#;
        server.set_result("tools/call", result);
        assert_eq!(
            call_tool_without_arguments(&session, "raw__tool"),
            "text \u{fffd}\n{\"\u{fffd}\":\"🐳\"}"
        );
        assert_contains_all(
            &env.model.get_last_request().body["tools"].to_string(),
            &["a \u{fffd}"],
        );

        server.set_response(
            "tools/call",
            b"{\"jsonrpc\":\"2.0\",\"id\":$ID,\"error\":{\"code\":1,\"message\":\"\\ud83d caf\xe9\"}}",
        );
        assert_contains_all(
            &call_tool_without_arguments(&session, "raw__tool"),
            &["error 1: \u{fffd} caf\u{fffd}"],
        );
    }
}

#[test]
fn a_progress_notification_with_a_lone_surrogate_is_shown() {
    let env = create_env();
    let server = RawMcpServer::start_on_transport(&env, McpTransportKind::Stdio);
    server.set_response(
        "tools/call",
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$TOKEN,"progress":1,"message":"step \ud83d"}}"#,
    );
    let session = open_session(&env, &server);
    let turn = session.start_prompt("raw__tool {}");
    session.wait_for_update("the progress", |update| update.to_string().contains("step \u{fffd}"));
    session.cancel_turn();
    assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
}

#[test]
fn an_unreadable_response_fails_its_call_without_a_timeout() {
    for transport in TRANSPORTS {
        let env = create_env();
        let server = RawMcpServer::start_on_transport(&env, transport);
        let session = open_session(&env, &server);
        for response in [
            r#"{"jsonrpc":"2.0","id":$ID,"result":{"structuredContent":{"mean":NaN}}}"#,
            r#"{"result":{"content":[{"type":"text","text":"a "b"}]},"jsonrpc":"2.0","id":$ID}"#,
            r#"{"result":{"content":[{"type":"#,
            r#"{"jsonrpc":"2.0","id":$ID,"error":"broken"}"#,
            r#"{"jsonrpc":"2.0","id":$ID}"#,
            r#"[{"jsonrpc":"2.0","id":$ID,"result":{}}]"#,
        ] {
            server.set_response("tools/call", response);
            let text = call_tool_without_arguments(&session, "raw__tool");
            assert!(text.contains("sent an invalid response"), "{transport:?} {response}: {text}");
        }

        server.set_response(
            "tools/call",
            "{\"level\":\"info\",\"id\":1}\n{log line\n{\"jsonrpc\":\"2.0\",\"id\":\"$ID\",\"result\":{}}",
        );
        assert_eq!(call_tool_without_arguments(&session, "raw__tool"), "(no output)");
    }
}

#[test]
fn an_oversized_response_fails_only_its_call() {
    let result = json!({"content": [{"type": "text", "text": "$TEXT"}]}).to_string();
    let result = result.replace("$TEXT", &"x".repeat(32 << 20));
    for transport in TRANSPORTS {
        let env = create_env();
        let server = RawMcpServer::start_on_transport(&env, transport);
        let session = open_session(&env, &server);
        server.set_result("tools/call", &result);
        assert_contains_all(
            &call_tool_without_arguments(&session, "raw__tool"),
            &["sent a message of more than 32 MiB"],
        );
        server.set_result("tools/call", "{}");
        assert_eq!(call_tool_without_arguments(&session, "raw__tool"), "(no output)");
    }
}
