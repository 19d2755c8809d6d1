//! The attributes that a server process inherits, and the termination of its process tree.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use baleen_testkit::process::{Signal, is_alive, list_descendants, send_signal, wait_for_exit};
use baleen_testkit::{TestEnv, TestSession, Value, json, programs, wait_for_value};

use super::{assert_contains_all, call_tool_without_arguments, create_env};

/// Starts a server with a child in its group, one in another group, one in another session, an
/// orphan, and a daemon without an environment. All of them ignore TERM. Returns all six PIDs.
fn start_server_with_descendants(env: &TestEnv) -> (TestSession, Vec<u32>) {
    let fixture = env.create_fixture("fx").with_arg("--ignore-term").with_arg("--children=1");
    let script = format!(
        "trap '' TERM
         setsid sleep 300 & echo $! >> pids
         (sleep 300 & echo $! >> pids)
         (setsid env -i sleep 300 & echo $! >> pids)
         set -m; sleep 300 & echo $! >> pids; set +m
         exec {}",
        fixture.to_command_line()
    );
    let entry = json!({"name": "fx", "command": "bash", "args": ["-c", script], "env": []});
    let session = env.build_client().start_client().create_session_with_servers([entry]);
    assert_eq!(call_tool_without_arguments(&session, "fx__counter"), "1");
    let mut pids = [fixture.list_started_pids(), fixture.list_child_pids()].concat();
    pids.extend(env.read_file("pids").lines().map(|pid| pid.parse::<u32>().unwrap()));
    assert_eq!(pids.iter().filter(|&&pid| is_alive(pid)).count(), 6);
    (session, pids)
}

fn list_watcher_pids(env: &TestEnv) -> Vec<u32> {
    let children = list_descendants(env.wait_for_daemon_pid()).into_iter();
    children
        .filter(|child| child.command.contains("--watch-children"))
        .map(|child| child.pid)
        .collect()
}

#[test]
fn closing_a_session_terminates_the_process_tree_before_the_response() {
    let env = create_env();
    let (session, pids) = start_server_with_descendants(&env);
    session.call_method("session/close", json!({}));
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn sigkill_of_the_daemon_leaves_no_child_even_after_its_watcher_was_killed() {
    let env = create_env();
    let (_session, pids) = start_server_with_descendants(&env);
    let [first] = list_watcher_pids(&env)[..] else { panic!("expected exactly one watcher") };
    send_signal(first, Signal::KILL);
    let second = wait_for_value("another watcher", || {
        list_watcher_pids(&env).pop().filter(|&pid| pid != first)
    });

    env.kill_daemon();
    pids.into_iter().chain([second]).for_each(wait_for_exit);
}

#[test]
fn a_child_in_another_session_is_killed_after_its_server_exits() {
    let env = create_env();
    let script = format!(
        "setsid sleep 300 & echo $! > pid; exec {}",
        env.create_fixture("fx").to_command_line()
    );
    let entry = json!({"name": "fx", "command": "sh", "args": ["-c", script], "env": []});
    let session = env.build_client().start_client().create_session_with_servers([entry]);
    let child = || env.read_file("pid").trim().parse().unwrap();
    assert_contains_all(&call_tool_without_arguments(&session, "fx__crash"), &["`fx` exited"]);
    assert!(!is_alive(child()));

    // This time the server exits at EOF on stdin, possibly before the watcher scans its tree.
    assert_contains_all(&call_tool_without_arguments(&session, "fx__counter"), &["\n1"]);
    let second = child();
    assert!(is_alive(second));
    env.kill_daemon();
    wait_for_exit(second);
}

#[test]
fn the_watcher_starts_after_the_daemon_binary_was_replaced() {
    let env = create_env();
    // Hard links avoid copies, but must be on the file system of the build.
    let bin = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for name in ["baleen-acp", "baleen-daemon"] {
        fs::hard_link(programs::get_binary_path(name), bin.path().join(name)).unwrap();
    }
    let client = env.build_client_for_program(bin.path().join("baleen-acp")).start_client();
    assert_eq!(list_watcher_pids(&env), [0; 0]);
    fs::remove_file(bin.path().join("baleen-daemon")).unwrap();
    fs::write(bin.path().join("baleen-daemon"), "half of an upgrade").unwrap();

    let server = env.create_fixture("fx").with_arg("--ignore-term");
    assert_eq!(
        call_tool_without_arguments(&client.create_session_with_servers([&server]), "fx__counter"),
        "1"
    );
    env.kill_daemon();
    wait_for_exit(server.list_started_pids()[0]);
}

#[test]
fn a_child_inherits_path_umask_and_file_limit_from_its_client_and_not_the_daemon() {
    let env = create_env();
    let shim = programs::get_binary_path("baleen-acp");
    let start_through_shell = |setup: &str| {
        env.build_client_for_program("sh")
            .with_args(["-c", &format!("{setup}; exec {}", shim.display())])
            .start_client()
    };
    let _starts_the_daemon = start_through_shell("trap '' HUP INT QUIT; umask 022");

    let report =
        "{ ulimit -n; grep -E 'Sig(Ign|Blk)' /proc/self/status; ps -o sid= -p $$; } > state";
    let script =
        format!("#!/bin/sh\n{report}\nexec {}", env.create_fixture("fx").to_command_line());
    let program = env.write_file("bin/only-here", script);
    fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    let entry = json!({"name": "fx", "command": "only-here", "args": [], "env": []});
    let session = start_through_shell("umask 027; ulimit -Sn 2000; PATH=$PWD/bin:$PATH")
        .create_session_with_servers([entry]);

    let info: Value =
        serde_json::from_str(&call_tool_without_arguments(&session, "fx__info")).unwrap();
    assert_eq!((&info["umask"], &info["cwd"]), (&json!("027"), &json!(env.get_workspace())));
    let state = env.read_file("state");
    let [descriptors, _, blocked, _, ignored, session_id] =
        Vec::from_iter(state.split_whitespace())[..]
    else {
        panic!("{state}");
    };
    // The C library reserves some real-time signals.
    let parse_standard_signals = |mask| u64::from_str_radix(mask, 16).unwrap() & 0x7fff_ffff;
    assert_eq!(
        (descriptors, parse_standard_signals(blocked), parse_standard_signals(ignored)),
        ("2000", 0, 0)
    );
    assert_eq!(session_id, info["pid"].to_string());
}
