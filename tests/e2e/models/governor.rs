//! The concurrency limit and the queue that all clients of an account share.

use std::time::Duration;

use baleen_testkit::{MockReply, PendingTurn, ReplyGate, TestEnv, Value, reply_text, wait_until};

use super::run_turn;

const CONCURRENCY_LIMIT: usize = 5;

#[test]
fn two_hundred_turns_complete_under_a_limit_of_five_without_starving_a_new_client() {
    let env = TestEnv::new();
    let fill_gate = ReplyGate::new();
    let join_gate = ReplyGate::new();
    env.model.limit_concurrency(CONCURRENCY_LIMIT);
    // The first gate lets the queue fill, and the second blocks it while the new client joins.
    env.model.queue_replies(vec![reply_text("ok").wait_at_gate(&fill_gate); CONCURRENCY_LIMIT]);
    env.model.queue_replies(vec![reply_text("ok"); 40]);
    env.model.queue_replies(vec![reply_text("ok").wait_at_gate(&join_gate); CONCURRENCY_LIMIT]);
    env.model.set_responder(|_| reply_text("ok").add_delay(Duration::from_millis(20)));
    let clients: Vec<_> = (0..20).map(|_| env.build_client().start_client()).collect();
    let sessions: Vec<_> =
        clients.iter().cycle().take(200).map(|client| client.create_session()).collect();
    let new_session = env.build_client().start_client().create_session();

    let prompts: Vec<_> = sessions.iter().map(|session| session.start_prompt("Work.")).collect();
    wait_for_account(&env, |account| {
        account["queued"] == 195 && account["limit"] == CONCURRENCY_LIMIT
    });
    let initial_request_count = env.model.list_requests().len();
    fill_gate.release_replies();

    wait_until("the queue to block", || join_gate.get_arrival_count() == CONCURRENCY_LIMIT);
    let urgent_prompt = new_session.start_prompt("Urgent.");
    wait_for_account(&env, |account| account["queued"] == 151);
    join_gate.release_replies();
    for turn in prompts.into_iter().chain([urgent_prompt]).map(PendingTurn::wait_for_completion) {
        assert_eq!((turn.get_stop_reason(), turn.get_text().as_str()), ("end_turn", "ok"));
    }

    let requests = env.model.list_requests();
    let rejected_count = requests[initial_request_count..]
        .iter()
        .filter(|request| request.wait_for_status() == 429)
        .count();
    assert!(
        rejected_count * 20 < requests.len() - initial_request_count,
        "{rejected_count} were rejected"
    );
    let mut served = requests.iter().filter(|request| request.wait_for_status() == 200).skip(50);
    let index = served.position(|request| request.get_last_prompt() == "Urgent.").unwrap();
    assert!(index < 2 * CONCURRENCY_LIMIT, "{index} requests preceded the new client's");
}

#[test]
fn a_queued_turn_is_reported_is_cancellable_and_blocks_no_other_key() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("first").wait_at_gate(&gate)]);
    env.model.limit_concurrency(1);
    let client = env.build_client().start_client();
    let first = client.create_session().start_prompt("First.");
    let second = client.create_session();
    gate.wait_for_blocked_reply();
    let queued = second.start_prompt("Second.");
    wait_until("a queued session", || {
        let status = env.get_status();
        let mut sessions = status["sessions"].as_array().unwrap().iter();
        sessions
            .any(|session| session["id"] == *second.id && session.to_string().contains("queued"))
    });
    let metrics =
        crate::observe::StatusPageClient::from_env(&env).send_get_request("/metrics").body;
    assert!(metrics.contains("\nbaleen_queued_requests 1"), "{metrics}");
    second.cancel_turn();
    assert_eq!(queued.wait_for_completion().get_stop_reason(), "cancelled");
    wait_for_account(&env, |account| account["queued"] == 0 && account["running"] == 1);

    env.model.limit_concurrency(2);
    assert_eq!(
        run_turn(env.build_client().with_env("DEEPSEEK_API_KEY", "another-key")).get_text(),
        "ok"
    );
    let status = env.get_status();
    let accounts = status["accounts"].as_array().unwrap();
    assert_eq!(accounts.iter().filter(|account| account["limit"].is_null()).count(), 1);
    gate.release_replies();
    assert_eq!(first.wait_for_completion().get_text(), "first");
}

#[test]
fn the_limit_increases_while_all_requests_are_still_running() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.set_responder({
        let gate = gate.clone();
        move |_| reply_text("ok").wait_at_gate(&gate)
    });
    env.model.limit_concurrency(1);
    let client = env.build_client().start_client();
    let prompts: Vec<_> = (0..3).map(|_| client.create_session().start_prompt("Work.")).collect();
    wait_for_account(&env, |account| account["limit"] == 1);
    env.model.limit_concurrency(3);
    wait_until("all to run at once", || gate.get_arrival_count() == 3);
    gate.release_replies();
    prompts.into_iter().for_each(|turn| assert_eq!(turn.wait_for_completion().get_text(), "ok"));
}

#[test]
fn retry_after_pauses_all_clients_of_the_account() {
    let env = TestEnv::new();
    env.model
        .queue_replies([MockReply::from_error(429, "Slow down.").with_header("retry-after", "2")]);
    let other_session = env.build_client().start_client().create_session();
    run_turn(env.build_client().with_env("DEEPSEEK_MAX_RETRIES", "0")).get_error();
    assert_eq!(other_session.run_prompt("Hello.").get_text(), "ok");
    let delay =
        env.model.wait_for_request(1).received_at - env.model.wait_for_request(0).received_at;
    assert!(delay >= Duration::from_secs(2), "{delay:?}");
}

#[track_caller]
fn wait_for_account(env: &TestEnv, matches: impl Fn(&Value) -> bool) {
    wait_until("the account's state", || matches(&env.get_status()["accounts"][0]));
}
