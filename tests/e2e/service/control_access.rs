//! Control requests from a peer in another sandbox than the daemon.

use baleen_proto::connect::DaemonStartPolicy;
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::envelope::{ConnectionRole, HelloMessage, OsText};
use baleen_proto::flags::ClientFlags;
use baleen_proto::home::BaleenHome;
use baleen_proto::stored::StoreQuery;
use baleen_testkit::{CommandOutput, TestEnv, programs};
use serde_json::Value;

use super::BackgroundProcess;

/// Stores a session, closes it, and returns its id.
fn store_session(env: &TestEnv) -> String {
    let session = env.build_client().start_client().create_session();
    assert_eq!(session.run_prompt("Count the whales").get_text(), "ok");
    session.client.close_stdin_and_wait();
    session.id
}

fn is_session_stored(env: &TestEnv) -> bool {
    env.run_baleen(&["sessions", "list"]).expect_success().contains("Count the whales")
}

#[test]
fn a_peer_in_another_sandbox_may_only_read_cancel_and_stop() {
    let env = TestEnv::new();
    let _daemon = BackgroundProcess::spawn_daemon(&env, &["setpriv", "--no-new-privs"]);
    let id = store_session(&env);
    let mut control = ControlClient::connect_shared_daemon(
        &BaleenHome::from_root(env.get_baleen_home()),
        DaemonStartPolicy::Never,
    )
    .unwrap();
    let create_hello = || {
        let mut hello =
            Box::new(HelloMessage::new(ConnectionRole::Control, ClientFlags::default()));
        let model_url = OsText::Unicode(env.model.get_url());
        hello.world.env.push((OsText::Unicode("DEEPSEEK_BASE_URL".into()), model_url));
        hello
    };

    for request in [
        ControlRequest::Stored(StoreQuery::Delete { id: id.clone() }),
        ControlRequest::Stored(StoreQuery::Prune { older_than_days: 0, dry_run: false }),
        ControlRequest::Close { session: id.clone() },
        ControlRequest::Steer { session: id.clone(), text: "Steered.".into() },
        ControlRequest::GetServerUrl(create_hello()),
        ControlRequest::Probe(create_hello()),
        ControlRequest::RunDiagnostics(create_hello()),
    ] {
        let error = control.send_request::<Value>(&request).unwrap_err().to_string();
        assert!(error.contains("differ in their no_new_privs flag"), "{error}");
    }

    assert!(is_session_stored(&env));
    for request in [
        StoreQuery::Show { id: id.clone(), from: 0 },
        StoreQuery::Prune { older_than_days: 0, dry_run: true },
        StoreQuery::Turns { limit: 1 },
        StoreQuery::Summary,
    ] {
        control.send_request::<Value>(&ControlRequest::Stored(request)).unwrap();
    }
    for arguments in [&["status"][..], &["usage"], &["web", "--print"]] {
        env.run_baleen(arguments).expect_success();
    }
    assert!(env.run_baleen(&["cancel", &id]).stderr.contains("no live session"));
    env.run_baleen(&["stop"]).expect_success();
}

#[test]
fn a_sandboxed_terminal_deletes_a_session_only_if_it_can_write_the_store() {
    let env = TestEnv::new();
    let id = store_session(&env);
    let run_sandboxed = |mount_option: &str, arguments: &[&str]| {
        let script = r#"mount --bind "$BALEEN_HOME" "$BALEEN_HOME" &&
            mount -o "remount,bind,$0" "$BALEEN_HOME" && exec "$@""#;
        let mut command = env.build_command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, mount_option]);
        CommandOutput::run_command(
            command.arg(programs::get_binary_path("baleen")).arg("sessions").args(arguments),
        )
    };

    assert!(run_sandboxed("ro", &["list"]).expect_success().contains("Count the whales"));
    assert_eq!(run_sandboxed("ro", &["delete", &id]).code, Some(1));
    assert!(is_session_stored(&env));

    run_sandboxed("rw", &["delete", &id]).expect_success();
    assert!(!is_session_stored(&env));
}
