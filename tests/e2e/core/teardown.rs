//! Every kind of teardown releases all resources of its client or session, and no others.

use baleen_testkit::{
    McpFixture, PendingTurn, ReplyGate, TestEnv, TestSession, json, process, reply_text,
    reply_tool_call, wait_until,
};

/// A client with two running turns, and an unrelated client. One turn is streaming, and the other
/// is in a call to an MCP server that ignores SIGTERM.
struct TeardownFixture {
    env: TestEnv,
    streaming_session: TestSession,
    tool_session: TestSession,
    turns: [PendingTurn; 2],
    server: McpFixture,
    unrelated_client: UnrelatedClient,
}

/// A client whose streaming turn the teardown must not affect.
struct UnrelatedClient {
    session: TestSession,
    turn: PendingTurn,
    gate: ReplyGate,
}

impl TeardownFixture {
    fn new() -> Self {
        let env = TestEnv::new();
        let gate = ReplyGate::new();
        env.model.queue_replies([
            reply_text("Mid-stream.").wait_for_disconnect(),
            reply_tool_call("fx__sleep", json!({})),
            reply_tool_call("own__counter", json!({})),
            reply_text("Undisturbed").wait_at_gate(&gate).add_tool_call("own__counter", json!({})),
            reply_text("."),
        ]);
        let client = env.build_client().start_client();
        let server = env.create_fixture("fx").with_arg("--ignore-term").with_arg("--children=2");
        let streaming_session = client.create_session();
        let tool_session = client.create_session_with_servers([&server]);
        let streaming_turn = streaming_session.start_prompt("Stream.");
        streaming_session.wait_for_text("Mid-stream.");
        let tool_turn = tool_session.start_prompt("Sleep.");
        server.wait_for_call("sleep");

        let session = env
            .build_client()
            .start_client()
            .create_session_with_servers([&env.create_fixture("own")]);
        let turn = session.start_prompt("Count.");
        gate.wait_for_blocked_reply();
        let unrelated_client = UnrelatedClient { session, turn, gate };
        Self {
            env,
            streaming_session,
            tool_session,
            turns: [streaming_turn, tool_turn],
            server,
            unrelated_client,
        }
    }

    /// Returns the PIDs of the server and its children that are still running.
    fn list_running_pids(&self) -> Vec<u32> {
        let mut pids = [self.server.list_started_pids(), self.server.list_child_pids()].concat();
        assert!(pids.len() >= 3, "the server and its children never ran");
        pids.retain(|&pid| process::is_alive(pid));
        pids
    }
}

impl UnrelatedClient {
    /// Asserts that the turn completes with the same server process, and that no other session remains.
    fn assert_session_unaffected(self, env: &TestEnv) {
        self.gate.release_replies();
        assert_eq!(self.turn.wait_for_completion().get_text(), "Undisturbed.");
        assert_eq!(env.model.get_last_request().list_tool_results(), ["1", "2"]);
        wait_until("the other sessions to close", || {
            let sessions = env.get_status()["sessions"].take();
            matches!(&sessions.as_array().unwrap()[..], [only] if only["id"] == *self.session.id)
        });
    }
}

#[test]
fn sigkill_of_a_shim_closes_its_model_request_and_leaves_no_process() {
    let fixture = TeardownFixture::new();

    fixture.streaming_session.client.kill_shim();

    assert!(fixture.env.model.wait_for_request(0).was_abandoned());
    wait_until("the server's process tree to exit", || fixture.list_running_pids().is_empty());
    wait_until("the connection to close", || fixture.env.get_status()["connections"][1].is_null());
    fixture.unrelated_client.assert_session_unaffected(&fixture.env);
}

#[test]
fn at_the_end_of_input_prompts_are_cancelled_and_the_shim_outlives_every_process() {
    let fixture = TeardownFixture::new();

    assert_eq!(fixture.streaming_session.client.close_stdin_and_wait(), Some(0));

    assert_eq!(fixture.list_running_pids(), [0; 0]);
    assert!(fixture.env.model.wait_for_request(0).was_abandoned());
    for turn in fixture.turns {
        assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
    }
    fixture.unrelated_client.assert_session_unaffected(&fixture.env);
}

#[test]
fn closing_a_session_cancels_only_its_own_turn_and_processes() {
    let fixture = TeardownFixture::new();

    fixture.tool_session.call_method("session/close", json!({}));

    assert_eq!(fixture.list_running_pids(), [0; 0]);
    assert!(fixture.tool_session.run_prompt("Still there?").response.is_err());
    assert_eq!(fixture.turns.each_ref().map(|turn| turn.request.has_response()), [false, true]);

    fixture.streaming_session.call_method("session/close", json!({}));
    for turn in fixture.turns {
        assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
    }
    fixture.unrelated_client.assert_session_unaffected(&fixture.env);
}

#[test]
fn sigkill_of_the_daemon_leaves_no_process() {
    let fixture = TeardownFixture::new();
    // The shims restore their sessions on a new daemon, which may start the server again.
    let pids = fixture.list_running_pids();

    fixture.env.kill_daemon();

    pids.into_iter().for_each(process::wait_for_exit);
    for turn in fixture.turns {
        assert!(turn.wait_for_completion().response.is_err());
    }
}

#[test]
fn disconnected_clients_leak_no_tasks() {
    let env = TestEnv::new();
    let start_streaming_client = || {
        env.model.queue_replies([
            reply_tool_call("fx__echo", json!({})),
            reply_text("Bye.").wait_for_disconnect(),
        ]);
        let session = env
            .build_client()
            .start_client()
            .create_session_with_servers([&env.create_fixture("fx")]);
        let pending_turn = session.start_prompt("Hello.");
        session.wait_for_text("Bye.");
        (session, pending_turn)
    };
    let count_tasks = || env.get_status()["daemon"]["live_tasks"].as_u64().unwrap();
    drop(start_streaming_client());
    let baseline_count = count_tasks();

    for round in 0..8 {
        let (session, _pending_turn) = start_streaming_client();
        if round % 2 == 0 {
            session.client.kill_shim();
        }
    }

    wait_until("the tasks to end", || count_tasks() <= baseline_count);
}
