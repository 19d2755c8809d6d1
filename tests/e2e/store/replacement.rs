//! The store's files are deleted or replaced while a daemon has them open.

use baleen_testkit::{ReplyGate, reply_text};
use rusqlite::Connection;

use super::*;

const ALL_FILES: [&str; 3] = ["store.db", "store.db-wal", "store.db-shm"];

fn delete_files(env: &TestEnv, names: &[&str]) {
    for name in names {
        fs::remove_file(env.get_baleen_home().join(name)).unwrap();
    }
}

fn list_titles(env: &TestEnv) -> Vec<Value> {
    list_session_field(&env.build_client().start_client(), json!({}), "title")
}

/// Writes a backup that has one more session than the store, and returns its path.
fn create_backup(env: &TestEnv) -> PathBuf {
    let session = env.build_client().start_client().create_session();
    session.run_prompt("In the backup.");
    let backup_path = env.get_root().join("backup.db");
    let db = Connection::open(get_store_path(env)).unwrap();
    db.execute("VACUUM INTO ?", [backup_path.to_str().unwrap()]).unwrap();
    session.call_method("session/delete", json!({}));
    backup_path
}

/// Kills the daemon, and checks that the next one restores `session` with `expected_prompts`.
#[track_caller]
fn assert_session_restored(env: &TestEnv, session: &TestSession, expected_prompts: &[&str]) {
    env.kill_daemon();
    session.client.wait_for_stderr("the daemon stopped unexpectedly");
    assert_eq!(session.run_prompt("Restored.").get_text(), "ok");
    assert_eq!(
        env.model.get_last_request().list_texts("user"),
        [expected_prompts, &["Restored."]].concat()
    );
    let db = Connection::open(get_store_path(env)).unwrap();
    let integrity: String = db.query_one("PRAGMA integrity_check", (), |row| row.get(0)).unwrap();
    assert_eq!(integrity, "ok");
}

#[test]
fn open_sessions_move_to_a_new_store_after_a_deletion_and_the_loss_is_reported() {
    for names in [&ALL_FILES[..1], &ALL_FILES] {
        let env = TestEnv::new();
        let closed_session = env.build_client().start_client().create_session();
        closed_session.run_prompt("Closed.");
        closed_session.call_method("session/close", json!({}));
        let session = env.build_client().start_client().create_session();
        session.run_prompt("One.");

        delete_files(&env, names);

        assert_eq!(session.run_prompt("Two.").get_stop_reason(), "end_turn");
        assert_contains_all(
            &env.get_status()["warnings"].to_string(),
            &["store.db", "deleted or replaced"],
        );
        assert_session_restored(&env, &session, &["One.", "Two."]);
        assert_eq!(list_titles(&env), ["One."]);
        assert_absent_from_disk(&env, "Closed.");
    }
}

#[test]
fn a_standalone_daemon_recreates_its_deleted_data_directory() {
    let env = TestEnv::new();
    let session = env.build_client().with_args(["--standalone"]).start_client().create_session();
    session.run_prompt("One.");

    fs::remove_dir_all(env.get_baleen_home()).unwrap();

    assert_eq!(session.run_prompt("Two.").get_stop_reason(), "end_turn");
    assert_eq!(summarize_transcript(&env, &session.id).len(), 4);
}

#[test]
fn deleting_only_the_log_or_its_index_loses_nothing() {
    for names in [&ALL_FILES[1..2], &ALL_FILES[2..], &ALL_FILES[1..]] {
        let env = TestEnv::new();
        create_stored_session(&env, &["Closed."]);
        let session = env.build_client().start_client().create_session();
        session.run_prompt("One.");

        delete_files(&env, names);

        assert_eq!(session.run_prompt("Two.").get_stop_reason(), "end_turn");
        assert_eq!(env.get_status()["warnings"], json!([]));
        assert_session_restored(&env, &session, &["One.", "Two."]);
        assert_eq!(list_titles(&env), ["One.", "Closed."]);
    }
}

#[test]
fn a_backup_that_replaces_the_store_during_a_turn_receives_that_turn() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("One.");
    let backup_path = create_backup(&env);
    session.run_prompt("Two.");
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("ok").wait_at_gate(&gate)]);
    let running_turn = session.start_prompt("Three.");
    gate.wait_for_blocked_reply();

    fs::rename(backup_path, get_store_path(&env)).unwrap();
    gate.release_replies();

    assert_eq!(running_turn.wait_for_completion().get_stop_reason(), "end_turn");
    assert_session_restored(&env, &session, &["One.", "Two.", "Three."]);
    assert_eq!(list_titles(&env), ["One.", "In the backup."]);
}

#[test]
fn a_new_daemon_does_not_apply_the_old_log_to_a_restored_backup() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    let backup_path = create_backup(&env);
    session.run_prompt("One.");

    fs::rename(backup_path, get_store_path(&env)).unwrap();

    let standalone_client = env.build_client().with_args(["--standalone"]).start_client();
    // The open session had no title when the backup was made.
    let expected_titles = [json!("In the backup."), Value::Null];
    assert_eq!(list_session_field(&standalone_client, json!({}), "title"), expected_titles);
    assert_eq!(session.run_prompt("Two.").get_stop_reason(), "end_turn");
    assert_session_restored(&env, &session, &["One.", "Two."]);
}

#[test]
fn all_daemons_of_a_deleted_store_move_to_the_same_new_one() {
    let env = TestEnv::new();
    let start_standalone =
        || env.build_client().with_args(["--standalone"]).start_client().create_session();
    let sessions = [env.build_client().start_client().create_session(), start_standalone()];
    for session in &sessions {
        session.run_prompt("One.");
    }

    delete_files(&env, &["store.db"]);

    let new_session = start_standalone();
    assert_eq!(new_session.run_prompt("New.").get_stop_reason(), "end_turn");
    for session in &sessions {
        assert_eq!(session.run_prompt("Two.").get_stop_reason(), "end_turn");
        assert_eq!(summarize_transcript(&env, &session.id).len(), 4);
    }
    assert_eq!(summarize_transcript(&env, &new_session.id).len(), 2);
}

#[test]
fn a_restored_session_that_the_store_lacks_reports_its_lost_history_once() {
    let env = TestEnv::new();
    let client = env.build_client().start_client();
    let used_session = client.create_session();
    let unused_session = client.create_session();
    used_session.run_prompt("One.");
    stop_daemon(&env);

    delete_files(&env, &["store.db"]);

    assert_contains_all(
        &used_session.run_prompt("Two.").get_text(),
        &["[baleen]", "history", "lost"],
    );
    assert_eq!(used_session.run_prompt("Three.").get_text(), "ok");
    assert_eq!(unused_session.run_prompt("First.").get_text(), "ok");
}
