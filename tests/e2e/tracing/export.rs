//! Tests the destination of each client's spans, and the effect of a failing collector.

use baleen_testkit::{MockReply, ReplyGate, programs, wait_until};
use tokio::net::TcpSocket;

use super::*;

fn list_prompts(collector: &MockCollector) -> Vec<String> {
    let roots = collector.list_spans().into_iter().filter(|span| span.name == "agent_turn");
    roots.map(|root| root.get_text("input.value").into()).collect()
}

#[test]
fn each_client_exports_to_its_own_collector_with_its_own_settings() {
    let traced = TracingTestEnv::new(&[]);
    let other = MockCollector::start_server();
    let phoenix = traced
        .build_harness_client()
        .with_env("PHOENIX_API_KEY", "phoenix-key")
        .with_env("PHOENIX_PROJECT_NAME", "krill")
        .with_env("OTEL_CAPTURE_LLM_MESSAGES", "true");
    let standard = traced
        .build_harness_client()
        .with_env("OTEL_SERVICE_NAME", "pool")
        .with_env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/exact/path", other.get_url()))
        .with_env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20YTpi=, x-team = a+b")
        .with_env("OTEL_RESOURCE_ATTRIBUTES", "team=deep%2Csea");
    let untraced = traced.build_harness_client().without_env(ENDPOINT_VARIABLE);
    let sessions =
        [phoenix, standard, untraced].map(|builder| builder.start_client().create_session());
    for (session, prompt) in sessions.iter().zip(["First.", "Second.", "Third."]) {
        session.run_prompt(prompt);
    }

    let spans = traced.flush_spans();

    assert_eq!([list_prompts(&traced.collector), list_prompts(&other)], [["First."], ["Second."]]);
    let describe_export = |collector: &MockCollector| {
        let export = &collector.list_exports()[0];
        let headers =
            ["authorization", "x-project-name", "x-team"].map(|name| export.get_header(name));
        json!([export.path, headers])
    };
    assert_eq!(
        describe_export(&traced.collector),
        json!(["/v1/traces", ["Bearer phoenix-key", "krill", null]])
    );
    assert_eq!(describe_export(&other), json!(["/exact/path", ["Basic YTpi=", null, "a+b"]]));
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        [&spans[0].resource, &other.list_spans()[0].resource],
        [
            &json!({"service.name": "baleen", "service.version": version, "openinference.project.name": "krill"}),
            &json!({"service.name": "pool", "service.version": version, "team": "deep,sea"}),
        ]
    );
    assert!(!other.has_received_text("llm.input_messages"));
    assert!(!sessions[2].client.get_stderr().contains("tracing"));
}

#[test]
fn clients_that_share_a_collector_keep_their_own_capture_and_secrets() {
    let traced = TracingTestEnv::new(&[]);
    let builders = [
        traced.build_harness_client().with_env("OTEL_CAPTURE_LLM_MESSAGES", "true"),
        traced
            .build_harness_client()
            .with_env("OTEL_CAPTURE_TOOL_OUTPUT", "true")
            .with_env("A_TOKEN", "the-second-s-own"),
    ];
    let sessions = builders.map(|builder| builder.start_client().create_session());
    sessions[0].run_prompt("First.");
    sessions[1].run_prompt("the-second-s-own");

    let spans = traced.flush_spans();

    assert_eq!(
        [1, 3].map(|index| &spans[index]["llm.input_messages_total"]),
        [&json!(1), &Value::Null]
    );
    assert_eq!(list_prompts(&traced.collector), ["First.", "[redacted]"]);
}

#[test]
fn configured_headers_are_sent_only_to_the_configured_collector() {
    let traced = TracingTestEnv::new(&[]);
    let configured = MockCollector::start_server();
    let url = configured.get_url();
    traced.env.write_config(format!("[tracing]\nendpoint = '{url}/otlp/'\nheaders.x-key = 'file'"));
    traced
        .build_harness_client()
        .without_env(ENDPOINT_VARIABLE)
        .start_client()
        .create_session()
        .run_prompt("By the file.");
    traced.build_harness_client().start_client().create_session().run_prompt("By the variable.");
    for (name, value) in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")] {
        traced
            .build_harness_client()
            .without_env(ENDPOINT_VARIABLE)
            .with_env(name, value)
            .start_client()
            .create_session()
            .run_prompt("Off.");
    }
    let misconfigured =
        traced.build_harness_client().with_env(ENDPOINT_VARIABLE, "localhost:4318").start_client();
    assert_eq!(misconfigured.create_session().run_prompt("Nowhere.").get_text(), "ok");
    misconfigured.wait_for_stderr(&format!("[error] {ENDPOINT_VARIABLE} is not a URL"));

    traced.flush_spans();

    assert_eq!(
        [list_prompts(&configured), list_prompts(&traced.collector)],
        [["By the file."], ["By the variable."]]
    );
    let export = &configured.list_exports()[0];
    assert_eq!(
        (export.path.as_str(), export.get_header("x-key")),
        ("/otlp/v1/traces", Some("file"))
    );
    assert_eq!(traced.collector.list_exports()[0].get_header("x-key"), None);
}

#[test]
fn the_daemon_environment_does_not_affect_tracing() {
    let traced = TracingTestEnv::new(&[]);
    let daemon_collector = MockCollector::start_server();
    let mut daemon = (traced.env.build_command(programs::get_binary_path("baleen-daemon")))
        .env(ENDPOINT_VARIABLE, daemon_collector.get_url())
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=daemon")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_SERVICE_NAME", "daemon")
        .spawn()
        .unwrap();
    assert_eq!(traced.env.wait_for_daemon_pid(), daemon.id());
    traced
        .build_harness_client()
        .without_env(ENDPOINT_VARIABLE)
        .start_client()
        .create_session()
        .run_prompt("Untraced.");
    traced.create_session().run_prompt("Traced.");

    let spans = traced.flush_spans();

    assert!(daemon.wait().unwrap().success() && daemon_collector.list_exports().is_empty());
    assert_eq!(list_prompts(&traced.collector), ["Traced."]);
    assert_eq!(spans[0].resource["service.name"], "baleen");
    assert_eq!(traced.collector.list_exports()[0].get_header("x-key"), None);
}

#[test]
fn spans_are_exported_while_connected_and_before_a_private_daemon_exits() {
    let traced = TracingTestEnv::new(&[]);
    let session =
        traced.build_harness_client().with_args(["--standalone"]).start_client().create_session();
    session.run_prompt("First.");
    wait_until("the first turn's spans", || list_prompts(&traced.collector) == ["First."]);

    session.run_prompt("Last.");
    assert_eq!(session.client.close_stdin_and_wait(), Some(0));

    assert_eq!(list_prompts(&traced.collector), ["First.", "Last."]);
}

#[test]
fn a_hung_collector_blocks_no_turn_or_other_collector_and_its_queue_is_bounded() {
    let traced = TracingTestEnv::new(&[("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")]);
    let gate = ReplyGate::new();
    traced.collector.set_response(MockReply::from_bytes(200, "").with_header_gate(&gate));
    let client = traced
        .build_harness_client()
        .with_env("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "9000000")
        .start_client();
    client.create_session().run_prompt("First.");
    gate.wait_for_blocked_reply();

    for _ in 0..20 {
        assert_eq!(client.create_session().run_prompt(".".repeat(1 << 20)).get_text(), "ok");
    }
    assert_eq!(client.close_stdin_and_wait(), Some(0));
    let other = MockCollector::start_server();
    traced
        .build_harness_client()
        .with_env(ENDPOINT_VARIABLE, other.get_url())
        .start_client()
        .create_session()
        .run_prompt("Other.");
    wait_until("the other collector's spans", || list_prompts(&other) == ["Other."]);
    assert_eq!(gate.get_arrival_count(), 1);

    gate.release_replies();
    let roots = traced.flush_spans().into_iter().filter(|span| span.name == "agent_turn");
    assert_eq!(roots.count(), 1 + 15, "the queue holds 16 MiB");
    assert!(traced.env.read_log().contains("5 spans were dropped"), "{}", traced.env.read_log());
}

#[test]
fn export_failures_drop_only_spans_and_are_logged_with_their_cause() {
    let traced = TracingTestEnv::new(&[]);
    // A bound socket that does not listen refuses connections, and reserves its port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let unreachable_url = format!("http://{}", socket.local_addr().unwrap());
    let slow = MockCollector::start_server();
    let rejecting = &traced.collector;
    slow.set_response(MockReply::from_bytes(200, "").with_header_gate(&ReplyGate::new()));
    rejecting.set_response(MockReply::from_bytes(401, ""));
    let session = traced.create_session();
    session.run_prompt("Lost.");
    for url in [&unreachable_url, &slow.get_url()] {
        assert_eq!(
            traced
                .build_harness_client()
                .with_env(ENDPOINT_VARIABLE, url)
                .start_client()
                .create_session()
                .run_prompt("Lost.")
                .get_text(),
            "ok"
        );
    }

    for cause in [&unreachable_url, "timed out after 1500 ms", "returned HTTP 401"] {
        wait_until(&format!("{cause:?} in the log"), || traced.env.read_log().contains(cause));
    }
    rejecting.set_response(MockReply::from_bytes(200, ""));
    session.run_prompt("Found.");
    wait_until("the recovery", || traced.env.read_log().contains("has recovered"));
    assert_eq!(list_prompts(rejecting).last().unwrap(), "Found.");
}
