//! The differences between the profiles, and the selection of a profile.

use baleen_testkit::{
    MockReply, ReplyGate, TestEnv, json, reply_reasoning, reply_text, reply_tool_call,
};

use super::case::ProfileClientAction::{
    AwaitModel, AwaitText, AwaitTool, Cancel, Prompt, Send, Start,
};
use super::case::TurnExpectation::{Frames, HasTool, History, LacksTool, Stderr, ToolsRun, Wire};
use super::case::{
    build_automation_case, build_deepseek_agent_case, build_default_case, build_editor_case,
    build_harness_case, check_case,
};

const PERMISSION_REQUEST: &str = "session/request_permission";

fn build_echo_script(tool: &str) -> [MockReply; 2] {
    [
        reply_reasoning("Hm.")
            .add_text("Let me ")
            .add_text("see.")
            .add_tool_call(tool, json!({"text": "ping"})),
        reply_text("Done."),
    ]
}

#[test]
fn an_editor_receives_all_updates_and_permission_requests() {
    let wire = [
        "thought: Hm.",
        "text: Let me see.",
        PERMISSION_REQUEST,
        "tool completed",
        "text: Done.",
        "stop: end_turn",
    ];
    check_case(
        build_editor_case().with_script(build_echo_script("fx__echo")),
        &[Wire(&wire), HasTool("read_file")],
    );
}

#[test]
fn a_harness_receives_all_updates_and_no_permission_requests() {
    let wire =
        ["thought: Hm.", "text: Let me see.", "tool completed", "text: Done.", "stop: end_turn"];
    check_case(
        build_harness_case().with_script(build_echo_script("echo")),
        &[Wire(&wire), LacksTool("read_file"), LacksTool("shell")],
    );
}

#[test]
fn automation_receives_only_complete_messages_and_permission_requests() {
    let wire = ["text: Let me see.", PERMISSION_REQUEST, "text: Done.", "stop: end_turn"];
    check_case(
        build_automation_case().with_script(build_echo_script("fx__echo")),
        &[Wire(&wire), HasTool("read_file")],
    );
}

#[test]
fn a_harness_receives_the_tool_name_and_status_but_no_input_or_output() {
    let step = reply_tool_call("echo", json!({"text": "private"}))
        .add_tool_call("fail", json!({"text": "private"}));
    check_case(
        build_harness_case().with_script([step, MockReply::new_completion().add_text("Done.")]),
        &[
            Frames("/params/update/title", json!(["echo", "fail"])),
            Frames("/params/update/kind", json!(["other", "other"])),
            Frames(
                "/params/update/status",
                json!(["in_progress", "completed", "in_progress", "failed"]),
            ),
            Frames("/params/update/content", json!([{"type": "text", "text": "Done."}])),
            Frames("/params/update/rawInput", json!([])),
            Frames("/params/update/rawOutput", json!([])),
        ],
    );
}

#[test]
fn only_an_editor_may_access_stored_sessions() {
    check_case(
        build_editor_case(),
        &[Frames("/result/agentCapabilities/loadSession", json!([true]))],
    );
    let params = json!({"cwd": "/", "mcpServers": []});
    let methods =
        ["session/list", "session/load", "session/resume", "session/fork", "session/delete"];
    for case in [build_harness_case(), build_deepseek_agent_case(), build_automation_case()] {
        check_case(
            case.with_script([]).with_actions(methods.map(|method| Send(method, params.clone()))),
            &[
                Wire(&["error -32601: +"; 5]),
                Frames("/result/agentCapabilities/sessionCapabilities/list", json!([])),
                Frames("/result/agentCapabilities/sessionCapabilities/resume", json!([])),
            ],
        );
    }
}

/// Returns a script with one finished step, then a reply that `interrupt` ends after its first token.
fn build_interrupted_script(
    tool: &str,
    interrupt: impl FnOnce(MockReply) -> MockReply,
) -> [MockReply; 4] {
    [
        reply_text("Kept."),
        reply_tool_call(tool, json!({"text": "ping"})),
        interrupt(reply_text("Half")),
        reply_text("ok"),
    ]
}

const ROLLED_BACK: &[&str] = &["user: Before.", "assistant: Kept.", "user: After."];
const STEP_KEPT: &[&str] = &[
    "user: Before.",
    "assistant: Kept.",
    "user: Go.",
    "assistant: [fx__echo]",
    "tool: ping",
    "user: After.",
];
const TEXT_KEPT: &[&str] = &[
    "user: Before.",
    "assistant: Kept.",
    "user: Go.",
    "assistant: [fx__echo]",
    "tool: ping",
    "assistant: Half*",
    "user: After.",
];

#[test]
fn the_history_after_a_cancel_depends_on_the_profile() {
    for (case, tool, history) in [
        (build_editor_case(), "fx__echo", TEXT_KEPT),
        (build_harness_case(), "echo", ROLLED_BACK),
        (build_deepseek_agent_case(), "echo", ROLLED_BACK),
        (build_automation_case(), "fx__echo", STEP_KEPT),
    ] {
        let gate = ReplyGate::new();
        let script = build_interrupted_script(tool, |reply| reply.wait_at_gate(&gate));
        let streamed = if history == STEP_KEPT { AwaitModel(gate) } else { AwaitText("Half") };
        let actions = [Prompt("Before."), Start("Go."), streamed, Cancel, Prompt("After.")];
        let stops = json!(["end_turn", "cancelled", "end_turn"]);
        check_case(
            case.with_script(script).with_actions(actions),
            &[History(history), Frames("/result/stopReason", stops)],
        );
    }
}

#[test]
fn the_history_after_a_failure_depends_on_the_profile() {
    for (case, tool, history) in [
        (build_editor_case(), "fx__echo", TEXT_KEPT),
        (build_harness_case(), "echo", ROLLED_BACK),
        (build_automation_case(), "fx__echo", STEP_KEPT),
    ] {
        let case = case
            .with_env("DEEPSEEK_MAX_RETRIES", "0")
            .with_script(build_interrupted_script(tool, MockReply::abort_connection));
        check_case(
            case.with_actions([Prompt("Before."), Prompt("Go."), Prompt("After.")]),
            &[History(history), Frames("/error/message", json!(["+"]))],
        );
    }
}

#[test]
fn a_cancel_inside_a_step_keeps_finished_results_and_marks_the_other_calls_cancelled() {
    let step = reply_tool_call("fx__echo", json!({"text": "ping"}))
        .add_tool_call("fx__sleep", json!({}))
        .add_tool_call("fx__post", json!({}));
    let history = [
        "user: Go.",
        "assistant: [fx__echo][fx__sleep][fx__post]",
        "tool: ping",
        "tool: *cancel*",
        "tool: *cancel*",
        "user: After.",
    ];
    for case in [build_editor_case(), build_automation_case()] {
        let actions = [Start("Go."), AwaitTool("sleep"), Cancel, Prompt("After.")];
        check_case(
            case.with_script([step.clone(), reply_text("ok")]).with_actions(actions),
            &[History(&history), ToolsRun(&["echo", "sleep"])],
        );
    }
}

#[test]
fn each_profile_has_a_default_iteration_limit() {
    for (case, line) in [
        (build_editor_case(), "[config] * max_iterations=200 *"),
        (build_automation_case(), "[config] * max_iterations=200 *"),
        (build_harness_case(), "[config] * max_iterations=15 *"),
        (build_deepseek_agent_case(), "[config] * max_iterations=15 *"),
    ] {
        check_case(case, &[Stderr(line)]);
    }
}

#[test]
fn the_profile_comes_from_the_flag_the_variable_or_the_client_name() {
    let buzz = json!({"clientInfo": {"name": "buzz-acp", "version": "1"}});
    check_case(build_default_case(), &[HasTool("fx__echo")]);
    check_case(build_default_case().with_initialize_params(buzz.clone()), &[HasTool("echo")]);
    check_case(build_default_case().with_env("BALEEN_PROFILE", " Harness "), &[HasTool("echo")]);
    check_case(
        build_editor_case().with_initialize_params(buzz).with_env("BALEEN_PROFILE", "harness"),
        &[HasTool("fx__echo")],
    );
}

#[test]
fn clients_of_all_profiles_use_one_daemon_at_once() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    let profiles = ["automation", "deepseek-agent-acp", "editor", "harness"];
    env.model.queue_replies(
        profiles.map(|_| reply_reasoning("Hm.").wait_at_gate(&gate).add_text("Hello.")),
    );
    let pending_turns = profiles.map(|name| {
        env.build_client().with_profile(name).start_client().create_session().start_prompt("Hi.")
    });
    baleen_testkit::wait_until("all four turns", || gate.get_arrival_count() == profiles.len());

    let status = env.get_status();
    let connections = status["connections"].as_array().unwrap().iter();
    let mut served: Vec<_> = connections.map(|row| row["profile"].as_str().unwrap()).collect();
    served.sort_unstable();
    assert_eq!(served, profiles);
    gate.release_replies();
    assert_eq!(
        pending_turns.map(|pending_turn| pending_turn.wait_for_completion().get_reasoning_text()),
        ["", "Hm.", "Hm.", "Hm."]
    );
}
