//! The official servers, over stdio.

use std::path::Path;

use baleen_testkit::process::list_descendants;
use baleen_testkit::{TestEnv, TestSession, Value, json, programs};

use super::{assert_contains_all, call_tool, create_env, list_mcp_tools};

fn build_stdio_entry(name: &str, command: &Path, args: &[&str]) -> Value {
    json!({"name": name, "command": command, "args": args, "env": []})
}

fn open_filesystem_sessions(env: &TestEnv) -> [TestSession; 24] {
    let server =
        build_stdio_entry("files", &programs::get_npm_command("mcp-server-filesystem"), &["."]);
    [(); 24]
        .map(|()| env.build_client().start_client().create_session_with_servers([server.clone()]))
}

fn count_filesystem_servers(env: &TestEnv) -> usize {
    let children = list_descendants(env.wait_for_daemon_pid());
    children.iter().filter(|child| child.command.contains("mcp-server-filesystem")).count()
}

#[test]
fn clients_that_list_the_filesystem_server_share_one_process_until_they_call_it() {
    let env = create_env();
    let sessions = open_filesystem_sessions(&env);
    for session in &sessions {
        assert!(list_mcp_tools(session).contains(&"files__read_text_file".into()));
    }
    assert_eq!(count_filesystem_servers(&env), 1);

    let path = env.write_file("note", "hello");
    for (session, processes) in [(&sessions[7], 1), (&sessions[0], 2)] {
        assert_eq!(call_tool(session, "files__read_text_file", json!({"path": path})), "hello");
        assert_eq!(count_filesystem_servers(&env), processes);
    }
}

#[test]
fn concurrent_calls_to_a_shared_filesystem_server_get_their_own_results() {
    let env = create_env();
    env.write_config("[mcp.files]\nscope = 'daemon'");
    let sessions = open_filesystem_sessions(&env);
    let turns = sessions.each_ref().map(|session| {
        let path = env.write_file(&session.id, &session.id);
        session.start_prompt(format!("files__read_text_file {}", json!({"path": path})))
    });

    for (turn, session) in turns.into_iter().zip(&sessions) {
        assert_eq!(turn.wait_for_completion().get_text(), session.id);
    }
    assert_eq!(count_filesystem_servers(&env), 1);
}

#[test]
fn tool_calls_to_the_everything_server_succeed_over_stdio() {
    let env = create_env();
    let server =
        build_stdio_entry("all", &programs::get_npm_command("mcp-server-everything"), &["stdio"]);
    check_everything_server(
        &env,
        &env.build_client().start_client().create_session_with_servers([server]),
    );
}

/// Checks progress, cancellation, images, resources and structured content with a server named `all`.
pub fn check_everything_server(env: &TestEnv, session: &TestSession) {
    let turn = session
        .start_prompt(r#"all__trigger-long-running-operation {"duration": 300, "steps": 6000}"#);
    session
        .wait_for_update("progress", |update| update["content"].to_string().contains(" of 6000"));
    session.cancel_turn();
    assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");

    let weather = call_tool(session, "all__get-structured-content", json!({"location": "Chicago"}));
    assert!(serde_json::from_str::<Value>(&weather).unwrap()["temperature"].is_number());
    assert_contains_all(
        &call_tool(session, "all__get-resource-reference", json!({})),
        &["[resource demo:"],
    );
    assert_contains_all(&call_tool(session, "all__get-resource-links", json!({})), &["[link to "]);

    let before = env.model.list_requests().len();
    env.model.queue_replies([baleen_testkit::reply_tool_call("all__get-tiny-image", json!({}))]);
    env.model.queue_replies([baleen_testkit::reply_text("A logo.")]);
    session.run_prompt("Look.");
    let messages_json = json!(env.model.wait_for_request(before + 1).get_messages()).to_string();
    assert_contains_all(&messages_json, &["data:image/png;base64,iVBOR"]);
}

#[test]
fn tool_calls_to_the_stateless_time_server_succeed_on_first_and_subsequent_launches() {
    let env = create_env();
    let server = programs::get_venv_command("mcp-server-time");
    let script = format!("tee -a received | {} --local-timezone UTC", server.display());
    let server = build_stdio_entry("time", Path::new("sh"), &["-c", &script]);
    let client = env.build_client().start_client();
    for _ in 0..2 {
        env.write_file("received", "");
        let session = client.create_session_with_servers([server.clone()]);
        let arguments =
            json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
        assert_contains_all(
            &call_tool(&session, "time__convert_time", arguments),
            &["T21:00:00+09:00"],
        );
        session.call_method("session/close", json!({}));
        let received = env.read_file("received");
        let call = received.lines().find(|line| line.contains("tools/call")).unwrap();
        assert_contains_all(call, &["2026-07-28"]);
    }
}
