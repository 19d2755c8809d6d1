//! The daemon's memory for large messages.

use baleen_testkit::{TestEnv, wait_until};

use super::raw_server::{McpTransportKind, RawMcpServer, TRANSPORTS};
use super::{assert_contains_all, call_tool_without_arguments, create_env, list_mcp_tools};

const ROW: &str = r#"{"id":12345,"name":"row","tags":[1,2,3],"ok":true}"#;

/// The memory of a daemon that has served one small MCP call.
struct DaemonMemoryBaseline {
    pid: u32,
    peak_bytes: usize,
    heap_bytes: usize,
}

impl DaemonMemoryBaseline {
    fn measure_daemon(env: &TestEnv, server: &RawMcpServer) -> Self {
        server.set_result("tools/call", "{}");
        let session =
            env.build_client().start_client().create_session_with_servers([server.entry.clone()]);
        assert_eq!(call_tool_without_arguments(&session, "raw__tool"), "(no output)");
        let pid = env.wait_for_daemon_pid();
        Self { pid, peak_bytes: read_memory(pid, "VmHWM"), heap_bytes: read_memory(pid, "RssAnon") }
    }

    #[track_caller]
    fn assert_peak_growth_below(&self, max_bytes: usize, case: &str) {
        let growth = read_memory(self.pid, "VmHWM").saturating_sub(self.peak_bytes);
        println!("{case}: the peak grew by {} MiB", growth >> 20);
        assert!(growth < max_bytes, "{case}: the peak grew by {} MiB", growth >> 20);
    }

    #[track_caller]
    fn wait_for_heap_growth_below(&self, max_bytes: usize) {
        wait_until("the memory to be freed", || {
            read_memory(self.pid, "RssAnon") < self.heap_bytes + max_bytes
        });
    }
}

/// Returns `field` of the process's status file, in bytes.
fn read_memory(pid: u32, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Returns a JSON array that repeats `element` to about `byte_count` bytes.
fn build_array(element: &str, byte_count: usize) -> String {
    format!("[{}{element}]", format!("{element},").repeat(byte_count / (element.len() + 1)))
}

#[test]
fn memory_for_structured_content_is_bounded_and_freed() {
    const BYTE_COUNT: usize = 8_000_000;
    let result = format!(r#"{{"structuredContent":{{"rows":{}}}}}"#, build_array(ROW, BYTE_COUNT));
    for transport in TRANSPORTS {
        let env = create_env();
        let server = RawMcpServer::start_on_transport(&env, transport);
        let baseline = DaemonMemoryBaseline::measure_daemon(&env, &server);
        let session =
            env.build_client().start_client().create_session_with_servers([server.entry.clone()]);
        server.set_result("tools/call", &result);

        assert_contains_all(
            &call_tool_without_arguments(&session, "raw__tool"),
            &[r#"{"rows":[{"id":12345,"#, "true}]}"],
        );
        baseline.assert_peak_growth_below(5 * BYTE_COUNT, &format!("{transport:?}"));
        baseline.wait_for_heap_growth_below(BYTE_COUNT);
    }
}

#[test]
fn memory_for_any_large_json_member_is_bounded() {
    const BYTE_COUNT: usize = 4_000_000;
    let rows = build_array(ROW, BYTE_COUNT);
    let text = r#"{"type":"text","text":"small"}"#;
    let env = create_env();
    let server = RawMcpServer::start_on_transport(&env, McpTransportKind::Stdio);
    let baseline = DaemonMemoryBaseline::measure_daemon(&env, &server);
    server.set_initialize_result(&format!(r#""_meta":{{"rows":{rows}}}"#));
    let session =
        env.build_client().start_client().create_session_with_servers([server.entry.clone()]);

    let respond = |member: String| format!(r#"{{"jsonrpc":"2.0","id":$ID,{member}}}"#);
    let notification = format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{{"level":"info","data":{rows}}}}}"#
    );
    for (case, response) in [
        ("_meta", respond(format!(r#""result":{{"_meta":{{"a":{rows}}},"content":[{text}]}}"#))),
        ("blocks", respond(format!(r#""result":{{"content":{}}}"#, build_array(text, BYTE_COUNT)))),
        ("unknown block", respond(format!(r#""result":{{"content":[{text},{{"a":{rows}}}]}}"#))),
        ("unknown result", respond(format!(r#""result":{{"small":{rows}}}"#))),
        ("error", respond(format!(r#""error":{{"code":1,"message":"small","data":{rows}}}"#))),
        ("log", notification + "\n" + &respond(format!(r#""result":{{"content":[{text}]}}"#))),
    ] {
        server.set_response("tools/call", response);
        assert_contains_all(&call_tool_without_arguments(&session, "raw__tool"), &["small"]);
        baseline.assert_peak_growth_below(8 * BYTE_COUNT, case);
    }
}

#[test]
fn memory_for_a_list_of_ten_thousand_tools_is_bounded() {
    let env = create_env();
    let server = RawMcpServer::start_on_transport(&env, McpTransportKind::Stdio);
    let baseline = DaemonMemoryBaseline::measure_daemon(&env, &server);
    let schema = format!(r#"{{"type":"object","examples":{}}}"#, build_array(ROW, 150));
    let tools: Vec<_> = (0..10_000)
        .map(|index| format!(r#"{{"name":"t{index}","inputSchema":{schema}}}"#))
        .collect();
    let result = format!(r#"{{"tools":[{}]}}"#, tools.join(","));
    server.set_result("tools/list", &result);

    // A changed entry does not get the cached list.
    let mut entry = server.entry.clone();
    entry["args"].as_array_mut().unwrap().push("--page-size=1".into());
    let session = env.build_client().start_client().create_session_with_servers([entry]);
    assert_eq!(list_mcp_tools(&session).len(), 10_000);
    assert_eq!(call_tool_without_arguments(&session, "raw__t9999"), "(no output)");
    baseline.assert_peak_growth_below(12 * result.len(), "tool list");
}
