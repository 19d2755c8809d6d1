//! Deletions and harness turns on a file system with no free space.

use std::io::{ErrorKind, Read, Write};
use std::process::{Child, Stdio};

use baleen_testkit::{
    CommandOutput, ReplyGate, TestClientBuilder, programs, reply_text, reply_tool_call, wait_until,
};

use super::*;

const DISK_BYTES: usize = 16 << 20;

/// A tmpfs at the test environment's `BALEEN_HOME`, in a mount namespace that its commands enter.
struct TmpfsFixture {
    env: TestEnv,
    /// Keeps the namespace alive until its stdin is closed.
    namespace_process: Child,
}

impl TmpfsFixture {
    fn mount_tmpfs(env: &TestEnv) -> Self {
        let script = format!(
            r#"mount -t tmpfs -o size={DISK_BYTES} disk "$BALEEN_HOME" && echo && exec cat"#
        );
        let mut command = env.build_command(programs::find_system_program(&["unshare"]));
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).expect("the tmpfs was not mounted");
        Self { env: env.clone(), namespace_process: child }
    }

    /// Returns the path of `BALEEN_HOME` as seen from outside the namespace.
    fn get_home_path(&self) -> PathBuf {
        let pid = self.namespace_process.id();
        format!("/proc/{pid}/root{}", self.env.get_baleen_home().display()).into()
    }

    /// Appends to a file until no space is left, and returns the number of bytes appended.
    fn fill_free_space(&self) -> usize {
        let filler_path = self.get_home_path().join("filler");
        let mut file = fs::File::options().create(true).append(true).open(filler_path).unwrap();
        let initial_size = file.metadata().unwrap().len();
        let error = file.write_all(&vec![0; DISK_BYTES]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        (file.metadata().unwrap().len() - initial_size) as usize
    }

    fn build_nsenter_arguments(&self, program: &str) -> Vec<String> {
        let target = format!("--target={}", self.namespace_process.id());
        let directory = format!("--chdir={}", self.env.get_workspace().display());
        let program = programs::get_binary_path(program).display().to_string();
        [&*target, "--user", "--mount", "--preserve-credentials", "env", &directory, &program]
            .map(String::from)
            .into()
    }

    fn prepare_client(&self) -> TestClientBuilder {
        self.env
            .build_client_for_program("nsenter")
            .with_args(self.build_nsenter_arguments("baleen-acp"))
    }

    fn run_baleen(&self, arguments: &[&str]) -> CommandOutput {
        let mut command = self.env.build_command("nsenter");
        CommandOutput::run_command(
            command.args(self.build_nsenter_arguments("baleen")).args(arguments),
        )
    }

    /// Stores a closed session whose assistant message is `text`, and returns its id.
    fn store_session(&self, text: &str) -> String {
        self.env.model.queue_replies([reply_text(text)]);
        let report = self.run_baleen(&["run", "--json", "Go."]).expect_json();
        report["session_id"].as_str().unwrap().into()
    }

    fn list_session_ids(&self) -> Vec<Value> {
        let sessions = self.run_baleen(&["sessions", "list", "--json"]).expect_json();
        sessions.as_array().unwrap().iter().map(|session| session["id"].clone()).collect()
    }
}

impl Drop for TmpfsFixture {
    fn drop(&mut self) {
        // The test environment cannot see the lock file of a daemon in the namespace.
        self.run_baleen(&["stop"]);
        self.namespace_process.wait().unwrap();
    }
}

/// Deletes a session and then prunes another, each on a full disk after `prepare` has run.
#[track_caller]
fn check_deletions(prepare: impl Fn(&TmpfsFixture)) {
    const ANSWER_BYTES: usize = 1_000_000;
    let disk = TmpfsFixture::mount_tmpfs(&TestEnv::new());
    let [deleted_id, pruned_id] = ["<deleted >", "<pruned  >"]
        .map(|word| disk.store_session(&word.repeat(ANSWER_BYTES / 10)));

    prepare(&disk);
    disk.fill_free_space();
    assert_eq!(disk.list_session_ids(), [&*pruned_id, &*deleted_id]);
    disk.run_baleen(&["sessions", "delete", &deleted_id]).expect_success();

    assert_eq!(find_files_containing(&disk.get_home_path(), "<deleted >"), Vec::<PathBuf>::new());
    assert!(disk.fill_free_space() > ANSWER_BYTES / 2);
    let export = disk.run_baleen(&["sessions", "export", &pruned_id]).expect_success();
    assert_eq!(export.matches("<pruned  >").count(), ANSWER_BYTES / 10);

    prepare(&disk);
    disk.fill_free_space();
    disk.run_baleen(&["sessions", "prune", "--older-than", "0"]).expect_success();

    assert_eq!(find_files_containing(&disk.get_home_path(), "<pruned  >"), Vec::<PathBuf>::new());
    let new_id = disk.store_session("There is space again.");
    assert_eq!(disk.list_session_ids(), [&*new_id]);
}

#[test]
fn delete_and_prune_free_space_while_the_daemon_runs() {
    check_deletions(|_| {});
}

#[test]
fn delete_and_prune_free_space_when_they_start_the_daemon() {
    check_deletions(|disk| drop(disk.run_baleen(&["stop"]).expect_success()));
}

#[test]
fn a_session_whose_last_writes_failed_can_be_deleted() {
    let env = TestEnv::new();
    let disk = TmpfsFixture::mount_tmpfs(&env);
    let gate = ReplyGate::new();
    env.model.queue_replies([
        reply_text("First."),
        reply_text("<unstored>".repeat(100_000)).wait_at_gate(&gate),
    ]);
    let session = disk.prepare_client().start_client().create_session();
    session.run_prompt("<stored>");
    let running_turn = session.start_prompt("Two.");
    gate.wait_for_blocked_reply();
    disk.fill_free_space();
    gate.release_replies();
    assert_contains_all(
        &running_turn.wait_for_completion().get_error().message,
        &["the disk is full"],
    );

    session.call_method("session/delete", json!({}));

    assert_eq!(find_files_containing(&disk.get_home_path(), "<stored>"), Vec::<PathBuf>::new());
    fs::remove_file(disk.get_home_path().join("filler")).unwrap();
    wait_until("the store's warning to clear", || {
        disk.run_baleen(&["status", "--json"]).expect_json()["warnings"] == json!([])
    });
    assert_eq!(disk.list_session_ids(), [""; 0]);
}

#[test]
fn a_harness_turn_that_posted_before_the_disk_filled_is_not_rolled_back() {
    let env = TestEnv::new();
    let disk = TmpfsFixture::mount_tmpfs(&env);
    let gate = ReplyGate::new();
    let post_result = format!("event_id={}", "ab".repeat(32));
    let post =
        reply_tool_call("echo", json!({"text": post_result})).add_text("Posting. ".repeat(20_000));
    env.model.queue_replies([post.wait_at_gate(&gate)]);
    // A failed write is detected before the next step or the one after it.
    env.model.set_responder(|request| match request.get_last_prompt().as_str() {
        "Announce it." => {
            reply_tool_call("echo", json!({"text": request.get_messages().len().to_string()}))
        }
        _ => reply_text("ok"),
    });
    let client = disk.prepare_client().with_args(["--profile", "harness"]).start_client();
    let session = client.create_session_with_servers([&env.create_fixture("fx")]);
    let running_turn = session.start_prompt("Announce it.");
    gate.wait_for_blocked_reply();
    disk.fill_free_space();
    gate.release_replies();
    assert_contains_all(
        &running_turn.wait_for_completion().get_error().message,
        &["the disk is full"],
    );

    fs::remove_file(disk.get_home_path().join("filler")).unwrap();
    assert_eq!(session.run_prompt("Retry.").get_stop_reason(), "end_turn");

    assert_eq!(env.model.get_last_request().list_tool_results().first(), Some(&post_result));
    let export = disk.run_baleen(&["sessions", "export", &session.id]).expect_success();
    assert!(export.contains(&post_result) && !export.contains("rolled_back"));
}
