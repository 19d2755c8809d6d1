//! Tool calls: progress, timeouts, limits and server crashes.

use std::time::{Duration, Instant};

use baleen_testkit::process::{Signal, send_signal, wait_for_exit};
use baleen_testkit::{json, reply_tool_call, wait_for_value, wait_until};

use super::{
    assert_contains_all, call_tool, call_tool_without_arguments, create_env, find_warning,
    list_server_rows,
};

const RESTART_NOTE: &str =
    "[The MCP server `fx` was started afresh, and has lost any state from earlier calls.]\n";

#[test]
fn a_call_that_times_out_is_cancelled_and_not_sent_again() {
    let env = create_env();
    let server = env.create_fixture("fx");
    env.write_config(server.to_toml() + "timeout_ms = 50");
    let session = env.build_client().start_client().create_session();

    assert_contains_all(
        &call_tool_without_arguments(&session, "fx__sleep"),
        &["timed out after 50 ms", "MCP_TOOL_TIMEOUT_MS"],
    );
    let notification =
        wait_for_value("the cancel", || server.list_received("notifications/cancelled").pop());
    let [call] = &server.list_received("tools/call")[..] else {
        panic!("expected exactly one call")
    };
    assert_eq!(notification["params"]["requestId"], call["id"]);
}

#[test]
fn a_result_that_arrives_while_the_daemon_is_suspended_is_not_a_timeout() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let client = env.build_client().with_env("MCP_TOOL_TIMEOUT_MS", "3000").start_client();
    let session = client.create_session_with_servers([&server]);
    let daemon_pid = env.wait_for_daemon_pid();
    let turn = session.start_prompt(r#"fx__wait {"path": "gate"}"#);
    server.wait_for_call("wait");

    send_signal(daemon_pid, Signal::STOP);
    env.write_file("gate", "");
    std::thread::sleep(Duration::from_millis(3200));
    send_signal(daemon_pid, Signal::CONT);
    assert_eq!(turn.wait_for_completion().get_text(), "released");
}

#[test]
fn progress_is_forwarded_and_extends_the_timeout_up_to_tenfold() {
    let env = create_env();
    let client = env.build_client().with_env("MCP_TOOL_TIMEOUT_MS", "400").start_client();
    let session = client.create_session_with_servers([&env.create_fixture("fx")]);
    let turn = session.run_prompt(r#"fx__progress {"steps": 100, "ms": 6}"#);
    assert_eq!(turn.get_text(), "done");
    assert_contains_all(
        &json!(turn.list_updates_of_kind("tool_call_update")).to_string(),
        &[" of 100: step "],
    );

    let endless = call_tool(&session, "fx__progress", json!({"steps": 1_000_000, "ms": 6}));
    assert_contains_all(&endless, &["timed out after 4000 ms"]);
}

#[test]
fn a_server_crash_fails_the_call_with_its_stderr_and_the_restart_is_reported_to_the_model() {
    let env = create_env();
    let server = env.create_fixture("fx").with_env("GITHUB_TOKEN", "hunter2hunter2");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "1");

    let error_text = call_tool(&session, "fx__crash", json!({"text": "bad token hunter2hunter2"}));
    assert_contains_all(
        &error_text,
        &["`fx` exited (exit status: 3). Its stderr ended with:\nbad token "],
    );
    assert!(!format!("{error_text}{:?}", list_server_rows(&env)).contains("hunter2"));

    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), format!("{RESTART_NOTE}1"));
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "2");
    assert_eq!(server.list_calls().len(), 4);
    assert_eq!(list_server_rows(&env)[0]["restarts"], 1);
}

#[test]
fn a_crash_between_calls_fails_no_call_even_if_a_child_keeps_the_pipes_open() {
    let env = create_env();
    let fixture = env.create_fixture("fx");
    let script = format!("sleep 300 & exec {}", fixture.to_command_line());
    let entry = json!({"name": "fx", "command": "sh", "args": ["-c", script], "env": []});
    let session = env.build_client().start_client().create_session_with_servers([entry]);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "1");

    send_signal(fixture.list_started_pids()[0], Signal::KILL);
    wait_until("the server's state to be `failed`", || {
        list_server_rows(&env)[0]["state"] == "failed"
    });
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), format!("{RESTART_NOTE}1"));
}

#[test]
fn a_crash_loop_backs_off_and_raises_a_warning() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    let start_time = Instant::now();
    for _ in 0..4 {
        assert_contains_all(
            &call_tool_without_arguments(&session, "fx__crash"),
            &["the fixture crashed"],
        );
    }

    assert!(start_time.elapsed() >= Duration::from_millis(100 + 200 + 400));
    assert_eq!(server.list_started_pids().len(), 4);
    let message = wait_for_value("the warning", || find_warning(&env, "crash-loop"));
    assert_contains_all(&message, &["4 times in a row: the fixture crashed"]);
}

#[test]
fn the_first_result_in_a_resumed_session_has_a_restart_note() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let first = env.build_client().start_client().create_session_with_servers([&server]);
    assert_eq!(call_tool_without_arguments(&first, "fx__counter"), "1");
    first.client.close_stdin_and_wait();

    let params = json!({"sessionId": first.id, "mcpServers": [server.to_acp_entry()]});
    let resumed = env.build_client().start_client().open_session("session/resume", params);
    assert_eq!(call_tool_without_arguments(&resumed, "fx__counter"), format!("{RESTART_NOTE}1"));
}

#[test]
fn the_first_result_after_a_daemon_kill_has_a_restart_note() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "1");

    let first = env.wait_for_daemon_pid();
    env.kill_daemon();
    wait_for_exit(server.list_started_pids()[0]);
    // A prompt that the shim has forwarded to the killed daemon would fail.
    wait_until("the session to be restored", || server.list_started_pids().len() == 2);
    assert_ne!(env.wait_for_daemon_pid(), first);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), format!("{RESTART_NOTE}1"));
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "2");
}

#[test]
fn a_cancel_reaches_a_shared_server_and_does_not_affect_other_calls() {
    let env = create_env();
    let server = env.create_fixture("fx");
    env.write_config(server.to_toml() + "scope = 'daemon'");
    let [cancelling, continuing] =
        [(); 2].map(|()| env.build_client().start_client().create_session());
    let cancelled = cancelling.start_prompt("fx__sleep {}");
    let unaffected = continuing.start_prompt(r#"fx__wait {"path": "gate"}"#);
    assert_eq!(server.wait_for_call("sleep"), server.wait_for_call("wait"));

    cancelling.cancel_turn();
    assert_eq!(cancelled.wait_for_completion().get_stop_reason(), "cancelled");
    let notification =
        wait_for_value("the cancel", || server.list_received("notifications/cancelled").pop());
    let calls = server.list_received("tools/call");
    let call = calls.iter().find(|call| call["id"] == notification["params"]["requestId"]).unwrap();
    assert_eq!(call["params"]["name"], "sleep");
    cancelling.client.kill_shim();
    env.write_file("gate", "");
    assert_eq!(unaffected.wait_for_completion().get_text(), "released");
}

#[test]
fn invalid_output_large_stderr_and_an_oversized_message_do_not_restart_the_server() {
    let env = create_env();
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "1");

    assert_eq!(call_tool_without_arguments(&session, "fx__garbage"), "survived");
    assert_eq!(call_tool(&session, "fx__stderr", json!({"text": "x".repeat(200_000)})), "written");
    let oversized = call_tool(&session, "fx__huge", json!({"bytes": 32 << 20}));
    assert_eq!(oversized, "The MCP server `fx` sent a message of more than 32 MiB.");
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "2");
}

#[test]
fn large_arguments_reach_the_server_unchanged() {
    let env = create_env();
    let server = env.create_fixture("fx");
    let session = env.build_client().start_client().create_session_with_servers([&server]);
    let arguments = json!({"rows": vec!["row"; 100_000]});
    env.model.queue_replies([reply_tool_call("fx__counter", arguments.clone())]);

    assert_eq!(session.run_prompt("Go.").get_text(), "1");
    assert!(server.list_calls()[0]["arguments"] == arguments);
}
