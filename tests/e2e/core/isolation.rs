//! Each client of a daemon has its own environment, and cannot access or slow down another.

use std::fs;

use baleen_testkit::{
    MockModel, MockReply, ReplyGate, TestEnv, TestSession, Value, json, process, programs,
    reply_text, reply_tool_call, wait_until,
};

#[test]
fn clients_have_separate_keys_models_and_environments() {
    let env = TestEnv::new();
    let server = env.create_fixture("fx");
    let clients = [("alice", "027"), ("bob", "002")].map(|(name, umask)| {
        let model = MockModel::start_server();
        let directory = env.get_root().join(name);
        fs::create_dir(&directory).unwrap();
        let client = env
            .build_client_for_program("sh")
            .with_args(["-c", &format!("umask {umask}; exec \"$0\"")])
            .with_args([programs::get_binary_path("baleen-acp")])
            .with_env("DEEPSEEK_BASE_URL", model.get_url())
            .with_env("DEEPSEEK_API_KEY", format!("sk-{name}-0123456789"))
            .with_env("DEEPSEEK_MODEL", format!("deepseek-{name}"))
            .with_env(&format!("ONLY_{name}"), name)
            .start_client();
        let session = client.create_session_with_params(
            json!({"cwd": directory, "mcpServers": [server.to_acp_entry()]}),
        );
        (name, umask, model, session)
    });

    for ((name, umask, model, session), other_name) in clients.iter().zip(["bob", "alice"]) {
        model.queue_replies([
            reply_tool_call("fx__env", json!({})).add_tool_call("fx__info", json!({})),
            reply_text("Done."),
        ]);
        assert_eq!(session.run_prompt("Look around.").get_stop_reason(), "end_turn");

        let request = model.get_last_request();
        assert_eq!(request.get_bearer_token(), Some(&*format!("sk-{name}-0123456789")));
        assert_eq!(request.body["model"], format!("deepseek-{name}"));
        let parse_result =
            |index: usize| request.list_tool_results()[index].parse::<Value>().unwrap();
        let environment = parse_result(0);
        let info = parse_result(1);
        assert_eq!(environment[format!("ONLY_{name}")], *name);
        assert_eq!(environment.get(format!("ONLY_{other_name}")), None);
        assert_eq!(environment.get("DEEPSEEK_API_KEY"), None);
        assert_eq!(info["umask"], *umask);
        assert_eq!(info["cwd"], json!(env.get_root().join(name)));
    }
    assert_eq!(env.get_status()["connections"].as_array().unwrap().len(), 2);
}

#[test]
fn a_client_without_a_key_does_not_inherit_the_key_of_the_first_client() {
    let env = TestEnv::new();
    env.build_client().start_client().create_session().run_prompt("With a key.");
    env.build_client()
        .without_env("DEEPSEEK_API_KEY")
        .start_client()
        .create_session()
        .run_prompt("Without.");
    assert_eq!(env.model.wait_for_request(1).get_bearer_token(), None);
}

#[test]
fn a_session_of_another_client_cannot_be_prompted_cancelled_or_closed() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Mine.").wait_at_gate(&gate)]);
    let owner_session = env.build_client().start_client().create_session();
    let pending_turn = owner_session.start_prompt("Hello.");
    gate.wait_for_blocked_reply();

    let foreign_session = env.build_client().start_client().get_session_handle(&owner_session.id);
    foreign_session.cancel_turn();
    let unknown_turn = foreign_session.client.get_session_handle("unknown").run_prompt("Hello?");
    assert_eq!(
        foreign_session.run_prompt("Hello?").get_error().code,
        unknown_turn.get_error().code
    );
    foreign_session.call_method("session/close", json!({}));
    gate.release_replies();

    assert_eq!(pending_turn.wait_for_completion().get_stop_reason(), "end_turn");
    assert_eq!(env.model.list_requests().len(), 1);
    assert_eq!(foreign_session.list_updates(), [Value::Null; 0]);
}

#[test]
fn flags_override_variables_which_override_the_config_file_that_each_connection_reads() {
    let env = TestEnv::new();
    let get_requested_model = |builder: baleen_testkit::TestClientBuilder| {
        builder.start_client().create_session().run_prompt("Hello.");
        env.model.get_last_request().body["model"].clone()
    };
    assert_eq!(get_requested_model(env.build_client()), "deepseek-flash");

    env.write_config("model = \"deepseek-file\"");
    let build_with_variable = || env.build_client().with_env("DEEPSEEK_MODEL", "deepseek-variable");
    assert_eq!(get_requested_model(env.build_client()), "deepseek-file");
    assert_eq!(get_requested_model(build_with_variable()), "deepseek-variable");
    assert_eq!(
        get_requested_model(build_with_variable().with_args(["--model", "deepseek-flag"])),
        "deepseek-flag"
    );
}

/// Returns a reply and its text: 1 MiB of numbered lines, which exceeds the combined capacity of
/// the pipe, the socket and the output queue.
fn build_large_reply() -> (MockReply, String) {
    let chunks: Vec<_> = (0..64).map(|line| format!("{line:>16383}\n")).collect();
    (chunks.iter().fold(MockReply::new_completion(), MockReply::add_text), chunks.concat())
}

fn wait_for_stalled_turn(env: &TestEnv, session: &TestSession) {
    wait_until("the turn to stall", || {
        let status = env.get_status();
        let mut rows = status["sessions"].as_array().unwrap().iter();
        rows.any(|row| row["id"] == *session.id && row["state"] == "slow_client")
    });
}

#[test]
fn a_client_that_stops_reading_stalls_only_its_own_turn_and_loses_no_text() {
    let env = TestEnv::new();
    let (reply, text) = build_large_reply();
    let step = reply.add_tool_call("look", json!({}));
    // Without backpressure, the turn would repeat this step 200 times.
    env.model.set_responder(move |_| step.clone());
    let client = env
        .build_client()
        .with_profile("harness")
        .with_env("ACP_MAX_ITERATIONS", "200")
        .start_client();
    let session = client.create_session_with_servers([&env.create_fixture("fx")]);
    let get_resident_mib =
        || process::find_process(env.wait_for_daemon_pid()).unwrap().resident_kib >> 10;
    let initial_mib = get_resident_mib();

    client.stop_reading();
    let pending_turn = session.start_prompt("Flood.");
    wait_for_stalled_turn(&env, &session);

    let step_count = env.model.list_requests().len();
    assert!(step_count <= 2, "the turn ran {step_count} steps ahead of its client");
    assert!(!env.model.get_last_request().was_abandoned(), "a reply is read to its end");
    assert!(
        get_resident_mib() < initial_mib + 64,
        "from {initial_mib} MiB to {} MiB",
        get_resident_mib()
    );
    env.model.set_responder(|_| reply_text("The end."));
    assert_eq!(
        env.build_client().start_client().create_session().run_prompt("And I?").get_text(),
        "The end."
    );

    client.resume_reading();
    assert!(
        pending_turn.wait_for_completion().get_text() == text.repeat(step_count) + "The end.",
        "text was lost"
    );
}

#[test]
fn a_client_that_stopped_reading_can_still_cancel_its_turn() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([build_large_reply().0.wait_at_gate(&gate)]);
    let session = env.build_client().start_client().create_session();
    session.client.stop_reading();
    let pending_turn = session.start_prompt("Flood.");
    gate.wait_for_blocked_reply();

    session.cancel_turn();

    assert!(env.model.wait_for_request(0).was_abandoned());
    session.client.resume_reading();
    assert_eq!(pending_turn.wait_for_completion().get_stop_reason(), "cancelled");
}
