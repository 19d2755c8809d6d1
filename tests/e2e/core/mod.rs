//! The core path: a turn with tools, from an ACP client through the shim to one shared daemon.

mod bad_input;
mod conformance;
mod daemon;
mod history;
mod isolation;
mod protocol;
mod teardown;
mod turns;

use baleen_testkit::{ReceivedRpcError, TestClient, json};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const NOT_FOUND: i64 = -32002;
const AUTHENTICATION_REQUIRED: i64 = -32000;

/// Returns the first error that `client` gets from `initialize`, `session/new` or a prompt.
fn get_first_error(client: &TestClient) -> ReceivedRpcError {
    let run_first_turn = || {
        client.send_request("initialize", json!({"protocolVersion": 1}))?;
        let open_result =
            client.send_request("session/new", json!({"cwd": "/", "mcpServers": []}))?;
        client
            .get_session_handle(open_result["sessionId"].as_str().unwrap())
            .run_prompt("Hello.")
            .response
    };
    run_first_turn().expect_err("the turn succeeded")
}
