//! Tests the content of the JSON API and the metrics, and its redaction.

use baleen_testkit::{
    API_KEY, MockReply, MockUsage, ReplyGate, TestClientResponse, TestEnv, Value,
};
use baleen_testkit::{
    json, reply_reasoning, reply_text, reply_tool_call, wait_for_value, wait_until,
};

use super::page::StatusPageClient;

const USAGE: MockUsage = MockUsage { prompt: 2000, cached: 1500, completion: 40, reasoning: 0 };

/// Returns an array with the value of `field` in each of `rows`.
fn extract_column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_turn_is_shown_while_it_runs_and_after_its_client_disconnects() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([
        reply_reasoning("Hm.")
            .add_tool_call("fx__echo", json!({"text": "spout"}))
            .with_usage(USAGE),
        reply_text("A whale").wait_at_gate(&gate).add_text("!").with_usage(USAGE),
    ]);
    let session = env
        .build_client()
        .with_name("lookout")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    let page = StatusPageClient::from_env(&env);
    let turn = session.start_prompt("Look out");
    session.wait_for_text("A whale");

    let mut events = page.stream_events(&format!("session={}&lines=50", session.id));
    let [status, detail, log] = ["status", "session", "log"].map(|expected| {
        let (name, data) = events.next().unwrap();
        assert_eq!(name, expected);
        data
    });
    let row = &status["sessions"][0];
    assert_eq!([&row["label"], &row["title"], &row["state"]], ["lookout", "Look out", "streaming"]);
    assert!(row["context_used"].as_u64() >= Some(2040) && row["usage"]["cached"] == 1500, "{row}");
    assert_eq!(status["mcp_servers"][0]["pid"], env.create_fixture("fx").wait_for_call("echo"));
    assert!(status["mcp_servers"][0]["memory_bytes"].as_u64() > Some(0));
    let entries = &detail["turns"][0]["entries"];
    assert_eq!(extract_column(entries, "kind"), json!(["prompt", "thought", "tool", "text"]));
    assert_eq!([&entries[2]["result"], &entries[3]["text"]], ["spout", "A whale"]);
    let spans = detail["turns"][0]["spans"].as_array().unwrap();
    assert!(spans.iter().any(|span| span["kind"] == "tool" && span["name"] == "fx__echo"));
    assert_eq!(extract_column(&detail["turns"], "status"), json!(["running"]));
    assert!(log.to_string().contains("client connected"));

    gate.release_replies();
    turn.wait_for_completion();
    session.client.close_stdin_and_wait();
    assert_eq!(page.send_get_request(&format!("/api/sessions/{}", session.id)).status, 404);
    let status = page.get_json("/api/status");
    assert_eq!(extract_column(&status["recent_turns"], "outcome"), json!(["finished"]));
    let [today, since_start] =
        ["cost_today", "cost"].map(|field| status["totals"][field].as_f64().unwrap());
    assert!(today > 0.0 && (today - since_start).abs() < 1e-9, "{today} and {since_start}");
    assert_eq!(page.send_get_request("/api/transcripts/unknown").status, 404);
    let stored = page.get_json(&format!("/api/transcripts/{}?from=2", session.id));
    assert_eq!(extract_column(&stored["messages"], "text"), json!(["spout", "A whale!"]));
    assert_eq!(page.send_get_request("/api/status?sort=colour").status, 400);
}

#[test]
fn sessions_that_need_attention_sort_first_and_a_selection_filters_the_rows() {
    let env = TestEnv::new();
    let start_session = |name: &str, reply: MockReply| {
        env.model.queue_replies([reply]);
        let builder = env
            .build_client()
            .with_name(name)
            .with_handler("session/request_permission", |_| TestClientResponse::Deferred);
        let session = builder.start_client().create_session();
        (session.start_prompt("Go"), session)
    };
    let (done, _idle) = start_session("a-idle", reply_text("Done."));
    done.wait_for_completion();
    let (_turn, busy) = start_session("b-busy", reply_text("So far").wait_for_disconnect());
    busy.wait_for_text("So far");
    let (_turn, requester) =
        start_session("c-asking", reply_tool_call("shell", json!({"command": "rm -r out"})));
    requester.client.wait_for_frame("the permission request", |frame| {
        frame["method"] == "session/request_permission"
    });
    let (failed, _failed) = start_session("d-failed", MockReply::from_error(400, "no"));
    failed.wait_for_completion();

    let page = StatusPageClient::from_env(&env);
    let list_labels = |query| {
        extract_column(&page.get_json(&format!("/api/status?{query}"))["sessions"], "label")
    };
    assert_eq!(list_labels(""), json!(["d-failed", "c-asking", "b-busy", "a-idle"]));
    assert_eq!(list_labels("sort=label&limit=2"), json!(["a-idle", "b-busy"]));
    assert_eq!(list_labels("filter=Permission+editor"), json!(["c-asking"]));
    let totals = &page.get_json("/api/status?limit=0")["totals"];
    assert_eq!([&totals["sessions"], &totals["busy"], &totals["need_attention"]], [4, 2, 2]);
}

#[test]
fn subagents_are_listed_under_their_parent_and_included_in_its_usage() {
    let env = TestEnv::new();
    let reply_subagent_call =
        |prompt| reply_tool_call("subagent", json!({"prompt": prompt})).with_usage(USAGE);
    env.model.queue_replies([
        reply_subagent_call("Child"),
        reply_subagent_call("Grandchild"),
        reply_text("Deep").wait_for_disconnect(),
    ]);
    let _turn = env.build_client().start_client().create_session().start_prompt("Parent");
    env.model.wait_for_request(2);

    let rows = &StatusPageClient::from_env(&env).get_json("/api/status")["sessions"];
    assert_eq!(extract_column(rows, "depth"), json!([0, 1, 2]));
    assert_eq!(extract_column(rows, "title"), json!(["Parent", "Child", "Grandchild"]));
    assert_eq!(extract_column(rows, "parent"), json!([null, rows[0]["id"], rows[1]["id"]]));
    assert_eq!(extract_column(&extract_column(rows, "usage"), "prompt"), json!([4000, 2000, 0]));
}

#[test]
fn a_queued_turn_and_the_balance_are_shown() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    client.create_session().run_prompt("Go");
    env.model.limit_concurrency(1);
    env.model.set_responder(|_| reply_text("So far").wait_for_disconnect());
    let _turns = [(); 2].map(|()| client.create_session().start_prompt("Go"));

    let status = wait_for_value("a queued turn and the balance", || {
        let status = env.get_status();
        let has_balance = status["accounts"][0]["balance"] == "42.00 USD";
        (has_balance && status["totals"]["queued"] == 1).then_some(status)
    });
    assert!(
        extract_column(&status["sessions"], "state").as_array().unwrap().contains(&json!("queued"))
    );
    let text = env.run_baleen(&["status"]).expect_success();
    assert!(text.contains("queued for model") && text.contains("42.00 USD"), "{text}");
}

#[test]
fn metrics_count_turns_tokens_and_tools_under_any_label() {
    let env = TestEnv::new();
    env.model.queue_replies([
        reply_tool_call("fx__fail", json!({})).with_usage(USAGE),
        reply_text("Done.").with_usage(USAGE),
    ]);
    let session = env
        .build_client()
        .with_name("a\"b\\c\nd")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    session.run_prompt("Go");

    let metrics = StatusPageClient::from_env(&env).send_get_request("/metrics");
    assert!(metrics.head.contains("application/openmetrics-text"));
    let label = r#"label="a\"b\\c\nd""#;
    for line in [
        &format!(r#"baleen_turns_total{{{label},outcome="finished"}} 1"#),
        &format!(r#"baleen_tokens_total{{{label},model="deepseek-flash",kind="cached"}} 3000"#),
        &format!(r#"baleen_tokens_total{{{label},model="deepseek-flash",kind="input"}} 1000"#),
        r#"baleen_model_calls_total{model="deepseek-flash",outcome="ok"} 2"#,
        r#"baleen_first_token_seconds_count{model="deepseek-flash"} 2"#,
        r#"baleen_tool_calls_total{tool="fx__fail",outcome="failed"} 1"#,
        r#"baleen_sessions{state="idle"} 1"#,
        r#"baleen_warnings{name="stuck"} 0"#,
        "baleen_mcp_processes 1.0",
        "# EOF",
    ] {
        assert!(metrics.body.lines().any(|actual| actual == line), "{line} in {}", metrics.body);
    }
}

#[test]
fn a_secret_split_across_chunks_is_redacted_in_every_view() {
    const SECRET: &str = "humpback-4f9d1c77e0b35a62";
    let env = TestEnv::new().with_env("RELAY_TOKEN", SECRET);
    let gate = ReplyGate::new();
    let split_chars = |secret: &str| secret.chars().map(String::from).collect::<Vec<_>>();
    let first =
        split_chars(API_KEY).into_iter().fold(reply_reasoning("It is "), MockReply::add_reasoning);
    let first = split_chars(SECRET).into_iter().fold(first.add_text("Use "), MockReply::add_text);
    env.model.queue_replies([
        (first.add_text(" now").wait_at_gate(&gate))
            .add_tool_call("fx__stderr", json!({"text": SECRET}))
            .add_tool_call("fx__echo", json!({"text": SECRET})),
        MockReply::from_error(400, &format!("{SECRET} is no good")),
    ]);
    let client = env.build_client().with_name(&format!("bot {SECRET}")).start_client();
    let session = client.create_session_with_servers([&env.create_fixture("fx")]);
    let page = StatusPageClient::from_env(&env);
    let turn = session.start_prompt(format!("Mine is {SECRET}"));
    let detail_path = format!("/api/sessions/{}", session.id);
    let assert_redacted = |body: String| {
        assert!(!body.contains(&SECRET[9..]) && !body.contains(&API_KEY[3..19]), "{body}");
        assert!(body.contains("[redacted]"), "{body}");
    };

    session.wait_for_text(" now");
    let texts = extract_column(&page.get_json(&detail_path)["turns"][0]["entries"], "text");
    assert_eq!(texts, json!(["Mine is [redacted]", "It is [redacted]", "Use [redacted] now"]));
    gate.release_replies();
    turn.wait_for_completion();
    wait_until("the server's stderr", || {
        env.get_status()["mcp_servers"][0]["stderr"][0].is_string()
    });
    let stored = format!("/api/transcripts/{}", session.id);
    for target in [&detail_path, &stored, "/api/status", "/api/log", "/metrics"] {
        assert_redacted(page.send_get_request(target).body);
    }
    client.close_stdin_and_wait();
    for command in [&["sessions", "show", &session.id][..], &["usage", "--by", "label"], &["logs"]]
    {
        assert_redacted(env.run_baleen(command).expect_success());
    }
}

#[test]
fn session_detail_is_bounded_and_retains_the_latest_text() {
    let env = TestEnv::new();
    let build_step = |number| {
        reply_text("long ".repeat(4000))
            .add_tool_call("fx__huge", json!({"bytes": 10_000, "number": number}))
    };
    let last = reply_text("whale ".repeat(200_000)).add_text("THE END").wait_for_disconnect();
    env.model.queue_replies((0..20).map(build_step).chain([last]));
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    let _turn = session.start_prompt("Go on");
    session.wait_for_text("THE END");

    let body = StatusPageClient::from_env(&env)
        .send_get_request(&format!("/api/sessions/{}", session.id))
        .body;
    assert!(body.len() < 160 << 10, "{} bytes", body.len());
    let detail: Value = body.parse().unwrap();
    let last = detail["turns"][0]["entries"].as_array().unwrap().last().unwrap();
    let text = last["text"].as_str().unwrap();
    assert!(detail["trimmed"] == true && text.starts_with('…') && text.ends_with("whale THE END"));
}
