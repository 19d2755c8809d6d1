//! The member names and types of the JSON that `baleen` prints for scripts.

use std::collections::BTreeSet;

use baleen_testkit::{MockReply, TestEnv, Value, json, wait_until};
use insta::assert_snapshot;

use super::scenario::{get_type_name, run_tool_turn};

/// Members whose values are keywords, and so are part of the format.
const KEYWORD_NAMES: [&str; 8] =
    ["health", "kind", "outcome", "scope", "standing", "state", "stop_reason", "type"];

/// Adds a line to `schema` with the path and the type or keyword of each leaf of `value`.
fn collect_schema(value: &Value, path: &str, schema: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| collect_schema(item, &format!("{path}[]"), schema));
        }
        Value::Object(members) => {
            for (name, member) in members {
                if KEYWORD_NAMES.contains(&name.as_str()) && member.is_string() {
                    schema.insert(format!("{path}.{name} = {member}"));
                } else {
                    collect_schema(member, &format!("{path}.{name}"), schema);
                }
            }
        }
        _ => {
            schema.insert(format!("{path}: {}", get_type_name(value)));
        }
    }
}

fn format_schema(value: &Value) -> String {
    let mut schema = BTreeSet::new();
    collect_schema(value, "", &mut schema);
    Vec::from_iter(schema).join("\n")
}

#[test]
fn the_json_of_stored_sessions_is_stable() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    run_tool_turn(&env, &session);

    let list = env.run_baleen(&["sessions", "list", "--json"]).expect_json();
    assert_snapshot!("sessions_list", format_schema(&list));
    let export = env.run_baleen(&["sessions", "export", &session.id]).expect_success();
    let lines: Value = export.lines().map(|line| line.parse::<Value>().unwrap()).collect();
    assert_snapshot!("sessions_export", format_schema(&lines));
    let usage =
        env.run_baleen(&["usage", "--json", "--by", "day,model,label,directory"]).expect_json();
    assert_snapshot!("usage", format_schema(&usage));
}

#[test]
fn the_json_of_status_is_stable() {
    let env = TestEnv::new();
    let session = env
        .build_client()
        .with_permission_option("allow_once")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    run_tool_turn(&env, &session);
    let echo = MockReply::new_completion().add_tool_call("fx__echo", json!({"text": "ping"}));
    env.model.queue_replies([
        echo,
        MockReply::new_completion().add_text("Writing").wait_for_disconnect(),
    ]);
    let _open_turn = session.start_prompt("Go on.");
    session.wait_for_text("Writing");
    wait_until("the first turn to be listed", || !env.get_status()["recent_turns"][0].is_null());

    // Which optional figures have a value depends on timing, so only the paths are pinned.
    let schema = format_schema(&env.get_status());
    let paths: BTreeSet<_> = schema.lines().filter_map(|line| line.split(':').next()).collect();
    assert_snapshot!("status", Vec::from_iter(paths).join("\n"));
}

#[test]
fn the_json_of_run_and_doctor_is_stable() {
    let env = TestEnv::new();
    let refused_call =
        MockReply::new_completion().add_tool_call("shell", json!({"command": "touch file"}));
    env.model.queue_replies([refused_call, MockReply::new_completion().add_text("Refused.")]);
    let result = env.run_baleen(&["run", "--json", "Create a file."]).stdout.parse().unwrap();
    assert_snapshot!("run", format_schema(&result));

    env.write_config("unknown_key = 1");
    let report: Value = env.run_baleen(&["doctor", "--json"]).stdout.parse().unwrap();
    let schema = format_schema(&report);
    // Whether any check warns depends on the machine.
    let lines: Vec<_> = schema.lines().filter(|line| !line.contains("\"warning\"")).collect();
    assert_snapshot!("doctor", lines.join("\n"));
}
