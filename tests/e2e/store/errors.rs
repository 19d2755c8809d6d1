//! Unusable stores: a newer format, corruption, another program's database, and a full disk.

use baleen_testkit::{ReplyGate, programs, reply_text};
use rusqlite::Connection;

use super::*;

/// Applies `corrupt_store` to a store. Checks that every operation then fails with an error that
/// contains `expected_parts`, and that none modifies the file.
#[track_caller]
fn check_store_is_rejected(corrupt_store: impl FnOnce(&Path), expected_parts: &[&str]) {
    let env = TestEnv::new();
    let id = create_stored_session(&env, &["Precious."]);
    let file = get_store_path(&env);
    stop_daemon(&env);
    corrupt_store(&file);
    let original_bytes = fs::read(&file).unwrap();

    let client = env.build_client().start_client();
    let errors = [
        client.create_session().run_prompt("Hello.").get_error().message.clone(),
        get_request_error(&client, "session/load", &id).message,
        get_request_error(&client, "session/list", &id).message,
        get_request_error(&client, "session/delete", &id).message,
        env.run_baleen(&["sessions", "list"]).stderr,
        env.get_status()["warnings"].to_string(),
    ];
    for error in errors {
        assert_contains_all(&error, &[&[file.to_str().unwrap()], expected_parts].concat());
    }
    client.close_stdin_and_wait();
    stop_daemon(&env);

    assert_eq!(
        env.model.list_requests().len(),
        1,
        "a turn that cannot be stored must not call the model"
    );
    assert!(fs::read(&file).unwrap() == original_bytes);
    assert_eq!(fs::read(file.with_extension("db-wal")).unwrap_or_default(), [0; 0]);

    fs::rename(&file, env.get_root().join("moved.db")).unwrap();
    create_stored_session(&env, &["Afresh."]);
}

fn run_sql(sql: &str) -> impl FnOnce(&Path) {
    move |file| Connection::open(file).unwrap().execute_batch(sql).unwrap()
}

fn edit_file_bytes(change: impl FnOnce(&mut Vec<u8>)) -> impl FnOnce(&Path) {
    |file| {
        let mut bytes = fs::read(file).unwrap();
        change(&mut bytes);
        fs::write(file, bytes).unwrap();
    }
}

#[test]
fn a_newer_store_is_rejected_unmodified() {
    check_store_is_rejected(
        run_sql("PRAGMA user_version = 999"),
        &["format 999", "untouched", "Upgrade Baleen"],
    );
}

#[test]
fn a_foreign_database_is_rejected_unmodified() {
    check_store_is_rejected(
        run_sql("PRAGMA application_id = 7"),
        &["another program's", "Move it away"],
    );
}

#[test]
fn a_corrupt_store_is_rejected_unmodified() {
    let expected_parts = ["is damaged", "Move it away"];
    check_store_is_rejected(edit_file_bytes(|bytes| bytes[..100].fill(b'x')), &expected_parts);
    check_store_is_rejected(edit_file_bytes(|bytes| bytes.truncate(10_000)), &expected_parts);
    check_store_is_rejected(edit_file_bytes(|bytes| bytes[8192..].fill(b'x')), &expected_parts);
}

#[test]
fn a_store_that_a_newer_daemon_migrates_meanwhile_gets_no_more_writes() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("One.");
    run_sql("PRAGMA user_version = 999")(&get_store_path(&env));

    assert_contains_all(&session.run_prompt("Unwritten.").get_error().message, &["format 999"]);
    assert_absent_from_disk(&env, "Unwritten.");
}

#[test]
fn a_corrupt_message_affects_only_its_session() {
    let env = TestEnv::new();
    let [corrupt_id, intact_id] =
        ["Spoilt.", "Sound."].map(|prompt| create_stored_session(&env, &[prompt]));
    run_sql("UPDATE messages SET json = '{' WHERE json LIKE '%Spoilt%'")(&get_store_path(&env));
    let client = env.build_client().start_client();

    let expected_parts = ["message of this session is not valid", "Start a new session"];
    assert_contains_all(
        &get_request_error(&client, "session/load", &corrupt_id).message,
        &expected_parts,
    );
    assert_contains_all(
        &reopen_session(&client, "session/resume", &corrupt_id)
            .run_prompt("Go.")
            .get_error()
            .message,
        &expected_parts,
    );
    assert_eq!(
        reopen_session(&client, "session/load", &intact_id).run_prompt("Go.").get_text(),
        "ok"
    );
    client.call_method("session/delete", json!({"sessionId": corrupt_id}));
}

#[test]
fn a_full_disk_fails_turns_and_their_writes_are_retried_once_space_is_free() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    let mount = r#"mount -t tmpfs -o size=4m disk "$BALEEN_HOME" && exec "$0" --standalone"#;
    let client = (env.build_client_for_program(programs::find_system_program(&["unshare"])))
        .with_args(["--map-root-user", "--mount", "sh", "-c", mount])
        .with_args([programs::get_binary_path("baleen-acp")])
        .start_client();
    let filler =
        format!("/proc/{}/root{}/filler", client.get_pid(), env.get_baleen_home().display());
    let long_text = "An answer that was paid for. ".repeat(1000);
    env.model.queue_replies([reply_text("First."), reply_text(&long_text).wait_at_gate(&gate)]);
    let session = client.create_session();
    session.run_prompt("One.");

    let running = session.start_prompt("Two.");
    gate.wait_for_blocked_reply();
    let write_error = fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
    assert_eq!(write_error.kind(), std::io::ErrorKind::StorageFull);
    gate.release_replies();

    let expected_parts = ["the disk is full", "Free some space"];
    assert_contains_all(&running.wait_for_completion().get_error().message, &expected_parts);
    assert_contains_all(&session.run_prompt("Refused.").get_error().message, &expected_parts);
    assert_eq!(env.model.list_requests().len(), 2);

    fs::remove_file(filler).unwrap();
    session.run_prompt("Three.");
    session.call_method("session/close", json!({}));
    reopen_session(&client, "session/resume", &session.id).run_prompt("Four.");
    let request = env.model.get_last_request();
    assert_eq!(request.list_texts("user"), ["One.", "Two.", "Three.", "Four."]);
    assert_eq!(request.list_texts("assistant"), ["First.", &long_text, "ok"]);
}

#[test]
fn waiting_for_the_open_lock_times_out() {
    let env = TestEnv::new();
    let lock = fs::File::create(env.get_baleen_home().join("owners.lock")).unwrap();
    lock.lock().unwrap();
    let client = env.build_client().start_client();
    let error = client.send_request("session/list", json!({})).unwrap_err();
    assert_contains_all(
        &error.message,
        &["timed out after 10 s waiting for another daemon to unlock", "owners.lock"],
    );
}

#[test]
fn with_a_locked_store_the_views_use_cached_data_and_pending_requests_are_capped() {
    let env = TestEnv::new();
    create_stored_session(&env, &["Known."]);
    let client = env.build_client().without_schema().start_client();
    assert_eq!(env.get_status()["recent_turns"][0]["prompt"], "Known.");
    let other = Connection::open(get_store_path(&env)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    client.create_session();
    assert_eq!(env.get_status()["recent_turns"][0]["prompt"], "Known.");
    let lists: Vec<_> =
        (0..16_384).map(|_| client.start_request("session/list", json!({}))).collect();
    let error = client.send_request("session/list", json!({})).unwrap_err();
    assert_contains_all(&error.message, &["16384 requests are open already"]);

    drop(other);
    // Each wait has its own timeout, so a slow machine passes as long as the queue drains.
    for request in lists.into_iter().skip(1023).step_by(1024) {
        assert!(request.wait_for_response().is_ok());
    }
}
