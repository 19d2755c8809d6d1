//! A standalone daemon serves one shim, and exits with it.

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{TestClient, TestEnv, json, reply_tool_call};

fn find_standalone_daemon(client: &TestClient) -> u32 {
    let mut descendants = process::list_descendants(client.get_pid()).into_iter();
    descendants.find(|process| process.command.ends_with("--stdio")).unwrap().pid
}

#[test]
fn a_standalone_daemon_opens_no_socket_and_exits_when_its_client_closes_or_is_killed() {
    let env = TestEnv::new();
    for disconnect in [
        |client: &TestClient| assert_eq!(client.close_stdin_and_wait(), Some(0)),
        TestClient::kill_shim,
    ] {
        let server = env.create_fixture("fx").with_arg("--ignore-term");
        env.model.queue_replies([reply_tool_call("fx__echo", json!({}))]);
        let client = env.build_client().with_args(["--standalone"]).start_client();
        assert_eq!(
            client.create_session_with_servers([&server]).run_prompt("Echo.").get_text(),
            "ok"
        );
        let daemon = find_standalone_daemon(&client);

        disconnect(&client);

        server.list_started_pids().into_iter().chain([daemon]).for_each(process::wait_for_exit);
        assert!(!env.get_socket_path().exists());
    }
}

#[test]
fn a_standalone_daemon_is_replaced_after_a_crash() {
    let env = TestEnv::new();
    let session =
        env.build_client().with_env("BALEEN_STANDALONE", " True").start_client().create_session();
    session.run_prompt("Hello.");

    process::send_signal(find_standalone_daemon(&session.client), Signal::KILL);
    session.client.wait_for_stderr("the daemon stopped unexpectedly");

    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Hello.", "Again."]);
}

#[test]
fn a_shim_with_an_unusable_socket_directory_runs_standalone_with_a_warning() {
    let env = TestEnv::new();
    env.write_file(env.get_socket_path().parent().unwrap(), "a file instead of the directory");

    let session = env.build_client().start_client().create_session();

    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    session.client.wait_for_stderr("running standalone, because");
}
