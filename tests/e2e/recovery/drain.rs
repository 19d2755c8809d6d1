//! Prompts during a shutdown: new ones are deferred to the next daemon, and running ones get an error.

use baleen_proto::connect::DaemonStartPolicy;
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::home::BaleenHome;
use baleen_testkit::process::{self, Signal};
use baleen_testkit::{
    PendingTestRequest, PendingTurn, ReplyGate, TestEnv, TestSession, json, reply_text, wait_until,
};

use super::assert_interruption_error;
use super::shutdown::start_blocked_turn;

/// A restart that a running turn blocks until [`complete_restart`](Self::complete_restart) is
/// called.
struct PendingDaemonRestart {
    daemon_pid: u32,
    running: PendingTurn,
    gate: ReplyGate,
}

impl PendingDaemonRestart {
    fn request_restart(env: &TestEnv) -> Self {
        let (running, gate) =
            start_blocked_turn(env, &env.build_client().start_client().create_session());
        let daemon_pid = env.wait_for_daemon_pid();
        connect_control_client(env)
            .send_request::<()>(&ControlRequest::Stop { restart: true })
            .unwrap();
        Self { daemon_pid, running, gate }
    }

    fn complete_restart(self) {
        self.gate.release_replies();
        assert_eq!(self.running.wait_for_completion().get_stop_reason(), "end_turn");
        process::wait_for_exit(self.daemon_pid);
    }
}

/// Returns an environment whose drain timeout is longer than the test's timeouts.
fn create_test_env() -> TestEnv {
    let env = TestEnv::new();
    env.write_config("[daemon]\ndrain_seconds = 3600\n");
    env
}

fn connect_control_client(env: &TestEnv) -> ControlClient {
    ControlClient::connect_shared_daemon(
        &BaleenHome::from_root(env.get_baleen_home()),
        DaemonStartPolicy::Never,
    )
    .unwrap()
}

/// Asserts that the daemon has read all earlier requests of `session`, and that a prompt holds its slot.
#[track_caller]
fn assert_slot_is_held(session: &TestSession) {
    assert!(session.run_prompt("Rejected.").get_error().message.contains("already in flight"));
}

fn start_steering(session: &TestSession, text: &str) -> PendingTestRequest {
    let params = json!({"sessionId": session.id, "prompt": [{"type": "text", "text": text}]});
    session.client.start_request("_session/steering", params)
}

#[test]
fn a_prompt_sent_during_a_restart_runs_once_in_the_next_daemon_with_its_steering() {
    let env = create_test_env();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("First.");
    let drain = PendingDaemonRestart::request_restart(&env);
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Working.").wait_at_gate(&gate)]);

    let deferred = session.start_prompt("Deferred.");
    let steering = start_steering(&session, "Steered.");
    assert_slot_is_held(&session);
    assert!(!steering.has_response());
    assert_eq!(env.model.list_requests().len(), 2);
    drain.complete_restart();

    assert_eq!(steering.wait_for_response().unwrap(), json!({"outcome": "injected"}));
    gate.release_replies();
    assert_eq!(deferred.wait_for_completion().get_stop_reason(), "end_turn");
    let user_text = env.model.get_last_request().list_texts("user").concat();
    for text in ["First.", "Deferred.", "Steered."] {
        assert_eq!(user_text.matches(text).count(), 1, "{user_text}");
    }
}

#[test]
fn a_client_that_connects_during_a_restart_is_served_by_the_next_daemon() {
    let env = create_test_env();
    let drain = PendingDaemonRestart::request_restart(&env);
    let session = env.build_client().start_client().create_session();

    let deferred = session.start_prompt("Deferred.");
    assert_slot_is_held(&session);
    assert_eq!(env.model.list_requests().len(), 1);
    drain.complete_restart();

    assert_eq!(deferred.wait_for_completion().get_text(), "ok");
}

#[test]
fn a_deferred_prompt_that_is_cancelled_never_runs() {
    let env = create_test_env();
    let drain = PendingDaemonRestart::request_restart(&env);
    type Cancellation<'a> = &'a dyn Fn(&TestSession, &PendingTurn);
    let cancellations: [Cancellation; 5] = [
        &|session, _| session.cancel_turn(),
        &|session, deferred| {
            session
                .client
                .send_notification("$/cancel_request", json!({"requestId": deferred.request.id}));
        },
        &|session, _| drop(session.call_method("session/close", json!({}))),
        &|session, _| session.client.close_stdin(),
        &|session, _| drop(env.run_baleen(&["cancel", &session.id]).expect_success()),
    ];

    let sessions = cancellations.map(|cancel| {
        let session = env.build_client().start_client().create_session();
        let deferred = session.start_prompt("Deferred.");
        let steering = start_steering(&session, "Steered.");
        assert_slot_is_held(&session);
        cancel(&session, &deferred);
        assert_eq!(deferred.wait_for_completion().get_stop_reason(), "cancelled");
        assert_eq!(steering.wait_for_response().unwrap()["outcome"], "promptRequired");
        session
    });
    drain.complete_restart();

    assert_eq!(sessions[0].run_prompt("Later.").get_text(), "ok");
    assert_eq!(env.model.list_requests().len(), 2);
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Later."]);
}

#[test]
fn an_operator_cannot_steer_a_deferred_prompt() {
    let env = create_test_env();
    let session = env.build_client().start_client().create_session();
    let drain = PendingDaemonRestart::request_restart(&env);
    let deferred = session.start_prompt("Deferred.");
    assert_slot_is_held(&session);

    let steer = ControlRequest::Steer { session: session.id.clone(), text: "Steered.".into() };
    let error = connect_control_client(&env).send_request::<()>(&steer).unwrap_err().to_string();

    assert!(error.contains("deferred to the next daemon"), "{error}");
    drain.complete_restart();
    assert_eq!(deferred.wait_for_completion().get_text(), "ok");
}

#[test]
fn a_turn_that_runs_at_a_stop_or_at_the_restart_deadline_gets_an_error() {
    for command in ["stop", "restart"] {
        for profile in ["editor", "harness"] {
            let env = TestEnv::new();
            env.write_config("[daemon]\ndrain_seconds = 0\n");
            let session = env.build_client().with_profile(profile).start_client().create_session();
            let (running, _gate) = start_blocked_turn(&env, &session);

            env.run_baleen(&[command]).expect_success();

            assert_interruption_error(running.wait_for_completion().get_error());
            assert_eq!(session.run_prompt("Again.").get_text(), "ok");
        }
    }
}

#[test]
fn a_second_signal_interrupts_the_running_turn_and_keeps_the_deferred_prompt() {
    let env = create_test_env();
    let client = env.build_client().start_client();
    let (running, _gate) = start_blocked_turn(&env, &client.create_session());
    let session = client.create_session();
    let daemon_pid = env.wait_for_daemon_pid();
    process::send_signal(daemon_pid, Signal::TERM);
    wait_until("the daemon to drain", || env.read_log().contains("shutting down"));
    let deferred = session.start_prompt("Deferred.");
    assert_slot_is_held(&session);

    process::send_signal(daemon_pid, Signal::TERM);

    assert_interruption_error(running.wait_for_completion().get_error());
    assert_eq!(deferred.wait_for_completion().get_text(), "ok");
    assert_ne!(env.wait_for_daemon_pid(), daemon_pid);
}
