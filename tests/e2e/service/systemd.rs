//! Socket activation, the unit files, and `baleen service`. The scripts in `bin` mock the manager.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{env, fs};

use baleen_testkit::{
    CommandOutput, TestEnv, WAIT_TIMEOUT, process, programs, wait_for_value, wait_until,
};

use super::{BackgroundProcess, assert_prompt_succeeds, count_connections};
use crate::recovery::BinaryInstallation;

/// Returns an environment whose `systemctl` and `systemd-run` are mocks.
fn create_env_with_mock_systemd() -> TestEnv {
    let mock_directory = programs::get_repository_root().join("tests/e2e/service/bin");
    let path = format!("{}:{}", mock_directory.display(), env::var("PATH").unwrap());
    let env = TestEnv::new().with_env("PATH", path);
    env.write_file("../runtime/calls", "");
    env
}

fn read_manager_calls(env: &TestEnv) -> String {
    env.read_file("../runtime/calls")
}

fn list_unit_files(env: &TestEnv) -> Vec<PathBuf> {
    let entries = fs::read_dir(env.get_home().join(".config/systemd/user")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn spawn_socket_activator(env: &TestEnv, daemon: &Path, variables: &[&str]) -> BackgroundProcess {
    let mut command = env.build_command("systemd-socket-activate");
    command.arg("--listen").arg(env.get_socket_path()).arg("--setenv=BALEEN_HOME");
    command.args(variables.iter().map(|variable| format!("--setenv={variable}")));
    BackgroundProcess::spawn_listener(env, command.arg(daemon))
}

#[test]
fn an_activated_daemon_serves_a_turn_and_reports_to_its_manager() {
    let env = TestEnv::new();
    let path = env.get_root().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
    let variables = [&format!("NOTIFY_SOCKET={}", path.display()), "WATCHDOG_USEC=200000"];
    let service =
        spawn_socket_activator(&env, &programs::get_binary_path("baleen-daemon"), &variables);
    assert_eq!(env.run_baleen(&["status"]).code, Some(1), "`status` activated the socket");

    assert_prompt_succeeds(&env.build_client().start_client());

    assert_eq!(env.get_status()["daemon"]["pid"], service.0.id());
    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        assert_eq!(str::from_utf8(&message[..length]), Ok(expected));
    }
}

#[test]
fn a_service_exits_for_an_upgrade_only_once_its_own_program_is_newer() {
    let env = TestEnv::new();
    let own = BinaryInstallation::new(&env, 2020);
    let other = BinaryInstallation::new(&env, 2021);
    let mut service = spawn_socket_activator(&env, &own.get_daemon_path(), &[]);

    let session =
        env.build_client_for_program(other.get_shim_path()).start_client().create_session();
    wait_until("the upgrade check", || env.read_log().contains("the build is not newer"));
    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    assert_eq!(env.wait_for_daemon_pid(), service.0.id());

    own.set_modified_year(&env, 2022);
    let _newer = env.build_client_for_program(other.get_shim_path()).start_client();
    assert!(wait_for_value("the service to exit", || service.0.try_wait().unwrap()).success());
    assert_eq!(session.run_prompt("Again.").get_text(), "ok");
}

#[test]
fn clients_reconnect_after_service_install_and_uninstall() {
    let env = create_env_with_mock_systemd();
    assert_eq!(env.run_baleen(&["service", "status"]).code, Some(1));
    let session = env.build_client().start_client().create_session();
    let is_service = || {
        let activator = env.read_file("../runtime/activator.pid");
        env.get_status()["daemon"]["pid"] == activator.trim().parse::<u32>().unwrap()
    };

    env.run_baleen(&["service", "install"]).expect_success();
    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    assert!(is_service() && count_connections(&env) == 1);
    assert!(env.run_baleen(&["service", "status"]).expect_success().contains(".socket is active."));

    env.run_baleen(&["stop"]).expect_success();
    assert_eq!(session.run_prompt("Wake up.").get_text(), "ok");
    assert!(is_service(), "the shim started a daemon of its own");

    let service = env.wait_for_daemon_pid();
    assert_eq!(
        env.run_baleen(&["service", "uninstall"]).expect_success(),
        "Removed the service.\n"
    );
    process::wait_for_exit(service);
    assert_eq!(session.run_prompt("Still there?").get_text(), "ok");
    assert!(!is_service() && list_unit_files(&env).is_empty());
    let calls = read_manager_calls(&env);
    let verbs: Vec<_> = calls.lines().map(|call| call.split(' ').nth(2).unwrap()).collect();
    let expected = "daemon-reload enable restart show show restart disable daemon-reload";
    assert_eq!(verbs.join(" "), expected);
}

#[test]
fn systemd_accepts_the_units_of_a_home_path_with_special_characters() {
    let env = create_env_with_mock_systemd();
    let env = env.clone().with_env("BALEEN_HOME", env.get_root().join("50% $of it"));
    env.run_baleen(&["service", "install"]).expect_success();

    let mut verify = env.build_command("systemd-analyze");
    let verified =
        CommandOutput::run_command(verify.args(["--user", "verify"]).args(list_unit_files(&env)));

    assert_eq!((verified.code, verified.stderr.as_str()), (Some(0), ""));
    let socket = list_unit_files(&env)[0].with_extension("socket");
    assert!(env.read_file(socket).contains("/50%% $of it/run/daemon.sock\n"));
}

#[test]
fn a_client_runs_standalone_if_the_service_manager_fails() {
    let env = create_env_with_mock_systemd();
    let broken = env.write_file("../runtime/broken", "");
    let install = env.run_baleen(&["service", "install"]);
    assert!(install.code == Some(1) && install.stderr.contains("connect to bus"), "{install:?}");
    assert_eq!(list_unit_files(&env), [""; 0].map(PathBuf::from));

    fs::remove_file(&broken).unwrap();
    env.run_baleen(&["service", "install"]).expect_success();
    env.run_baleen(&["stop"]).expect_success();
    env.write_file(broken, "");
    let client = env.build_client().start_client();

    client.wait_for_stderr("running standalone, because the service does not start");
    assert_prompt_succeeds(&client);
}

#[test]
fn a_daemon_starts_in_its_own_cgroup_if_systemd_run_succeeds() {
    for is_broken in [false, true] {
        let env = create_env_with_mock_systemd();
        env.write_file("../runtime/systemd/private", "");
        if is_broken {
            env.write_file("../runtime/broken", "");
        }

        assert_prompt_succeeds(&env.build_client().start_client());

        let daemon = programs::get_binary_path("baleen-daemon");
        let expected = format!(
            "systemd-run --user --scope --quiet --collect --description=Baleen -- {} --on-demand\n",
            daemon.display()
        );
        assert_eq!(read_manager_calls(&env), expected);
        env.run_baleen(&["status"]).expect_success();
    }
}
