//! The daemon's socket file or lock file is deleted while it runs.

use std::fs;
use std::os::unix::net::UnixStream;

use baleen_testkit::{TestEnv, process, wait_until};

#[test]
fn a_deleted_socket_file_is_bound_again() {
    let env = TestEnv::new();
    let _first_client = env.build_client().start_client();
    let daemon_pid = env.wait_for_daemon_pid();

    for _ in 0..2 {
        fs::remove_file(env.get_socket_path()).unwrap();
        wait_until("the socket to listen", || UnixStream::connect(env.get_socket_path()).is_ok());

        assert_eq!(
            env.build_client().start_client().create_session().run_prompt("Hello.").get_text(),
            "ok"
        );
        assert_eq!(env.wait_for_daemon_pid(), daemon_pid);
    }
}

#[test]
fn a_daemon_whose_lock_file_is_deleted_exits_and_its_sessions_are_restored() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt("Hello.");
    let daemon_pid = env.wait_for_daemon_pid();

    fs::remove_file(env.get_socket_path().with_file_name("daemon.lock")).unwrap();

    process::wait_for_exit(daemon_pid);
    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
    assert_eq!(env.model.get_last_request().list_texts("user"), ["Hello.", "Again."]);
}
