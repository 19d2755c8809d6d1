//! The rows of the store, including the JSON in their columns.

use std::fmt::Write;

use baleen_testkit::{API_KEY, MockReply, TestEnv, Value, json, reply_tool_call, wait_until};
use insta::assert_snapshot;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::scenario::{USAGE, mask_members, normalize_text, run_tool_turn};

const TABLES: [&str; 4] = ["sessions", "system_prompts", "messages", "turns"];

/// Columns and JSON members that hold times, process ids, or prices that depend on the time of day.
const VOLATILE_NAMES: [&str; 9] =
    ["at", "cost", "created", "ended", "last_change", "owner", "owner_pid", "started", "updated"];

/// Returns each row of `table` as a JSON object. A column that holds JSON is parsed, except for
/// `messages.json`, whose bytes are pinned.
fn read_rows(database: &Connection, table: &str) -> Vec<Value> {
    let mut statement = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
    let columns: Vec<_> = statement.column_names().map(String::from).collect();
    let rows = statement.query_map([], |row| {
        let mut object = json!({});
        for column in &columns {
            object[column] = match row.get_ref(column.as_str())? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    let text = str::from_utf8(bytes).unwrap();
                    let is_parsed = column != "json" && text.starts_with(['{', '[']);
                    if is_parsed { text.parse().unwrap() } else { text.into() }
                }
            };
        }
        Ok(object)
    });
    rows.unwrap().map(Result::unwrap).collect()
}

#[test]
fn stored_rows_are_stable() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.call_method("session/set_mode", json!({"modeId": "plan"}));
    session.call_method("session/set_config_option", json!({"configId": "effort", "value": "max"}));
    run_tool_turn(&env, &session);
    // The second turn stays open after its first step, so that `open_turn` has a value.
    let step = MockReply::new_completion().add_raw_tool_call(
        Some("call_glob"),
        "glob",
        r#"{"pattern":"*.txt"}"#,
    );
    env.model.queue_replies([
        step.with_usage(USAGE),
        reply_tool_call("glob", json!({})).wait_for_disconnect(),
    ]);
    let _open_turn = session.start_prompt(format!("Mask {API_KEY}."));

    let database = Connection::open(env.get_baleen_home().join("store.db")).unwrap();
    wait_until("the first step of the second turn to be stored", || {
        let messages = read_rows(&database, "messages");
        let sessions = read_rows(&database, "sessions");
        messages.iter().any(|row| row["turn"] == 2 && row["kind"] == "tool_result")
            && sessions[0]["open_turn"]["totals"]["calls"] == 1
    });

    let mut dump = String::new();
    for table in TABLES {
        for mut row in read_rows(&database, table) {
            mask_members(&mut row, &VOLATILE_NAMES);
            writeln!(dump, "{table} {row}").unwrap();
        }
    }
    assert_snapshot!("store_rows", normalize_text(&env, &session.id, &dump));
}
