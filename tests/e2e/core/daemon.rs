//! Discovery, startup and exit of the shared daemon.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use baleen_proto::connect::DaemonAddress;
use baleen_proto::home::BaleenHome;
use baleen_testkit::{CommandOutput, TestClient, TestEnv, json, process, programs, wait_until};

fn count_connections(env: &TestEnv) -> usize {
    env.get_status()["connections"].as_array().unwrap().len()
}

#[test]
fn thirty_concurrent_shims_start_one_daemon() {
    let env = TestEnv::new();
    let clients: Vec<TestClient> = (0..30).map(|_| env.build_client().spawn_shim()).collect();

    for client in &clients {
        client.call_method("initialize", json!({"protocolVersion": 1}));
    }
    let pending_turns: Vec<_> =
        clients.iter().map(|client| client.create_session().start_prompt("Hi.")).collect();
    for pending_turn in pending_turns {
        assert_eq!(pending_turn.wait_for_completion().get_text(), "ok");
    }

    let status = env.get_status();
    let connections = status["connections"].as_array().unwrap().iter();
    let served_pids: BTreeSet<_> = connections.map(|row| row["pid"].as_u64().unwrap()).collect();
    assert_eq!(served_pids, clients.iter().map(|client| client.get_pid().into()).collect());
    assert_eq!(status["daemon"]["pid"], env.wait_for_daemon_pid());
}

#[test]
fn a_second_daemon_exits_and_does_not_affect_the_first() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    let first_pid = env.wait_for_daemon_pid();

    let second_output = CommandOutput::run_command(
        &mut env.build_command(programs::get_binary_path("baleen-daemon")),
    );

    assert_ne!(second_output.code, Some(0), "{second_output:?}");
    assert_eq!(env.get_status()["daemon"]["pid"], first_pid);
    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
}

#[test]
fn the_stale_socket_of_a_killed_daemon_is_replaced() {
    let env = TestEnv::new();
    env.build_client().start_client().close_stdin_and_wait();
    env.kill_daemon();
    assert!(env.get_socket_path().exists());

    assert_eq!(
        env.build_client().start_client().create_session().run_prompt("Hello.").get_text(),
        "ok"
    );
}

#[test]
fn an_existing_socket_directory_is_made_private() {
    let env = TestEnv::new();
    let directory = env.get_socket_path().parent().unwrap().to_owned();
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();

    let _client = env.build_client().start_client();

    assert_eq!(fs::metadata(directory).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_daemon_startup_failure_is_reported_with_its_stderr_and_log_path() {
    let env = TestEnv::new();
    // The shim starts the daemon from its own directory. A subprocess writes the files, because
    // another test's fork could inherit a writable descriptor and make `exec` fail with ETXTBSY.
    let failing_script = "#!/bin/sh\\necho the disk is on fire >&2\\nexit 1\\n";
    let install_command = format!(
        "cp \"$0\" . && printf '{failing_script}' >baleen-daemon && chmod +x baleen-daemon"
    );
    let shim = programs::get_binary_path("baleen-acp");
    CommandOutput::run_command(env.build_command("sh").args(["-c", &install_command]).arg(shim))
        .expect_success();

    let output =
        CommandOutput::run_command(&mut env.build_command(env.get_workspace().join("baleen-acp")));

    let log_path = env.get_baleen_home().join("logs/daemon.log");
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert!(output.stderr.contains("the disk is on fire"), "{output:?}");
    assert!(output.stderr.contains(log_path.to_str().unwrap()), "{output:?}");
}

#[test]
fn a_daemon_started_on_demand_exits_only_after_its_last_client() {
    let env = TestEnv::new();
    env.write_config("[daemon]\nidle_exit_seconds = 1\n");
    let remaining_client = env.build_client().start_client();
    let daemon_pid = env.wait_for_daemon_pid();
    env.build_client().start_client().close_stdin_and_wait();

    wait_until("twice the idle timeout to elapse", || {
        env.get_status()["daemon"]["uptime_ms"].as_u64().unwrap() > 2000
    });
    assert_eq!(env.wait_for_daemon_pid(), daemon_pid);

    remaining_client.close_stdin_and_wait();
    process::wait_for_exit(daemon_pid);
}

#[test]
fn status_starts_no_daemon_and_stop_terminates_a_running_one() {
    let env = TestEnv::new();
    env.run_baleen(&["status", "--json"]);
    assert!(!env.get_socket_path().exists());

    env.build_client().start_client().close_stdin_and_wait();
    let daemon_pid = env.wait_for_daemon_pid();
    env.run_baleen(&["stop"]).expect_success();
    process::wait_for_exit(daemon_pid);
}

#[test]
fn a_home_path_over_the_socket_address_limit_shares_its_daemon_with_a_symlink() {
    let env = TestEnv::new();
    let long_home = env.get_root().join("h".repeat(150));
    let symlinked_home = env.get_root().join("h");
    fs::create_dir(&long_home).unwrap();
    symlink(&long_home, &symlinked_home).unwrap();
    let env = env.with_env("BALEEN_HOME", &long_home);

    let clients = [
        env.build_client().start_client(),
        env.build_client().with_env("BALEEN_HOME", symlinked_home).start_client(),
    ];

    assert_eq!(clients[0].create_session().run_prompt("Hello.").get_text(), "ok");
    assert_eq!(count_connections(&env), 2);
    drop(clients);
    // The socket is outside the test environment's root, so its cleanup does not remove it.
    fs::remove_file(DaemonAddress::from_home(&BaleenHome::from_root(long_home)).unwrap().as_path())
        .unwrap();
}

#[test]
fn clients_with_the_same_home_share_a_daemon_regardless_of_xdg_variables() {
    let env = TestEnv::new().without_env("BALEEN_HOME");
    let xdg_directory = env.get_root().join("xdg");
    fs::create_dir(&xdg_directory).unwrap();
    let variables = ["RUNTIME_DIR", "CONFIG_HOME", "DATA_HOME", "STATE_HOME", "CACHE_HOME"];
    let xdg_builder = variables.iter().fold(env.build_client(), |builder, name| {
        builder.with_env(&format!("XDG_{name}"), &xdg_directory)
    });

    let clients = [xdg_builder.start_client(), env.build_client().start_client()];

    assert_eq!(clients[0].create_session().run_prompt("Hello.").get_text(), "ok");
    assert_eq!(count_connections(&env), 2);
    assert_eq!(fs::read_dir(xdg_directory).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_inherits_nothing_from_the_client_that_started_it() {
    use baleen_testkit::API_KEY;

    let env = TestEnv::new().with_env("OF_THE_FIRST_CLIENT", "1");
    let inherited_file = env.write_file("held-open", "");
    let builder = env
        .build_client_for_program("sh")
        .with_args(["-c", "ulimit -Sn 256; exec \"$0\" 7<held-open"]);
    let client = builder.with_args([programs::get_binary_path("baleen-acp")]).start_client();
    let daemon_pid = env.wait_for_daemon_pid();
    let read_proc_file = |pid, name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let get_process_session =
        |pid| read_proc_file(pid, "stat").split(' ').nth(5).unwrap().to_owned();

    let environment = read_proc_file(daemon_pid, "environ");
    assert!(!environment.contains("FIRST_CLIENT") && !environment.contains(API_KEY));
    assert!(
        !read_proc_file(client.get_pid(), "environ").contains(API_KEY),
        "the shim retained the key"
    );
    assert_eq!(fs::read_link(format!("/proc/{daemon_pid}/cwd")).unwrap(), *"/");
    assert_ne!(get_process_session(daemon_pid), get_process_session(client.get_pid()));

    let descriptors = fs::read_dir(format!("/proc/{daemon_pid}/fd")).unwrap().flatten();
    assert!(
        descriptors.flat_map(|fd| fs::read_link(fd.path())).all(|target| target != inherited_file)
    );
    let limits = read_proc_file(daemon_pid, "limits");
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert!(open_files.split_whitespace().next().unwrap().parse::<u64>().unwrap() > 256);
}
