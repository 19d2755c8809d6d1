//! A client's tools run in its sandbox, and no other client's tools do.

use std::os::unix::process::CommandExt;
use std::process::Command;

use baleen_proto::connect::DaemonStartPolicy;
use baleen_proto::control::{ControlClient, ControlRequest};
use baleen_proto::home::BaleenHome;
use baleen_testkit::{
    CommandOutput, TestClient, TestClientBuilder, TestEnv, json, programs, reply_text,
    reply_tool_call,
};

use super::{BackgroundProcess, assert_prompt_succeeds, count_connections};

/// A command that prints the attributes that distinguish sandboxes.
const CONFINEMENT_PROBE: &str = "readlink /proc/self/ns/mnt /proc/self/ns/net /proc/self/ns/pid \
    /proc/self/ns/user; grep -E 'Seccomp|NoNewPrivs' /proc/self/status";

/// Returns pairs of the attribute that the shim reports and a wrapper command that changes it.
/// Without root, every other namespace also requires a user namespace.
fn list_sandboxes() -> Vec<(&'static str, Vec<&'static str>)> {
    let mut sandboxes = vec![
        ("user namespace", vec!["unshare", "--map-root-user"]),
        ("no_new_privs flag", vec!["setpriv", "--no-new-privs"]),
    ];
    if rustix::process::geteuid().is_root() {
        sandboxes.push(("mount namespace", vec!["unshare", "--mount"]));
        sandboxes.push(("pid namespace", vec!["unshare", "--pid", "--fork", "--mount-proc"]));
    }
    sandboxes
}

fn build_confined_client(env: &TestEnv, wrapper: &[&str]) -> TestClientBuilder {
    let builder = env.build_client_for_program(wrapper[0]).with_args(&wrapper[1..]);
    builder.with_args([programs::get_binary_path("baleen-acp")]).without_env("BALEEN_SHARE_SANDBOX")
}

/// Returns the output of [`CONFINEMENT_PROBE`] in the shell tool of `client`.
fn probe_client_confinement(env: &TestEnv, client: &TestClient) -> String {
    let command = format!("({CONFINEMENT_PROBE}) >where");
    env.model.queue_replies([
        reply_tool_call("shell", json!({"command": command})),
        reply_text("Done."),
    ]);
    assert_eq!(client.create_session().run_prompt("Where are you?").get_text(), "Done.");
    env.read_file("where")
}

fn probe_host_confinement(env: &TestEnv) -> String {
    CommandOutput::run_command(env.build_command("sh").args(["-c", CONFINEMENT_PROBE]))
        .expect_success()
}

#[test]
fn a_confined_client_neither_starts_the_shared_daemon_nor_uses_it() {
    for (attribute, wrapper) in list_sandboxes() {
        let env = TestEnv::new();
        let first = build_confined_client(&env, &wrapper).start_client();
        first.wait_for_stderr("running standalone, because this program is confined by its");
        assert!(!env.get_socket_path().exists(), "{attribute}");

        let unconfined = env.build_client().start_client();
        let second = build_confined_client(&env, &wrapper).start_client();
        second.wait_for_stderr(&format!(
            "because the daemon and this client differ in their {attribute}"
        ));

        assert_eq!(probe_client_confinement(&env, &unconfined), probe_host_confinement(&env));
        for client in [first, second] {
            assert_ne!(
                probe_client_confinement(&env, &client),
                probe_host_confinement(&env),
                "{attribute}"
            );
        }
        assert_eq!(count_connections(&env), 1);
    }
}

#[test]
fn a_client_without_a_network_cannot_use_the_network_of_the_daemon() {
    let env = TestEnv::new().with_env("DEEPSEEK_MAX_RETRIES", "0");
    let _unconfined = env.build_client().start_client();
    let is_root = rustix::process::geteuid().is_root();

    let client = build_confined_client(&env, &["unshare", if is_root { "-n" } else { "-rn" }])
        .start_client();

    client.wait_for_stderr(if is_root {
        "their network namespace"
    } else {
        "their user namespace"
    });
    assert!(client.create_session().run_prompt("Hello.").get_error().message.contains("127.0.0.1"));
    assert_eq!(env.model.list_requests().len(), 0);
}

#[test]
fn a_seccomp_filter_is_a_sandbox() {
    let filter = || {
        let code = (libc::BPF_RET | libc::BPF_K) as u16;
        let k = libc::SECCOMP_RET_ALLOW;
        let mut allow_all = libc::sock_filter { code, jt: 0, jf: 0, k };
        let program = libc::sock_fprog { len: 1, filter: &raw mut allow_all };
        // SAFETY: the program outlives the call that copies it.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
            libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program);
        }
        Ok(())
    };
    let env = TestEnv::new();
    let _unconfined = env.build_client().start_client();

    // SAFETY: the closure only makes system calls.
    let install_filter = |shim: &mut Command| _ = unsafe { shim.pre_exec(filter) };
    let client = env.build_client().configure_command(install_filter).start_client();

    client.wait_for_stderr("differ in their seccomp filter");
    assert!(probe_client_confinement(&env, &client).contains("Seccomp:\t2"));
}

#[test]
fn an_unconfined_client_does_not_use_a_confined_daemon() {
    for wrapper in [&["setpriv", "--no-new-privs"][..], &["unshare", "-rp", "--kill-child"]] {
        let env = TestEnv::new();
        let _daemon = BackgroundProcess::spawn_daemon(&env, wrapper);

        let client = env.build_client().start_client();

        client.wait_for_stderr("running standalone, because the daemon and this client differ");
        assert_eq!(probe_client_confinement(&env, &client), probe_host_confinement(&env));
        assert!(env.run_baleen(&["doctor"]).expect_success().contains("▲ daemon"));
        let mut control = ControlClient::connect_shared_daemon(
            &BaleenHome::from_root(env.get_baleen_home()),
            DaemonStartPolicy::Never,
        )
        .unwrap();
        let steer = ControlRequest::Steer { session: "any".into(), text: "Leave.".into() };
        assert!(
            control.send_request::<()>(&steer).unwrap_err().to_string().contains("differ in their")
        );
        // The lock file contains a pid of the sandbox's namespace, which the teardown must not
        // signal.
        env.run_baleen(&["stop"]).expect_success();
    }
}

#[test]
fn the_clients_of_a_container_share_a_daemon() {
    let env = TestEnv::new().without_env("BALEEN_SHARE_SANDBOX");
    let script = r#""$0" run One. && "$0" run Two. && "$0" status"#;
    let mut container = env.build_command("unshare");
    container.args(["-rp", "--kill-child", "--mount-proc", "setpriv", "--no-new-privs"]);

    let output = CommandOutput::run_command(
        container.args(["sh", "-c", script]).arg(programs::get_binary_path("baleen")),
    );

    assert_eq!(output.stderr, "");
    assert!(output.expect_success().contains("2 turns since it started"));
}

#[test]
fn identically_confined_clients_share_a_daemon_if_sharing_is_enabled() {
    let env = TestEnv::new();
    let builder = || build_confined_client(&env, &["setpriv", "--no-new-privs"]);

    let clients =
        [builder().with_env("BALEEN_SHARE_SANDBOX", "1").start_client(), builder().start_client()];

    clients.iter().for_each(assert_prompt_succeeds);
    assert_eq!(count_connections(&env), 2);
}

#[test]
fn a_confined_terminal_reads_the_store_but_starts_no_shared_daemon() {
    let env = TestEnv::new().without_env("BALEEN_SHARE_SANDBOX");
    let baleen = |arguments: &[&str]| {
        let mut command = env.build_command("setpriv");
        CommandOutput::run_command(
            command.arg("--no-new-privs").arg(programs::get_binary_path("baleen")).args(arguments),
        )
    };

    baleen(&["run", "Count the whales"]).expect_success();

    assert!(baleen(&["sessions", "list"]).expect_success().contains("Count the whales"));
    assert!(baleen(&["doctor"]).expect_success().contains("▲ sandbox"));
    let restart = baleen(&["restart"]);
    assert!(restart.code == Some(1) && restart.stderr.contains("is confined"), "{restart:?}");
    assert!(!env.get_socket_path().exists());
}
