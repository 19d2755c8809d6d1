//! Concurrent model requests exceed a spending cap by at most one request.

use std::time::Duration;

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{
    MockReply, MockUsage, ReplyGate, TestEnv, TestSession, assert_contains_all, json,
    reply_reasoning, reply_text, wait_until,
};

const PRICE: &str = "providers.deepseek.models.deepseek-flash.price = { input = 0, output = 1000 }";

/// Long enough that requests overlap unless a cap delays them.
const RESPONSE_DELAY: Duration = Duration::from_millis(500);

fn create_env(limits: &str) -> TestEnv {
    let env = TestEnv::new();
    env.write_config(format!("{PRICE}\n[limits]\n{limits}"));
    env.model.set_responder(|_| with_one_usd_usage(reply_text("ok").add_delay(RESPONSE_DELAY)));
    env
}

fn with_one_usd_usage(reply: MockReply) -> MockReply {
    reply.with_usage(MockUsage { prompt: 100, cached: 0, completion: 1000, reasoning: 0 })
}

/// Prompts all `sessions` at once, and returns the error messages of the turns that fail.
fn run_prompts_concurrently(sessions: &[TestSession]) -> Vec<String> {
    let prompts: Vec<_> = sessions.iter().map(|session| session.start_prompt("Go.")).collect();
    let turns = prompts.into_iter().map(|prompt| prompt.wait_for_completion());
    turns
        .filter(|turn| turn.get_text() != "ok")
        .map(|turn| turn.get_error().message.clone())
        .collect()
}

fn wait_for_queued_turn(env: &TestEnv) {
    wait_until("a queued turn", || env.get_status().to_string().contains("near a spending cap"));
}

#[test]
fn twenty_concurrent_requests_exceed_a_daily_cap_by_one_request() {
    for cap in ["day_usd = 0.01", "label_usd = 0.01"] {
        let env = create_env(cap);
        let client = env.build_client().start_client();
        let sessions: Vec<_> = (0..20).map(|_| client.create_session()).collect();

        let errors = run_prompts_concurrently(&sessions);

        assert_eq!((env.model.list_requests().len(), errors.len()), (1, 19));
        errors.iter().for_each(|error| assert_contains_all(error, &["about $1.00", cap]));
    }
}

#[test]
fn standalone_daemons_share_the_daily_cap() {
    let env = create_env("day_usd = 1.5");
    let start_session =
        |_| env.build_client().with_args(["--standalone"]).start_client().create_session();
    let sessions: Vec<_> = (0..4).map(start_session).collect();

    let errors = run_prompts_concurrently(&sessions);

    assert_eq!((env.model.list_requests().len(), errors.len()), (2, 2), "{errors:?}");
}

#[test]
fn concurrent_subagents_exceed_the_turn_cap_by_one_request() {
    let env = create_env("turn_usd = 1.5");
    let delegate =
        |reply: MockReply, _| reply.add_tool_call("subagent", json!({"prompt": "Look."}));
    env.model
        .queue_replies([with_one_usd_usage((0..5).fold(MockReply::new_completion(), delegate))]);

    let turn = env.build_client().start_client().create_session().run_prompt("Go.");

    assert_contains_all(&turn.get_error().message, &["about $2.00", "turn_usd = 1.5"]);
    assert_eq!(env.model.list_requests().len(), 2);
}

#[test]
fn retries_stop_at_a_cap() {
    let env = create_env("day_usd = 1.5");
    env.model.set_responder(|_| with_one_usd_usage(reply_reasoning("no answer follows")));

    let turn = env.build_client().start_client().create_session().run_prompt("Go.");

    assert_contains_all(&turn.get_error().message, &["about $2.00", "day_usd = 1.5"]);
    assert_eq!(env.model.list_requests().len(), 2);
}

#[test]
fn requests_far_below_the_caps_run_concurrently() {
    let env = create_env("day_usd = 1000\nsession_usd = 1000");
    let gate = ReplyGate::new();
    env.model.queue_replies(vec![reply_text("ok").wait_at_gate(&gate); 5]);
    let client = env.build_client().start_client();
    let prompts: Vec<_> = (0..5).map(|_| client.create_session().start_prompt("Go.")).collect();

    wait_until("five concurrent requests", || gate.get_arrival_count() == 5);

    gate.release_replies();
    prompts
        .into_iter()
        .for_each(|prompt| assert_eq!(prompt.wait_for_completion().get_text(), "ok"));
}

#[test]
fn a_cancel_ends_the_wait_and_releases_the_reservation() {
    let env = create_env("day_usd = 1");
    env.model.queue_replies([MockReply::new_completion().wait_for_disconnect()]);
    let client = env.build_client().start_client();
    let [running, waiting] = [client.create_session(), client.create_session()];
    let running_prompt = running.start_prompt("Go.");
    env.model.wait_for_request(0);
    let waiting_prompt = waiting.start_prompt("Go.");
    wait_for_queued_turn(&env);

    waiting.cancel_turn();
    assert_eq!(waiting_prompt.wait_for_completion().get_stop_reason(), "cancelled");
    running.cancel_turn();
    assert_eq!(running_prompt.wait_for_completion().get_stop_reason(), "cancelled");

    assert_eq!(waiting.run_prompt("Again.").get_text(), "ok");
}

#[test]
fn the_reservation_of_a_killed_daemon_is_ignored() {
    let env = create_env("day_usd = 1");
    env.model.queue_replies([MockReply::new_completion().wait_for_disconnect()]);
    let standalone = env.build_client().with_args(["--standalone"]).start_client();
    let killed_prompt = standalone.create_session().start_prompt("Go.");
    env.model.wait_for_request(0);
    let waiting_prompt = env.build_client().start_client().create_session().start_prompt("Go.");
    wait_for_queued_turn(&env);

    let mut descendants = process::list_descendants(standalone.get_pid()).into_iter();
    let daemon = descendants.find(|process| process.command.ends_with("--stdio")).unwrap();
    process::send_signal(daemon.pid, Signal::KILL);

    assert_eq!(waiting_prompt.wait_for_completion().get_text(), "ok");
    killed_prompt.wait_for_completion();
}
