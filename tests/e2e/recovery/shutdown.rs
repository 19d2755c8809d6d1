//! The daemon shuts down gracefully for an upgrade, a restart, SIGTERM or a stop.

use std::thread;

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{PendingTurn, ReplyGate, TestEnv, TestSession, json, reply_text, wait_until};

use super::{BinaryInstallation, assert_interruption_error};

/// Starts a turn that runs until the returned gate is released.
pub fn start_blocked_turn(env: &TestEnv, session: &TestSession) -> (PendingTurn, ReplyGate) {
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Held.").wait_at_gate(&gate)]);
    let pending_turn = session.start_prompt("Block.");
    gate.wait_for_blocked_reply();
    (pending_turn, gate)
}

#[test]
fn a_newer_shim_is_served_and_upgrades_the_daemon_once_it_is_idle() {
    let env = TestEnv::new();
    let old = BinaryInstallation::new(&env, 2020);
    let new = BinaryInstallation::new(&env, 2021);
    let old_session =
        env.build_client_for_program(old.get_shim_path()).start_client().create_session();
    let (running, gate) = start_blocked_turn(&env, &old_session);

    let new_session =
        env.build_client_for_program(new.get_shim_path()).start_client().create_session();
    assert_eq!(new_session.run_prompt("Hello.").get_text(), "ok");
    wait_until("the daemon to see the newer build", || env.read_log().contains("a newer build"));
    assert!(old.is_serving(&env));
    gate.release_replies();

    assert_eq!(running.wait_for_completion().get_stop_reason(), "end_turn");
    wait_until("the newer daemon", || new.is_serving(&env));
    for session in [old_session, new_session] {
        assert_eq!(session.run_prompt("Again.").get_text(), "ok");
        assert_eq!(env.model.get_last_request().list_texts("user").len(), 2);
        assert!(
            !session.client.get_stderr().contains("[warning]"),
            "{}",
            session.client.get_stderr()
        );
    }
}

#[test]
fn only_a_runnable_newer_build_replaces_the_daemon() {
    let env = TestEnv::new();
    let [older, current, wrapped, broken] =
        [2019, 2020, 2021, 2022].map(|year| BinaryInstallation::new(&env, year));
    wrapped.replace_daemon(
        &env,
        &format!("exec {} \"$@\"", current.get_daemon_path().display()),
        2021,
    );
    broken.replace_daemon(&env, "exit 1", 2022);
    let _first = env.build_client_for_program(current.get_shim_path()).start_client();
    let daemon = env.wait_for_daemon_pid();

    let sessions = [older, wrapped, broken].map(|installation| {
        env.build_client_for_program(installation.get_shim_path()).start_client().create_session()
    });

    wait_until("the broken build to be rejected", || env.read_log().contains("not upgrading to"));
    sessions.iter().for_each(|session| assert_eq!(session.run_prompt("Hello.").get_text(), "ok"));
    assert_eq!(env.wait_for_daemon_pid(), daemon);
    assert!(!env.read_log().contains("a newer build"), "{}", env.read_log());
}

#[test]
fn a_restart_waits_for_a_running_turn_and_disconnects_no_client() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    let daemon = env.wait_for_daemon_pid();
    let (running, gate) = start_blocked_turn(&env, &session);

    thread::scope(|scope| {
        scope.spawn(|| env.run_baleen(&["restart"]).expect_success());
        wait_until("the daemon to drain", || env.read_log().contains("shutting down"));
        gate.release_replies();
    });

    assert_eq!(running.wait_for_completion().get_stop_reason(), "end_turn");
    assert_ne!(env.wait_for_daemon_pid(), daemon);
    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
    assert_eq!(env.model.get_last_request().list_texts("assistant"), ["Held."]);
}

#[test]
fn sigterm_drains_for_a_bounded_time() {
    let env = TestEnv::new();
    env.write_config("[daemon]\ndrain_seconds = 1\n");
    let session = env.build_client().start_client().create_session();
    let daemon = env.wait_for_daemon_pid();
    let (running, _gate) = start_blocked_turn(&env, &session);

    process::send_signal(daemon, Signal::TERM);

    assert_interruption_error(running.wait_for_completion().get_error());
    process::wait_for_exit(daemon);
    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
}

#[test]
fn a_stopped_daemon_stays_stopped_until_a_client_needs_it() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("Hello.");

    env.run_baleen(&["stop"]).expect_success();
    session.cancel_turn();
    let status = env.run_baleen(&["status"]);

    assert!(format!("{status:?}").contains("not running"), "{status:?}");
    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Hello.", "Again."]);
}

#[test]
fn prompts_that_race_with_restarts_each_run_once() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();

    let prompts = thread::scope(|scope| {
        let restarts = scope
            .spawn(|| (0..3).for_each(|_| drop(env.run_baleen(&["restart"]).expect_success())));
        let mut prompts = Vec::new();
        while !restarts.is_finished() {
            let prompt = prompts.push_mut(format!("Prompt {}.", prompts.len()));
            assert_eq!(session.run_prompt(prompt.as_str()).get_stop_reason(), "end_turn");
        }
        prompts
    });

    assert_eq!(env.model.list_requests().len(), prompts.len());
    assert_eq!(env.model.get_last_request().list_texts("user"), prompts);
}

#[test]
fn a_request_fails_with_the_cause_if_no_daemon_starts() {
    let env = TestEnv::new();
    let installation = BinaryInstallation::new(&env, 2020);
    let session =
        env.build_client_for_program(installation.get_shim_path()).start_client().create_session();
    env.run_baleen(&["stop"]).expect_success();
    installation.replace_daemon(&env, "echo simulated startup failure >&2; exit 1", 2020);

    assert!(session.run_prompt("Hello?").get_error().message.contains("simulated startup failure"));
    assert_eq!(session.client.wait_for_exit(), Some(1));
}

#[test]
fn a_restart_preserves_the_profile_and_model_after_a_config_change() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("Hello.");

    env.write_config("profile = 'harness'\nmodel = 'deepseek-v4-pro'");
    env.run_baleen(&["restart"]).expect_success();

    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Hello.", "Again."]);
    assert_eq!(env.model.get_last_request().body["model"], "deepseek-flash");
}

#[test]
fn sessions_owned_by_another_client_do_not_delay_the_restore_and_are_restored_once_released() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    // A two-second claim timeout for each session would exceed the test's timeout.
    let owned_sessions: Vec<_> = (0..32).map(|_| client.create_session()).collect();
    let free_session = client.create_session();
    env.run_baleen(&["stop"]).expect_success();
    let other_client = env.build_client().start_client();
    for session in &owned_sessions {
        other_client.open_session("session/resume", json!({"sessionId": session.id}));
    }

    assert_eq!(free_session.run_prompt("Hello.").get_text(), "ok");
    assert!(owned_sessions[0].run_prompt("Mine?").get_error().message.contains("is open in"));
    other_client.close_stdin_and_wait();
    assert_eq!(owned_sessions[0].run_prompt("Mine.").get_text(), "ok");
}
