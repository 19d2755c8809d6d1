//! The circuit breaker and the iteration limit, with the wrap-up disabled.

use std::iter::repeat_n;

use baleen_testkit::{MockReply, json, reply_text, reply_tool_call};

use super::case::ProfileClientAction::Prompt;
use super::case::TurnExpectation::{Frames, History, HistoryEnds, ToolsRun, Wire};
use super::case::{
    ProfileTestCase, build_automation_case, build_deepseek_agent_case, build_editor_case,
    build_harness_case, check_case,
};

fn disable_wrap_up(case: ProfileTestCase) -> ProfileTestCase {
    case.with_env("ACP_WRAPUP_ITERATIONS", "0")
}

fn build_failing_call_reply(text: &str) -> MockReply {
    reply_tool_call("fail", json!({"text": text}))
}

#[test]
fn the_breaker_trips_at_the_error_limit_of_the_profile() {
    for (case, tool, count) in [
        (build_editor_case(), "fx__fail", 3),
        (build_automation_case(), "fx__fail", 3),
        (build_harness_case(), "fail", 2),
        (build_deepseek_agent_case(), "fail", 2),
    ] {
        check_case(
            disable_wrap_up(case).with_script(repeat_n(reply_tool_call(tool, json!({})), count)),
            &[ToolsRun(&vec!["fail"; count]), Frames("/result/stopReason", json!(["end_turn"]))],
        );
    }
}

#[test]
fn a_tripped_breaker_skips_the_remaining_calls_notifies_the_client_and_commits() {
    let step = build_failing_call_reply("denied")
        .add_tool_call("fail", json!({"text": "denied", "other": 1}))
        .add_tool_call("post", json!({}));
    check_case(
        disable_wrap_up(build_harness_case())
            .with_script([step, reply_text("ok")])
            .with_actions([Prompt("Go."), Prompt("After.")]),
        &[
            ToolsRun(&["fail", "fail"]),
            Frames("/params/update/content/text", json!(["+", "ok"])),
            History(&[
                "user: Go.",
                "assistant: [fail][fail][post]",
                "tool: *denied*",
                "tool: *denied*",
                "tool: *not run*",
                "user: After.",
            ]),
        ],
    );
}

#[test]
fn equal_errors_from_different_tools_trip_the_breaker() {
    let result = json!({"isError": true, "content": [{"type": "text", "text": "denied"}]});
    let script = [build_failing_call_reply("denied"), reply_tool_call("result", result)];
    check_case(
        disable_wrap_up(build_harness_case()).with_script(script),
        &[Wire(&["tool failed", "tool failed", "text: +", "stop: end_turn"])],
    );
}

#[test]
fn a_different_error_or_a_success_resets_the_count() {
    let script = [
        build_failing_call_reply("a"),
        build_failing_call_reply("b"),
        build_failing_call_reply("a"),
        reply_tool_call("echo", json!({})),
        build_failing_call_reply("a"),
        reply_text("Done."),
    ];
    check_case(
        build_harness_case().with_script(script),
        &[Frames("/params/update/content/text", json!(["Done."]))],
    );
}

#[test]
fn the_error_count_is_reset_for_each_turn() {
    let script = [
        build_failing_call_reply("a"),
        reply_text("One."),
        build_failing_call_reply("a"),
        reply_text("Two."),
    ];
    check_case(
        build_harness_case().with_script(script).with_actions([Prompt("Go."), Prompt("Again.")]),
        &[Frames("/params/update/content/text", json!(["One.", "Two."]))],
    );
}

#[test]
fn a_denied_permission_does_not_increment_the_error_count() {
    let refuse = json!({"outcome": {"outcome": "selected", "optionId": "reject-once"}});
    let script =
        repeat_n(reply_tool_call("fx__echo", json!({})), 4).chain([reply_text("I give up.")]);
    check_case(
        build_automation_case().with_permission_response(refuse).with_script(script),
        &[ToolsRun(&[]), HistoryEnds(&["assistant: [fx__echo]", "tool: +"])],
    );
}

#[test]
fn eight_identical_calls_and_results_trip_the_breaker_except_in_a_harness() {
    for case in [build_editor_case(), build_automation_case()] {
        let script = repeat_n(reply_tool_call("fx__echo", json!({"text": "pending"})), 8);
        check_case(
            disable_wrap_up(case).with_script(script),
            &[Frames("/result/stopReason", json!(["end_turn"]))],
        );
    }
    let polling = repeat_n(reply_tool_call("echo", json!({"text": "pending"})), 12)
        .chain([reply_text("Ready.")]);
    check_case(build_harness_case().with_script(polling), &[ToolsRun(&["echo"; 12])]);
}

#[test]
fn a_repeated_call_with_changing_results_does_not_trip_the_breaker() {
    let script =
        repeat_n(reply_tool_call("fx__counter", json!({})), 10).chain([reply_text("Ten.")]);
    check_case(build_editor_case().with_script(script), &[HistoryEnds(&["tool: 10"])]);
}

#[test]
fn the_iteration_limit_ends_the_turn_notifies_the_client_and_commits() {
    let script = repeat_n(reply_tool_call("counter", json!({})), 15).chain([reply_text("ok")]);
    check_case(
        disable_wrap_up(build_harness_case())
            .with_script(script)
            .with_actions([Prompt("Go."), Prompt("After.")]),
        &[
            Frames("/result/stopReason", json!(["max_turn_requests", "end_turn"])),
            Frames("/params/update/content/text", json!(["*15*", "ok"])),
            HistoryEnds(&["tool: 14", "assistant: [counter]", "tool: +", "user: After."]),
        ],
    );
}

#[test]
fn a_final_response_in_the_last_allowed_call_returns_end_turn() {
    check_case(
        build_harness_case()
            .with_env("ACP_MAX_ITERATIONS", "2")
            .with_script([reply_tool_call("echo", json!({})), reply_text("Done.")]),
        &[Wire(&["tool completed", "text: Done.", "stop: end_turn"])],
    );
}
