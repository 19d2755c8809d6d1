//! Large arguments, diffs and images arrive intact, and are processed off the runtime thread.

use std::fs;

use baleen_testkit::{TestEnv, TestSession, json};

use crate::tools::ToolDriver;
use crate::tools::editor::create_editor_driver;

/// CPU time in clock ticks.
struct CpuTime {
    runtime_thread: u64,
    process: u64,
}

impl CpuTime {
    /// Reads the counters of the daemon `pid`, whose main thread is its runtime thread.
    fn read_counters(pid: u32) -> Self {
        let read_ticks = |path| {
            let stat = fs::read_to_string(path).unwrap();
            let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
            // `utime` and `stime`.
            fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
        };
        Self {
            runtime_thread: read_ticks(format!("/proc/{pid}/task/{pid}/stat")),
            process: read_ticks(format!("/proc/{pid}/stat")),
        }
    }
}

/// Runs `work`, and fails if the runtime thread used over a third of the daemon's CPU time for it.
/// The share does not depend on the machine's speed or load.
#[track_caller]
fn assert_work_offloaded<T>(env: &TestEnv, work: impl FnOnce() -> T) -> T {
    let pid = env.wait_for_daemon_pid();
    let before = CpuTime::read_counters(pid);
    let result = work();
    let after = CpuTime::read_counters(pid);
    let runtime_ticks = after.runtime_thread - before.runtime_thread;
    let process_ticks = after.process - before.process;
    /// Allows for the fixed cost of a request, and for rounding to ticks.
    const TOLERANCE_TICKS: u64 = 4;
    assert!(
        runtime_ticks <= process_ticks / 3 + TOLERANCE_TICKS,
        "the runtime thread used {runtime_ticks} of {process_ticks} ticks"
    );
    result
}

fn load_session(env: &TestEnv, session: &TestSession) -> TestSession {
    session.client.close_stdin_and_wait();
    let client = env.build_client().start_client();
    assert_work_offloaded(env, || {
        client.open_session("session/load", json!({"sessionId": session.id}))
    })
}

#[test]
fn a_large_edit_through_the_editor_is_processed_off_the_runtime_thread() {
    let env = TestEnv::new();
    let old_text = format!("start{}", "a".repeat(3 << 20));
    env.write_file("a.txt", &old_text);
    let (client, buffer) = create_editor_driver(&env, &old_text, true);
    let agent = ToolDriver::from_builder(&env, client);
    agent.session.run_prompt("Warm up.");

    let called = assert_work_offloaded(&env, || {
        agent.edit_file("a.txt", "start", "begin").assert_contains("Edited")
    });

    let new_text = old_text.replace("start", "begin");
    assert!(*buffer.lock().unwrap() == new_text);
    for call in [&called.get_permission_request()["toolCall"], &called.get_displayed_call()] {
        assert!(
            call["content"][0]["oldText"] == old_text && call["content"][0]["newText"] == new_text
        );
    }
}

#[test]
fn large_arguments_are_shown_and_replayed_off_the_runtime_thread() {
    let env = TestEnv::new();
    let content = "a".repeat(2 << 20);
    let agent = ToolDriver::new(&env);

    let called = agent.write_file("a.txt", &content).assert_contains("Created");
    assert!(called.get_displayed_call()["rawInput"]["content"] == content);
    assert!(called.get_permission_request()["toolCall"]["rawInput"]["content"] == content);

    let updates = load_session(&env, &agent.session).list_updates();
    let find_update =
        |kind| updates.iter().position(|update| update["sessionUpdate"] == kind).unwrap();
    let call_index = find_update("tool_call");
    assert_eq!(find_update("tool_call_update"), call_index + 1);
    assert!(updates[call_index]["rawInput"]["content"] == content);
    assert!(updates[call_index + 1]["content"][0]["newText"] == content);
}

#[test]
fn an_image_is_replayed_off_the_runtime_thread() {
    let env = TestEnv::new();
    let data = format!("iVBORw0KGgoA{}", "A".repeat(2 << 20));
    let session = env.build_client().start_client().create_session();
    session
        .run_prompt(json!([{"type": "image", "mimeType": "image/png", "data": data}]))
        .get_stop_reason();

    let updates = load_session(&env, &session).list_updates();

    assert!(updates.iter().any(|update| update["content"]["data"] == data));
}

#[test]
fn an_oversized_pattern_or_path_is_refused() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let argument = "a".repeat(257 << 10);
    agent
        .call_tool("grep", json!({"pattern": argument}))
        .assert_contains("exceed the limit of 256 KiB");
    agent.write_file(&argument, "text").assert_contains("Cannot use a path of over 256 KiB");
}
