//! The MCP servers of the scenarios: a zero-latency echo server, and a Node filesystem server.
//!
//! The echo server is this program, run with `--serve-mcp`.

use std::io::{self, BufRead, Write};

use anyhow::Result;
use baleen_testkit::programs;
use serde_json::{Value, json};

use crate::benchmark_run::BenchmarkRun;
use crate::mock::ScriptStep;
use crate::util::generate_text;

/// The tool of the echo server that scenarios call.
pub const ECHO_TOOL: &str = "bench_echo";
/// A tool of the Node server that takes no arguments.
pub const NODE_TOOL: &str = "list_allowed_directories";

/// Builds the `mcpServers` entry of an echo server that lists `tool_count` tools.
pub fn build_echo_server_entry(tool_count: usize) -> Result<Value> {
    let program = std::env::current_exe()?;
    let arguments = ["--serve-mcp", &tool_count.to_string()];
    Ok(json!({"name": "echo", "command": program, "args": arguments, "env": []}))
}

/// Builds the `mcpServers` entry of the official filesystem server, for the workspace of `run`.
pub fn build_node_server_entry(run: &BenchmarkRun) -> Value {
    let arguments = [programs::get_npm_command("mcp-server-filesystem"), run.get_workspace()];
    json!({"name": "files", "command": programs::find_node(), "args": arguments, "env": []})
}

/// Builds an echo call, whose result is `byte_count` bytes of text followed by [`format_echo_marker`].
pub fn build_echo_call(number: usize, byte_count: usize) -> ScriptStep {
    ScriptStep::call_tool(ECHO_TOOL, &json!({"number": number, "bytes": byte_count}))
}

/// Returns the text that occurs only in the result of the echo call with `number`.
pub fn format_echo_marker(number: usize) -> String {
    format!("echo of {number}.")
}

/// Returns the name of the echo server's tool at `index`, for an `index` above 0.
pub fn format_unused_tool_name(index: usize) -> String {
    format!("unused_{index}")
}

/// Serves MCP with `tool_count` tools on stdio, until stdin is closed.
pub fn run_echo_server(tool_count: usize) -> Result<()> {
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else { continue };
        let response = match handle_request(&request, tool_count) {
            Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            None => {
                let error = json!({"code": -32601, "message": "method not found"});
                json!({"jsonrpc": "2.0", "id": id, "error": error})
            }
        };
        io::stdout().write_all((serde_json::to_string(&response)? + "\n").as_bytes())?;
    }
    Ok(())
}

/// Returns the result of `request`, or `None` if its method is unknown.
fn handle_request(request: &Value, tool_count: usize) -> Option<Value> {
    Some(match request["method"].as_str()? {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        "tools/list" => {
            json!({"tools": Vec::from_iter((0..tool_count).map(build_tool_definition))})
        }
        "tools/call" => {
            let arguments = &request["params"]["arguments"];
            let get_argument = |name| arguments[name].as_u64().unwrap_or(0) as usize;
            let text =
                generate_text(get_argument("bytes")) + &format_echo_marker(get_argument("number"));
            json!({"content": [{"type": "text", "text": text}]})
        }
        _ => return None,
    })
}

fn build_tool_definition(index: usize) -> Value {
    json!({
        "name": if index == 0 { ECHO_TOOL.into() } else { format_unused_tool_name(index) },
        "description": "Returns the requested number of bytes of text, followed by the number.",
        "inputSchema": {"type": "object", "properties": {
            "number": {"type": "integer"},
            "bytes": {"type": "integer"},
            "padding": {"type": "string"},
        }},
    })
}
