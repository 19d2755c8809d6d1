//! The repetitions that trip the circuit breaker or raise the `looping` warning.

use std::iter::repeat_n;

use baleen_testkit::{MockReply, TestEnv, json, reply_text, reply_tool_call, wait_for_value};

use super::case::TurnExpectation::{Frames, HistoryEnds, ToolsRun};
use super::case::{ProfileTestCase, build_automation_case, build_editor_case, check_case};

const TEXT_POINTER: &str = "/params/update/content/text";

fn disable_wrap_up(case: ProfileTestCase) -> ProfileTestCase {
    case.with_env("ACP_WRAPUP_ITERATIONS", "0")
}

fn call_echo(text: &str) -> MockReply {
    reply_tool_call("fx__echo", json!({"text": text}))
}

#[test]
fn different_commands_with_the_same_error_do_not_trip_the_breaker() {
    for case in [build_editor_case(), build_automation_case()] {
        let commands = ["false", "exit 1", "test -e missing"];
        let calls = commands.map(|command| reply_tool_call("shell", json!({"command": command})));
        check_case(
            case.with_script(calls.into_iter().chain([reply_text("Done.")])),
            &[
                HistoryEnds(&["assistant: [shell]", "tool: +"]),
                Frames(TEXT_POINTER, json!(["Done."])),
            ],
        );
    }
}

#[test]
fn a_step_of_two_calls_trips_the_breaker_at_its_eighth_repetition() {
    let step = call_echo("a").add_tool_call("fx__look", json!({"text": "b"}));
    check_case(
        disable_wrap_up(build_editor_case()).with_script(repeat_n(step, 8)),
        &[Frames(TEXT_POINTER, json!(["*circuit breaker*fx__echo, fx__look*8 times*"]))],
    );
}

#[test]
fn a_cycle_trips_the_breaker_across_steps_in_any_order_and_with_errors() {
    let fail = || reply_tool_call("fx__fail", json!({}));
    let steps = [call_echo("a"), fail(), call_echo("b"), call_echo("b"), call_echo("a"), fail()];
    let script = steps.into_iter().cycle().take(24);
    check_case(
        disable_wrap_up(build_editor_case()).with_script(script),
        &[Frames(TEXT_POINTER, json!(["*circuit breaker*8 times*"]))],
    );
}

#[test]
fn the_wrap_up_runs_no_call_of_the_cycle() {
    let step = call_echo("a").add_tool_call("fx__echo", json!({"text": "b"}));
    let script = repeat_n(step, 9).chain([reply_text("Stuck.")]);
    check_case(build_editor_case().with_script(script), &[ToolsRun(&["echo"; 16])]);
}

#[test]
fn a_repeated_call_between_calls_with_new_results_does_not_trip_the_breaker() {
    let step = reply_tool_call("fx__counter", json!({}))
        .add_tool_call("fx__echo", json!({"text": "tests pass"}));
    let script = repeat_n(step, 12).chain([reply_text("Done.")]);
    check_case(build_editor_case().with_script(script), &[Frames(TEXT_POINTER, json!(["Done."]))]);
}

#[test]
fn a_cycle_of_five_calls_raises_the_looping_warning() {
    let env = TestEnv::new();
    let cycle = ["a", "b", "c", "d", "e"].map(call_echo);
    env.model.queue_replies(
        cycle.into_iter().cycle().take(20).chain([reply_text("Again").wait_for_disconnect()]),
    );
    let session =
        env.build_client().start_client().create_session_with_servers([&env.create_fixture("fx")]);
    let _turn = session.start_prompt("Go.");
    session.wait_for_text("Again");

    let warning = wait_for_value("a warning", || env.get_status()["warnings"].get(0).cloned());
    assert_eq!(warning["name"], "looping");
    assert!(warning["message"].as_str().unwrap().contains("same 5 tool calls"), "{warning}");
}
