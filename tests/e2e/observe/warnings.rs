//! Raises each warning through its real cause.
//!
//! The causes that take minutes are covered by unit tests with a simulated clock.

use std::fs::File;

use baleen_testkit::{
    MockReply, MockUsage, ReplyGate, TestEnv, json, reply_text, reply_tool_call, wait_for_value,
    wait_until,
};

use super::page::StatusPageClient;

/// Waits for the warning `name`, and asserts that it is the only one, with `subject` and `expected_text`.
#[track_caller]
fn expect_only_warning(env: &TestEnv, name: &str, subject: &str, expected_text: &str) {
    let warnings = wait_for_value(name, || {
        let warnings = env.get_status()["warnings"].as_array().unwrap().clone();
        warnings.iter().any(|warning| warning["name"] == name).then_some(warnings)
    });
    let [warning] = &*warnings else { panic!("{warnings:?}") };
    assert_eq!(warning["subject"], subject);
    assert!(warning["message"].as_str().unwrap().contains(expected_text), "{warning}");
}

#[track_caller]
fn wait_for_no_warnings(env: &TestEnv) {
    wait_until("the warning to clear", || env.get_status()["warnings"] == json!([]));
}

#[test]
fn a_client_that_stops_reading_raises_stalled_client() {
    let env = TestEnv::new();
    env.model.queue_replies([
        reply_text("whale ".repeat(300_000)).add_tool_call("glob", json!({"pattern": "*"}))
    ]);
    let session = env.build_client().with_name("hung").start_client().create_session();
    session.client.stop_reading();
    let turn = session.start_prompt("Go");
    expect_only_warning(&env, "stalled-client", "hung", "stopped reading");
    session.client.resume_reading();
    turn.wait_for_completion();
    wait_for_no_warnings(&env);
}

#[test]
fn three_failed_attempts_raise_stuck() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies(vec![MockReply::from_error(503, "overloaded"); 3]);
    env.model.queue_replies([reply_text("At last").with_header_gate(&gate).wait_for_disconnect()]);
    let session = env.build_client().with_name("bot").start_client().create_session();
    let _turn = session.start_prompt("Go");
    expect_only_warning(&env, "stuck", "bot", "failed 3 times");
    let detail =
        StatusPageClient::from_env(&env).get_json(&format!("/api/sessions/{}", session.id));
    let wait = detail["turns"][0]["spans"][1]["name"].as_str().unwrap();
    assert!(wait.starts_with("retry 1: HTTP 503: overloaded"), "{wait}");
    gate.release_replies();
    wait_for_no_warnings(&env);
}

#[test]
fn repeated_tool_calls_raise_looping() {
    let env = TestEnv::new();
    let step = reply_tool_call("fx__echo", json!({"text": "same"}))
        .add_tool_call("fx__counter", json!({}));
    env.model.queue_replies(
        vec![step; 4].into_iter().chain([reply_text("Again").wait_for_disconnect()]),
    );
    let session = env
        .build_client()
        .with_name("bot")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    let _turn = session.start_prompt("Go");
    expect_only_warning(&env, "looping", "bot", "same call of fx__echo");
}

#[test]
fn failed_and_stopped_turns_raise_turn_failed_and_turn_stopped() {
    let env = TestEnv::new().with_env("ACP_MAX_ITERATIONS", "1");
    let session = env
        .build_client()
        .with_name("bot")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    for (reply, name, expected_text) in [
        (MockReply::from_error(400, "no such whale"), "turn-failed", "no such whale"),
        (reply_tool_call("fx__echo", json!({})), "turn-stopped", "limit of 1 model call"),
    ] {
        env.model.queue_replies([reply]);
        session.run_prompt("Go");
        expect_only_warning(&env, name, "bot", expected_text);
        wait_until("the log entry", || env.read_log().contains(expected_text));
    }
    session.run_prompt("Go");
    wait_for_no_warnings(&env);
}

#[test]
fn a_harness_turn_without_a_post_raises_not_posted() {
    let env = TestEnv::new();
    let client = env.build_client().with_name("bot").with_profile("harness").start_client();
    let session = client.create_session_with_servers([&env.create_fixture("relay")]);
    session.run_prompt("Answer");
    expect_only_warning(&env, "not-posted", "bot", "without posting");
    env.model.queue_replies([reply_tool_call("post", json!({"text": "Hello"}))]);
    session.run_prompt("Answer");
    wait_for_no_warnings(&env);
}

#[test]
fn a_drop_in_cached_tokens_raises_cache_collapse() {
    let env = TestEnv::new();
    let session = env.build_client().with_name("bot").start_client().create_session();
    let run_turn = |cached| {
        env.model.queue_replies([reply_text("ok").with_usage(MockUsage {
            prompt: 9000,
            cached,
            ..MockUsage::default()
        })]);
        session.run_prompt("Go");
    };
    for cached in [0, 8000] {
        run_turn(cached);
        wait_for_no_warnings(&env);
    }
    run_turn(64);
    expect_only_warning(&env, "cache-collapse", "bot", "64 of 9000");
    run_turn(8900);
    wait_for_no_warnings(&env);
}

#[test]
fn three_mcp_server_crashes_raise_crash_loop() {
    let env = TestEnv::new();
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    for _ in 0..3 {
        env.model.queue_replies([reply_tool_call("fx__crash", json!({"text": "no index"}))]);
        session.run_prompt("Go");
    }
    expect_only_warning(&env, "crash-loop", "fx", "3 times in a row: no index");
}

#[test]
fn identical_mcp_processes_raise_sharable_server() {
    let env = TestEnv::new();
    let sessions = [(); 2].map(|()| {
        let session = env
            .build_client()
            .start_client()
            .create_session_with_servers([&env.create_fixture("fx")]);
        env.model.queue_replies([reply_tool_call("fx__echo", json!({}))]);
        session.run_prompt("Go");
        session
    });
    expect_only_warning(&env, "sharable-server", "fx", "2 identical copies");
    sessions[0].client.close_stdin_and_wait();
    wait_for_no_warnings(&env);
}

#[test]
fn a_balance_below_the_threshold_raises_low_balance() {
    let env = TestEnv::new();
    let balances = json!([{"currency": "USD", "total_balance": "0.35"}]);
    env.model
        .add_route("/user/balance", MockReply::from_json(200, json!({"balance_infos": balances})));
    env.run_baleen(&["run", "Go"]).expect_success();
    expect_only_warning(&env, "low-balance", "deepseek", "0.35 USD");
}

#[test]
fn large_and_corrupt_stores_raise_large_store_and_store_trouble() {
    let env = TestEnv::new();
    let store = env.get_baleen_home().join("store.db");
    env.run_baleen(&["run", "Go"]).expect_success();
    // The file becomes sparse, so it uses no more disk space.
    File::options().write(true).open(&store).unwrap().set_len(1 << 30).unwrap();
    expect_only_warning(&env, "large-store", "store", "baleen sessions prune");

    let env = TestEnv::new();
    env.write_file(env.get_baleen_home().join("store.db"), "not a database ".repeat(100));
    env.run_baleen(&["restart"]).expect_success();
    expect_only_warning(&env, "store-trouble", "store", "store.db");
}
