//! An MCP server that sends the exact bytes that a test specifies, over any transport.

use std::fs;
use std::path::{Path, PathBuf};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use baleen_testkit::{TestEnv, Value, json, load_raw_response};
use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum McpTransportKind {
    Stdio,
    HttpJson,
    HttpEventStream,
}

pub const TRANSPORTS: [McpTransportKind; 3] =
    [McpTransportKind::Stdio, McpTransportKind::HttpJson, McpTransportKind::HttpEventStream];

/// A server named `raw`, which lists one tool, `tool`, by default.
pub struct RawMcpServer {
    /// Its element of ACP's `mcpServers`.
    pub entry: Value,
    response_directory: PathBuf,
    _shutdown: DropGuard,
}

impl RawMcpServer {
    pub fn start_on_transport(env: &TestEnv, transport: McpTransportKind) -> Self {
        let response_directory = env.get_root().join("responses");
        let shutdown = CancellationToken::new();
        let entry = if transport == McpTransportKind::Stdio {
            let flag = format!("--raw-responses={}", response_directory.display());
            env.create_fixture("raw").with_arg(flag).to_acp_entry()
        } else {
            let url = serve_http(response_directory.clone(), transport, shutdown.clone());
            json!({"type": "http", "name": "raw", "url": url, "headers": []})
        };
        let server = Self { entry, response_directory, _shutdown: shutdown.drop_guard() };
        server.set_response(
            "server/discover",
            r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32601,"message":"no"}}"#,
        );
        server.set_initialize_result(r#""instructions":"none""#);
        server.set_result("tools/list", r#"{"tools":[{"name":"tool"}]}"#);
        server
    }

    /// Sets the lines that `method` is answered with, in the format of [`load_raw_response`].
    pub fn set_response(&self, method: &str, lines: impl AsRef<[u8]>) {
        let path = self.response_directory.join(method);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, lines).unwrap();
    }

    /// Sets a response whose id follows `result`, as in the TypeScript SDK.
    pub fn set_result(&self, method: &str, result: &str) {
        self.set_response(method, format!(r#"{{"result":{result},"jsonrpc":"2.0","id":$ID}}"#));
    }

    pub fn set_initialize_result(&self, extra_member: &str) {
        let required = r#""protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"raw","version":"1"}"#;
        self.set_result("initialize", &format!("{{{extra_member},{required}}}"));
    }
}

/// Serves on loopback until `shutdown` is cancelled, and returns the URL.
fn serve_http(
    directory: PathBuf,
    transport: McpTransportKind,
    shutdown: CancellationToken,
) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let handler = move |axum::Json(request)| {
        std::future::ready(build_response(&directory, transport, &request))
    };
    let server = axum::serve(listener, Router::new().route("/mcp", post(handler)));
    std::thread::spawn(move || {
        runtime.block_on(shutdown.run_until_cancelled(server.into_future()))
    });
    url
}

fn build_response(directory: &Path, transport: McpTransportKind, request: &Value) -> Response {
    let Some(bytes) = load_raw_response(directory, request) else {
        return StatusCode::ACCEPTED.into_response();
    };
    if transport == McpTransportKind::HttpJson {
        let start = memchr::memrchr(b'\n', &bytes).map_or(0, |index| index + 1);
        return ([(CONTENT_TYPE, "application/json")], bytes[start..].to_vec()).into_response();
    }
    let lines = bytes.split(|byte| *byte == b'\n');
    let events: Vec<_> = lines.flat_map(|line| [&b"data: "[..], line, b"\n\n"]).collect();
    ([(CONTENT_TYPE, "text/event-stream")], events.concat()).into_response()
}
