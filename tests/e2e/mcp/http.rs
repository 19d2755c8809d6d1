//! Servers over streamable HTTP.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use baleen_testkit::{MockModel, MockReply, TestEnv, Value, json, programs};

use super::real::check_everything_server;
use super::{assert_contains_all, call_tool, create_env, get_notices_and_tools, list_server_rows};

/// The official server-everything, listening on loopback only.
struct McpEverythingServer {
    process: Child,
    port: u16,
}

impl McpEverythingServer {
    /// Starts the server on `port`, or on any free port if `port` is 0.
    fn start_server_on_port(env: &TestEnv, port: u16) -> Self {
        let mut node = env.build_node_command("e2e/mcp/on-loopback.mjs");
        node.arg(programs::get_npm_command("mcp-server-everything").canonicalize().unwrap());
        node.arg("streamableHttp").env("PORT", port.to_string());
        let mut process = node.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| line.strip_prefix("loopback port ")?.parse().ok());
        Self { process, port: port.unwrap() }
    }

    fn build_entry(&self) -> Value {
        build_http_entry("all", &format!("http://127.0.0.1:{}/mcp", self.port), json!([]))
    }
}

impl Drop for McpEverythingServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn build_http_entry(name: &str, url: &str, headers: Value) -> Value {
    json!({"type": "http", "name": name, "url": url, "headers": headers})
}

fn list_received_tokens(server: &MockModel) -> Vec<Option<String>> {
    server
        .list_non_completion_requests()
        .iter()
        .map(|request| request.get_bearer_token().map(String::from))
        .collect()
}

#[test]
fn tool_calls_to_the_everything_server_succeed_over_http() {
    let env = create_env();
    let server = McpEverythingServer::start_server_on_port(&env, 0);
    check_everything_server(
        &env,
        &env.build_client().start_client().create_session_with_servers([server.build_entry()]),
    );
}

#[test]
fn an_expired_http_session_fails_one_call() {
    let env = create_env();
    let server = McpEverythingServer::start_server_on_port(&env, 0);
    let session =
        env.build_client().start_client().create_session_with_servers([server.build_entry()]);
    let echo = || call_tool(&session, "all__echo", json!({"message": "hi"}));
    assert_eq!(echo(), "Echo: hi");

    let port = server.port;
    drop(server);
    let _restarted = McpEverythingServer::start_server_on_port(&env, port);
    assert_contains_all(&echo(), &["`all` has ended its session"]);
    assert_contains_all(&echo(), &["started afresh", "Echo: hi"]);
}

#[test]
fn a_forbidden_call_does_not_end_the_http_session() {
    let env = create_env();
    let server = McpEverythingServer::start_server_on_port(&env, 0);
    let session =
        env.build_client().start_client().create_session_with_servers([server.build_entry()]);
    let echo = || call_tool(&session, "all__echo", json!({"message": "hi"}));
    assert_eq!(echo(), "Echo: hi");

    let forbidden = env.write_file("forbidden", "");
    assert_contains_all(&echo(), &["refused access (HTTP 403)"]);
    std::fs::remove_file(forbidden).unwrap();
    assert_eq!(echo(), "Echo: hi");
}

#[test]
fn a_401_error_explains_how_to_supply_a_token_and_leaks_none() {
    let env = create_env();
    let plain = MockModel::start_server();
    let challenging = MockModel::start_server();
    plain.add_route("/mcp", MockReply::from_bytes(401, "who is hunter2hunter2?"));
    challenging.add_route(
        "/mcp",
        MockReply::from_bytes(401, "").with_header("www-authenticate", "Bearer"),
    );
    let url = |server: &MockModel| format!("{}/mcp?key=hunter2hunter2", server.get_url());
    let header = json!([{"name": "Authorization", "value": "Bearer hunter2hunter2"}]);
    let servers = [
        build_http_entry("a", &url(&plain), header),
        build_http_entry("b", &url(&challenging), json!([])),
    ];

    let (notices, _) = get_notices_and_tools(
        &env.build_client().start_client().create_session_with_servers(servers),
    );
    let hint = "refused access (HTTP 401). Supply a valid token";
    assert_contains_all(&notices, &[&format!("`a` {hint}"), &format!("`b` {hint}"), "`token_env`"]);
    assert_eq!(list_received_tokens(&plain), [Some("hunter2hunter2".into())]);
    assert!(
        !format!("{notices}{:?}{}", list_server_rows(&env), env.read_log()).contains("hunter2")
    );
}

#[test]
fn a_configured_token_is_sent_only_to_its_own_origin_across_redirects() {
    let env = create_env().with_env("TOKEN", "hunter2hunter2");
    let configured = MockModel::start_server();
    let other = MockModel::start_server();
    configured.add_route("/mcp", MockReply::from_bytes(307, "").with_header("location", "/mcp/"));
    configured.add_route(
        "/mcp/",
        MockReply::from_bytes(307, "").with_header("location", &format!("{}/mcp", other.get_url())),
    );
    other.add_route("/mcp", MockReply::from_bytes(401, ""));
    env.write_config(format!("[mcp.a]\nurl = '{}/mcp'\ntoken_env = 'TOKEN'", configured.get_url()));
    let client = env.build_client().start_client();

    assert_contains_all(&get_notices_and_tools(&client.create_session()).0, &["`a`", "307"]);
    assert!(
        configured.list_non_completion_requests().iter().any(|request| request.path == "/mcp/")
    );
    assert!(
        list_received_tokens(&configured)
            .iter()
            .all(|token| token.as_deref() == Some("hunter2hunter2"))
    );
    assert_eq!(list_received_tokens(&other), []);

    get_notices_and_tools(&client.create_session_with_servers([build_http_entry(
        "a",
        &format!("{}/mcp", other.get_url()),
        json!([]),
    )]));
    assert_eq!(list_received_tokens(&other), [None]);

    let tokenless_session = env.build_client().without_env("TOKEN").start_client().create_session();
    assert_contains_all(
        &get_notices_and_tools(&tokenless_session).0,
        &["`a` needs a token in TOKEN"],
    );
}
