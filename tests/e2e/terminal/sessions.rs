//! `baleen sessions` and `baleen usage`.

use baleen_testkit::{
    MockUsage, TestEnv, Value, json, reply_reasoning, reply_text, reply_tool_call,
};

fn create_session(env: &TestEnv, prompt: &str) -> String {
    env.run_baleen(&["run", "--json", prompt]).expect_json()["session_id"].as_str().unwrap().into()
}

fn list_session_ids(env: &TestEnv, flags: &[&str]) -> Vec<String> {
    let sessions = env.run_baleen(&[&["sessions", "list", "--json"], flags].concat()).expect_json();
    sessions
        .as_array()
        .unwrap()
        .iter()
        .map(|session| session["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_session_can_be_shown_and_exported_after_the_daemon_has_stopped() {
    const ASSISTANT_TEXT: &str = "```\n<b>鯨</b>\x1b[2J";
    let env = TestEnv::new();
    env.write_file("song.txt", "a long low note");
    env.model.queue_replies([
        reply_tool_call("read_file", json!({"path": "song.txt"})),
        reply_reasoning("Hm.").add_text(ASSISTANT_TEXT),
    ]);
    let id = create_session(&env, "Read the song");
    env.run_baleen(&["stop"]).expect_success();

    let table = env.run_baleen(&["sessions", "list"]).expect_success();
    assert!(table.contains(&id[..8]) && table.contains("Read the song"), "{table}");
    let transcript = env.run_baleen(&["sessions", "show", &id[..8]]).expect_success();
    for expected_text in
        ["> Read the song", "✓ read_file", "a long low note", "~ Hm.", "<b>鯨</b>\n"]
    {
        assert!(transcript.contains(expected_text), "{expected_text} in {transcript}");
    }

    let lines = env.run_baleen(&["sessions", "export", &id]).expect_success();
    let lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(
        [&lines[0]["type"], &lines[0]["id"], &lines[4]["text"]],
        ["session", &id, ASSISTANT_TEXT]
    );
    let markdown =
        env.run_baleen(&["sessions", "export", "--format", "markdown", &id]).expect_success();
    assert!(markdown.contains("**Answer**\n\n````\n```\n<b>鯨</b>\n````\n"), "{markdown}");
}

#[test]
fn delete_and_prune_remove_only_the_selected_sessions() {
    let env = TestEnv::new();
    let ids = ["One", "Two", "Three"].map(|prompt| create_session(&env, prompt));
    assert_eq!(list_session_ids(&env, &["--dir", ".", "-n", "1"]), ids[2..]);
    assert_eq!(list_session_ids(&env, &["--dir", ".."]), [""; 0]);

    env.run_baleen(&["sessions", "delete", &ids[1]]).expect_success();
    assert_eq!(env.run_baleen(&["sessions", "show", &ids[1]]).code, Some(1));
    let prune = |flags: &[&str]| {
        env.run_baleen(&[&["sessions", "prune", "--older-than"], flags].concat()).expect_success()
    };
    assert_eq!(prune(&["1"]), "Deleted 0 sessions.\n");
    assert_eq!(prune(&["0", "--dry-run"]), "Would delete 2 sessions.\n");
    assert_eq!(list_session_ids(&env, &[]), [&*ids[2], &*ids[0]]);
    assert_eq!(prune(&["0"]), "Deleted 2 sessions.\n");
    assert_eq!(list_session_ids(&env, &[]), [""; 0]);
}

#[test]
fn usage_aggregates_by_label() {
    let env = TestEnv::new();
    let usage = MockUsage { prompt: 2000, cached: 1500, completion: 40, reasoning: 0 };
    for label in ["night", "day", "night"] {
        env.model.queue_replies([reply_text("ok").with_usage(usage)]);
        env.run_baleen(&["run", "--label", label, "Go"]).expect_success();
    }
    let table = env.run_baleen(&["usage", "--by", "label"]).expect_success();
    let rows: Vec<_> = table
        .lines()
        .map(|row| row.split_whitespace().take(5).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(rows[1..4], ["day 1 2.0k 75% 40", "night 2 4.0k 75% 80", "total 3 6.0k 75% 120"]);
    assert_eq!(
        env.run_baleen(&["usage", "--json", "--days", "2"]).expect_json()["total"]["usage"]["cached"],
        4500
    );
}
