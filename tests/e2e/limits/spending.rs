//! The caps on spending. Each model call here costs one dollar.

use baleen_testkit::{
    CompletedTurn, MockReply, MockUsage, TestEnv, TestSession, assert_contains_all, json,
    reply_text, reply_tool_call,
};

const PRICE: &str = "providers.deepseek.models.deepseek-flash.price = { input = 0, output = 1000 }";

fn create_env(limits: &str) -> TestEnv {
    let env = TestEnv::new();
    write_limits(&env, limits);
    env.model.set_responder(|_| with_one_usd_usage(reply_text("ok")));
    env
}

fn write_limits(env: &TestEnv, limits: &str) {
    env.write_config(format!("{PRICE}\n[limits]\n{limits}"));
}

fn with_one_usd_usage(reply: MockReply) -> MockReply {
    reply.with_usage(MockUsage { prompt: 100, cached: 0, completion: 1000, reasoning: 0 })
}

fn open_labelled_session(env: &TestEnv, label: &str) -> TestSession {
    env.build_client().with_args(["--label", label]).start_client().create_session()
}

#[track_caller]
fn assert_spending_cap_reached(turn: &CompletedTurn, spending: &str, cap: &str) {
    assert_contains_all(
        &turn.get_error().message,
        &[spending, cap, "under [limits] in ", "config.toml"],
    );
}

#[test]
fn no_cap_is_set_by_default() {
    let env = create_env("");
    let large_usage = MockUsage { prompt: 100, cached: 0, completion: 1_000_000_000, reasoning: 0 };
    env.model.queue_replies([reply_text("dear").with_usage(large_usage)]);
    assert_eq!(open_labelled_session(&env, "a").run_prompt("One.").get_text(), "dear");
    assert_eq!(open_labelled_session(&env, "a").run_prompt("Two.").get_text(), "ok");
}

#[test]
fn a_turn_stops_at_its_cap_and_the_next_turn_retains_its_steps() {
    let env = create_env("turn_usd = 2");
    env.model.queue_replies(vec![with_one_usd_usage(reply_tool_call("fx__counter", json!({}))); 2]);
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    assert_spending_cap_reached(
        &session.run_prompt("Count."),
        "this turn, about $2.00",
        "turn_usd = 2",
    );
    assert_eq!(env.model.list_requests().len(), 2);

    assert_eq!(session.run_prompt("Go on.").get_text(), "ok");
    let request = env.model.wait_for_request(2);
    assert_eq!(request.list_texts("user"), ["Count.", "Go on."]);
    assert_eq!(request.list_tool_results(), ["1", "2"]);
}

#[test]
fn subagent_cost_counts_toward_the_parent_cap() {
    let env = create_env("turn_usd = 2");
    let delegate = reply_tool_call("subagent", json!({"prompt": "Look."}));
    env.model.queue_replies(
        [delegate, reply_tool_call("glob", json!({"pattern": "*"}))].map(with_one_usd_usage),
    );
    assert_spending_cap_reached(
        &open_labelled_session(&env, "a").run_prompt("Go."),
        "this turn, about $2.00",
        "turn_usd = 2",
    );
    assert_eq!(env.model.wait_for_request(1).get_last_prompt(), "Look.");
    assert_eq!(env.model.list_requests().len(), 2);
}

#[test]
fn the_session_cap_persists_across_clients_and_is_raised_without_a_restart() {
    let env = create_env("session_usd = 1.5");
    let first = open_labelled_session(&env, "a");
    assert_eq!(["One.", "Two."].map(|prompt| first.run_prompt(prompt).get_text()), ["ok", "ok"]);
    first.client.close_stdin_and_wait();

    let client = env.build_client().start_client();
    let resumed = client.open_session("session/resume", json!({"sessionId": first.id}));
    assert_spending_cap_reached(
        &resumed.run_prompt("Three."),
        "this session, about $2.00",
        "session_usd = 1.5",
    );
    assert_eq!(client.create_session().run_prompt("Another.").get_text(), "ok");

    write_limits(&env, "sesion_usd = 3");
    assert_contains_all(
        &resumed.run_prompt("Four.").get_error().message,
        &["= 1.5", "config.toml:3: unknown key"],
    );
    write_limits(&env, "session_usd = 3");
    assert_eq!(resumed.run_prompt("Five.").get_text(), "ok");
    assert_eq!(
        env.model.get_last_request().list_texts("user"),
        ["One.", "Two.", "Three.", "Four.", "Five."]
    );
    assert_spending_cap_reached(&resumed.run_prompt("Six."), "about $3.00", "session_usd = 3");
}

#[test]
fn label_and_daily_caps_apply_across_clients_and_daemons() {
    let env = create_env("label_usd = 1\nday_usd = 2");
    let run_labelled_turn = |label| open_labelled_session(&env, label).run_prompt("Hello.");
    assert_eq!(run_labelled_turn("a").get_text(), "ok");
    assert_spending_cap_reached(
        &run_labelled_turn("a"),
        "this label today, about $1.00",
        "label_usd = 1",
    );
    assert_eq!(run_labelled_turn("b").get_text(), "ok");

    env.kill_daemon();
    assert_spending_cap_reached(
        &run_labelled_turn("c"),
        "all clients today, about $2.00",
        "day_usd = 2",
    );
    assert_eq!(env.model.list_requests().len(), 2);
}

#[test]
fn an_unpriced_model_is_reported_once() {
    let env = create_env("day_usd = 1");
    let session =
        env.build_client().with_args(["--model", "unpriced"]).start_client().create_session();
    assert_contains_all(&session.run_prompt("One.").get_text(), &["caps do not count unpriced"]);
    assert_eq!(session.run_prompt("Two.").get_text(), "ok");
}
