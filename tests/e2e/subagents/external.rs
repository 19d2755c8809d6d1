//! `[agents.NAME]`: another ACP agent as a subagent.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use baleen_testkit::{
    API_KEY, TestClientResponse, TestEnv, json, process, programs, select_option, wait_until,
};

use super::{build_call_prompt, create_command_model_env, list_session_depths};
use crate::tools::wait_for_pid_file;

/// Returns an environment with `extra_config` and the agent `helper`, which uses the official SDK.
fn create_env_with_agent(extra_config: &str) -> TestEnv {
    let env = create_command_model_env();
    let node = env.build_node_command("e2e/subagents/external_agent.mjs");
    let program = node.get_program();
    let script = node.get_args().next().unwrap();
    env.write_config(format!(
        "[agents.helper]\ncommand = {program:?}\nargs = [{script:?}]\nenv.GREETING = 'Hello.'\n\
         description = 'Knows krill.'\n{extra_config}"
    ));
    env
}

fn build_task_prompt(prompt: &str) -> String {
    build_call_prompt("subagent", json!({"prompt": prompt, "agent": "helper", "id": "h"}))
}

#[test]
fn an_external_agent_requires_approval_is_continued_and_exits_with_the_client() {
    let env = create_env_with_agent("");
    let session = env.build_client().start_client().create_session();
    let turn = session.run_prompt(build_task_prompt("make"));
    assert!(
        turn.get_text().starts_with("Prompt 1: allow_once. Key: undefined. Hello."),
        "{}",
        turn.get_text()
    );
    assert!(
        env.model.wait_for_request(0).body["tools"].to_string().contains("`helper`: Knows krill.")
    );
    let [start, inner] = turn.list_permission_requests().try_into().unwrap();
    assert_eq!(start["options"][1]["name"], "Always allow helper in this project");
    assert_eq!(
        [&inner["toolCall"]["title"], &inner["toolCall"]["kind"]],
        ["helper: make", "execute"]
    );
    assert_eq!(turn.list_tool_calls()[1]["status"], "completed");
    wait_until("the session tree", || list_session_depths(&env) == [0, 1]);

    let turn = session
        .run_prompt(build_call_prompt("subagent", json!({"prompt": "make more", "id": "h"})));
    assert_eq!((&turn.get_text()[..9], turn.list_permission_requests().len()), ("Prompt 2:", 2));
    assert!(session.run_prompt("/status").get_text().contains("about $10.0"));

    session.client.close_stdin_and_wait();
    assert!(!process::is_alive(wait_for_pid_file(&env, "agent.pid")));
    let resumed = env
        .build_client()
        .start_client()
        .open_session("session/resume", json!({"sessionId": session.id}));
    assert!(resumed.run_prompt("/status").get_text().contains("about $10.0"));
}

#[test]
fn an_external_agent_gets_no_permission_that_its_parent_lacks() {
    let env = create_env_with_agent(
        "[permissions]\nallow = ['agent(helper)']\n\
         deny = ['shell(git push)', 'edit(*.lock)', 'fetch(127.0.0.1)']",
    );
    let session =
        env.build_client().with_permission_option("reject_once").start_client().create_session();
    let check = |mode, command, expected: &str, expected_request_count| {
        session.call_method("session/set_mode", json!({"modeId": mode}));
        let turn = session.run_prompt(build_task_prompt(command));
        assert!(turn.get_text().contains(expected), "{}", turn.get_text());
        assert_eq!(turn.list_permission_requests().len(), expected_request_count);
    };
    check("ask", "make", "reject_once", 1);
    check("full-access", "make", "allow_once", 0);
    check("full-access", "cd app && git push", "reject_once", 0);
    check("full-access", r#"{"path": "a.txt"}"#, "allow_once", 0);
    check("full-access", r#"{"path": "Cargo.lock"}"#, "reject_once", 0);
    check("full-access", r#"{"url": "http://127.0.0.1:1/"}"#, "reject_once", 0);
    check("plan", "make", "plan mode", 0);
}

#[test]
fn selecting_plan_mode_during_an_external_permission_request_denies_the_call() {
    const METHOD: &str = "session/request_permission";
    let env = create_env_with_agent("[permissions]\nallow = ['agent(helper)']");
    let session = env
        .build_client()
        .with_handler(METHOD, |_| TestClientResponse::Deferred)
        .start_client()
        .create_session();
    let pending_turn = session.start_prompt(build_task_prompt("make"));
    let request = session.client.wait_for_frame("the request", |frame| frame["method"] == METHOD);

    session.call_method("session/set_mode", json!({"modeId": "plan"}));
    session.client.send_response(&request["id"], select_option(&request["params"], "allow_once"));

    pending_turn.wait_for_completion();
    let results = env.model.wait_for_request(1).list_tool_results();
    assert!(results[0].starts_with("Prompt 1: reject_once"), "{results:?}");
}

#[test]
fn a_lone_surrogate_from_an_external_agent_becomes_the_replacement_character() {
    let env = create_env_with_agent("");
    let text = env
        .build_client()
        .start_client()
        .create_session()
        .run_prompt(build_task_prompt("surrogate"))
        .get_text();
    assert!(text.starts_with("Truncated \u{fffd}"), "{text}");
}

#[test]
fn a_missing_or_crashed_external_agent_fails_one_call_with_the_cause() {
    let env = create_env_with_agent("[agents.absent]\ncommand = 'no-such-agent'");
    let session = env.build_client().start_client().create_session();
    let delegate_to = |agent| {
        session
            .run_prompt(build_call_prompt("subagent", json!({"prompt": "x", "agent": agent})))
            .get_text()
    };
    assert!(delegate_to("absent").contains("`no-such-agent` is not an executable"));
    assert!(delegate_to("other").contains(r#"name one of ["absent", "helper"]"#));

    assert!(
        session
            .run_prompt(build_task_prompt("invalid-stop-reason"))
            .get_text()
            .contains("not of the shape that ACP describes")
    );
    assert!(session.run_prompt(build_task_prompt("make")).get_text().starts_with("Prompt 2:"));

    let turn = session.run_prompt(build_task_prompt("crash"));
    assert!(turn.get_text().contains("Its stderr ends:\nOut of krill."), "{}", turn.get_text());
    assert!(turn.list_tool_calls().iter().all(|call| call["status"] == "failed"));
    assert!(
        session.run_prompt(build_task_prompt("again")).get_text().contains("its process has ended")
    );
}

#[test]
fn an_external_agent_that_ignores_a_cancel_is_killed() {
    let env = create_env_with_agent("");
    let session = env.build_client().start_client().create_session();
    let pending_turn = session.start_prompt(build_task_prompt("hang"));
    session.wait_for_update("the agent's tool call", |update| update["kind"] == "execute");
    session.cancel_turn();
    assert_eq!(pending_turn.wait_for_completion().get_stop_reason(), "cancelled");
    process::wait_for_exit(wait_for_pid_file(&env, "agent.pid"));
}

#[test]
fn baleen_runs_as_an_external_agent_and_its_diffs_reach_the_client() {
    let env = create_command_model_env();
    env.write_config(format!(
        "[agents.helper]\ncommand = {:?}\nenv = {{ DEEPSEEK_BASE_URL = {:?}, DEEPSEEK_API_KEY = {API_KEY:?} }}",
        programs::get_binary_path("baleen-acp"),
        env.model.get_url(),
    ));
    let write = build_call_prompt("write_file", json!({"path": "a.txt", "content": "a"}));
    let turn =
        env.build_client().start_client().create_session().run_prompt(build_task_prompt(&write));
    assert!(turn.get_text().starts_with("Created a.txt."), "{}", turn.get_text());
    assert_eq!(turn.list_permission_requests()[1]["toolCall"]["content"][0]["newText"], "a");
}

#[test]
fn a_relative_agent_command_resolves_against_the_config_directory() {
    let env = create_command_model_env();
    env.write_config("[agents.helper]\ncommand = './agent'");
    for (directory, owner) in [(env.get_baleen_home(), "user"), (env.get_workspace(), "project")] {
        let script = format!("#!/bin/sh\necho of the {owner} >&2");
        let program = env.write_file(directory.join("agent"), script);
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    }
    let text = env
        .build_client()
        .start_client()
        .create_session()
        .run_prompt(build_task_prompt("x"))
        .get_text();
    assert!(text.contains("of the user"), "{text}");
}
