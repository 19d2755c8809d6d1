//! Tests the page in headless Chromium.
//!
//! `browser.mjs` drives the browser, and prints a line whenever this test is to perform its next step.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use baleen_testkit::{
    ReplyGate, TestEnv, WAIT_TIMEOUT, json, programs, reply_reasoning, reply_text,
};

use super::page::StatusPageClient;

const MARKUP: &str = "<img src=x onerror='document.title=1'><script>alert(1)</script><b>鯨</b>";

#[test]
fn the_page_updates_during_a_turn_and_renders_markup_as_text() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    let first = reply_reasoning(MARKUP)
        .add_text(MARKUP)
        .wait_at_gate(&gate)
        .add_tool_call("fx__echo", json!({"text": MARKUP}));
    env.model.queue_replies([first, reply_text("That is all.")]);

    let mut node = env.build_node_command("e2e/observe/browser.mjs");
    node.arg(programs::find_chromium());
    node.args([
        &StatusPageClient::from_env(&env).url,
        MARKUP,
        &WAIT_TIMEOUT.as_millis().to_string(),
    ]);
    let mut browser = node.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(browser.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut wait_for_step = |step| assert_eq!(lines.next().as_deref(), Some(step));

    wait_for_step("start a turn");
    let session = env
        .build_client()
        .with_name(MARKUP)
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    let turn = session.start_prompt("Find whales");
    wait_for_step("finish the turn");
    gate.release_replies();
    turn.wait_for_completion();
    wait_for_step("stop the daemon");
    session.client.close_stdin_and_wait();
    env.run_baleen(&["stop"]).expect_success();
    wait_for_step("start the daemon");
    env.run_baleen(&["restart"]).expect_success();
    assert!(browser.wait().unwrap().success());
}
