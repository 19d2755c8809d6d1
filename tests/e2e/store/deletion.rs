//! Deletion and pruning, which erase text from disk and run only on request.

use baleen_testkit::{reply_reasoning, reply_text, reply_tool_call, wait_until};

use super::*;

#[test]
fn delete_removes_the_text_from_every_file_and_view() {
    const TEXT: &str = "regrettable";
    let env = TestEnv::new();
    let other = create_stored_session(&env, &["Unrelated."]);
    env.model.queue_replies([
        reply_reasoning(TEXT).add_tool_call("fx__echo", json!({"text": TEXT.repeat(10_000)})),
        reply_tool_call("subagent", json!({"prompt": TEXT})),
        reply_text(TEXT),
        reply_text(TEXT),
    ]);
    let params =
        json!({"systemPrompt": TEXT, "mcpServers": [env.create_fixture("fx").to_acp_entry()]});
    let session = env.build_client().start_client().create_session_with_params(params);
    session.run_prompt(TEXT);
    // A killed daemon leaves its WAL and the saved copy of the long result on disk.
    env.kill_daemon();
    session.run_prompt(TEXT);
    assert!(find_files_containing(&env.get_baleen_home(), TEXT).len() >= 2);

    session.call_method("session/delete", json!({}));

    assert_absent_from_disk(&env, TEXT);
    assert!(!env.get_status().to_string().contains(TEXT));
    assert_eq!(session.run_prompt("Hello?").get_error().code, NOT_FOUND);
    assert_eq!(get_request_error(&session.client, "session/load", &session.id).code, NOT_FOUND);
    session.call_method("session/delete", json!({}));
    assert_eq!(list_session_field(&session.client, json!({}), "sessionId"), [&*other]);
    assert_eq!(
        summarize_transcript(&env, &other),
        ["current prompt: Unrelated.", "current answer: ok"]
    );
}

#[test]
fn deleting_a_running_session_cancels_its_turn_and_retains_its_fork() {
    let env = TestEnv::new();
    env.model.queue_replies([reply_text("First."), reply_text("Half").wait_for_disconnect()]);
    let session = env.build_client().start_client().create_session();
    session.run_prompt("One.");
    let fork = reopen_session(&session.client, "session/fork", &session.id);
    let running = session.start_prompt("Unwanted.");
    session.wait_for_text("Half");

    session.call_method("session/delete", json!({}));

    assert_eq!(running.wait_for_completion().get_stop_reason(), "cancelled");
    assert_absent_from_disk(&env, "Unwanted.");
    fork.run_prompt("Two.");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["One.", "Two."]);
}

#[test]
fn old_sessions_are_retained_until_retain_days_is_set() {
    let env = TestEnv::new();
    create_stored_session(&env, &["Ancient."]);
    let backdate_sessions = "UPDATE sessions SET updated = updated - 3650 * 86400000";
    rusqlite::Connection::open(get_store_path(&env))
        .unwrap()
        .execute(backdate_sessions, ())
        .unwrap();
    stop_daemon(&env);
    create_stored_session(&env, &["Recent."]);
    let titles = || list_session_field(&env.build_client().start_client(), json!({}), "title");
    assert_eq!(titles(), ["Recent.", "Ancient."]);

    env.write_config("[daemon]\nretain_days = 30");
    stop_daemon(&env);

    wait_until("the old session to be deleted", || titles() == ["Recent."]);
    wait_until("the old session's text to be erased", || {
        find_files_containing(&env.get_baleen_home(), "Ancient.").is_empty()
    });
}

#[test]
fn the_views_warn_of_a_large_store() {
    let env = TestEnv::new();
    create_stored_session(&env, &["One."]);
    assert_eq!(env.get_status()["warnings"], json!([]));

    // SQLite uses the size in the file's header, and the sparse extension needs no disk space.
    fs::File::options().write(true).open(get_store_path(&env)).unwrap().set_len(1 << 30).unwrap();

    wait_until("the warning", || env.get_status()["warnings"] != json!([]));
    assert_contains_all(
        &env.get_status()["warnings"].to_string(),
        &["1.0 GiB", "baleen sessions prune"],
    );
}
