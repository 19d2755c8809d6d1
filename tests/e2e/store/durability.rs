//! Commits reach the disk without delaying a turn, and also while their client is suspended.

use std::thread;
use std::time::Duration;

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{ReplyGate, programs, reply_text, wait_for_value, wait_until};
use rusqlite::Connection;

use super::*;

/// Returns the last line of the strace output at `trace_path` that names the write-ahead log and
/// contains `syscall`, with its index.
fn find_last_wal_call(trace_path: &Path, syscall: &str) -> Option<(usize, String)> {
    let trace = fs::read_to_string(trace_path).unwrap();
    let is_match = |line: &String| line.contains("store.db-wal>") && line.contains(syscall);
    trace.lines().map(String::from).enumerate().filter(|(_, line)| is_match(line)).last()
}

/// Returns the number of context switches of each store thread of the process `pid`.
fn read_context_switch_counts(pid: u32) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok())
        .filter(|status| status.starts_with("Name:\tstore"))
        .map(|status| status.lines().filter(|line| line.contains("ctxt_switches")).collect())
        .collect()
}

#[test]
fn each_answered_turn_is_synced_by_a_thread_other_than_the_writer() {
    let env = TestEnv::new();
    let trace_path = env.get_root().join("trace");
    let client = (env.build_client_for_program(programs::find_system_program(&["strace"])))
        .with_args(["--follow-forks", "--seccomp-bpf", "--decode-fds=path"])
        .with_args(["--trace=pwrite64,fsync,fdatasync", "--output"])
        .with_args([&trace_path, &programs::get_binary_path("baleen-acp")])
        .with_args(["--standalone"])
        .start_client();
    let session = client.create_session();

    for prompt in ["One.", "Two."] {
        assert_eq!(session.run_prompt(prompt).get_stop_reason(), "end_turn");

        let (write_index, write_line) = find_last_wal_call(&trace_path, "pwrite64(").unwrap();
        let (_, sync_line) = wait_for_value("a sync after the turn's last write", || {
            find_last_wal_call(&trace_path, "sync(").filter(|(index, _)| *index > write_index)
        });
        let [write_thread, sync_thread] =
            [&write_line, &sync_line].map(|line| line.split_whitespace().next());
        assert_ne!(write_thread, sync_thread);
    }
    assert_eq!(client.close_stdin_and_wait(), Some(0));
}

#[test]
fn the_store_threads_do_not_wake_up_while_idle() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("One.");
    let pid = env.wait_for_daemon_pid();

    wait_until("an interval without a wake-up", || {
        let counts = read_context_switch_counts(pid);
        assert_eq!(counts.len(), 2, "expected the writer and the sync thread");
        thread::sleep(Duration::from_millis(1500));
        counts == read_context_switch_counts(pid)
    });
}

#[test]
fn suspending_a_standalone_client_during_a_write_does_not_stop_its_daemon() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Stored.").wait_at_gate(&gate)]);
    let session = env.build_client().with_args(["--standalone"]).start_client().create_session();
    let running_turn = session.start_prompt("One.");
    gate.wait_for_blocked_reply();
    // The lock keeps the turn's last write in progress until the client is suspended.
    let lock = Connection::open(get_store_path(&env)).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    gate.release_replies();
    session.wait_for_text("Stored.");

    // Ctrl-Z signals the same processes, but with a signal that the test runner may ignore.
    process::send_group_signal(session.client.get_pid(), Signal::STOP);
    drop(lock);

    wait_until("the suspended client's turn to be stored", || {
        summarize_transcript(&env, &session.id)
            == ["current prompt: One.", "current answer: Stored."]
    });
    create_stored_session(&env, &["Unaffected."]);
    process::send_group_signal(session.client.get_pid(), Signal::CONT);
    assert_eq!(running_turn.wait_for_completion().get_stop_reason(), "end_turn");
}
