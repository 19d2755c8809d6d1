//! The subcommands that inspect and control the daemon, and those that generate files.

use std::fs::{self, File};
use std::io::Write;

use baleen_testkit::{TestEnv, json, process, reply_text};

use super::tmux::TmuxTerminal;

#[test]
fn status_stop_cancel_and_logs_never_start_a_daemon() {
    let env = TestEnv::new();
    let status = env.run_baleen(&["status", "--json"]);
    assert!(status.code == Some(1) && status.stderr.contains("not running"), "{status:?}");
    let expected = json!({"daemon": null, "connections": [], "sessions": [], "mcp_servers": []});
    assert_eq!(status.stdout.parse::<serde_json::Value>().unwrap(), expected);

    for (arguments, code) in
        [(&["status"][..], 1), (&["stop"], 0), (&["cancel", "zed"], 1), (&["logs"], 0), (&[], 1)]
    {
        assert_eq!(env.run_baleen(arguments).code, Some(code), "{arguments:?}");
    }
    assert!(!env.get_socket_path().exists());
}

#[test]
fn status_shows_a_turn_and_cancel_selects_it_by_label_or_id() {
    let env = TestEnv::new();
    let session = env.build_client().with_name("pod\x1b[2J").start_client().create_session();
    for target in ["pod\x1b[2J", &session.id[..8]] {
        env.model.queue_replies([reply_text(target).wait_for_disconnect()]);
        let turn = session.start_prompt("Count the whales");
        session.wait_for_text(target);

        let status = env.run_baleen(&["status"]).expect_success();
        for expected_text in [
            &format!("pid {}", env.wait_for_daemon_pid()),
            "1 client, 1 session (1 busy",
            "pod",
            "Count the whales",
        ] {
            assert!(
                status.contains(expected_text) && !status.contains('\x1b'),
                "{expected_text} in {status}"
            );
        }
        // The context size is known before the first step ends, so every row can show a percentage.
        assert_eq!(env.get_status()["sessions"][0]["context_size"], 1 << 20);
        assert_eq!(env.run_baleen(&["cancel", target]).expect_success(), "Cancelled 1 turn.\n");
        assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
    }
}

#[test]
fn an_unexpanded_or_blank_baleen_home_does_not_resolve_to_the_workspace() {
    for (variable_value, expected_directory) in
        [(" ~/whales ", "whales"), (" ", ".local/state/baleen")]
    {
        let env = TestEnv::new().with_env("BALEEN_HOME", variable_value);
        env.run_baleen(&["run", "Go"]).expect_success();
        assert!(
            env.get_home().join(expected_directory).join("logs/daemon.log").exists(),
            "{variable_value:?}"
        );
        assert_eq!(env.get_workspace().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn restart_and_stop_block_until_the_daemon_has_exited() {
    let env = TestEnv::new();
    assert_eq!(env.run_baleen(&["restart"]).expect_success(), "Started the daemon.\n");
    let first_pid = env.wait_for_daemon_pid();
    assert_eq!(env.run_baleen(&["restart"]).expect_success(), "Restarted the daemon.\n");
    let second_pid = env.wait_for_daemon_pid();
    assert!(second_pid != first_pid && env.get_status()["daemon"]["pid"] == second_pid);

    assert_eq!(env.run_baleen(&["stop"]).expect_success(), "Stopped the daemon.\n");
    assert_eq!(env.run_baleen(&["status"]).code, Some(1));
    process::wait_for_exit(second_pid);
}

#[test]
fn logs_follows_across_a_rotation_and_loses_no_line() {
    let env = TestEnv::new();
    let path =
        env.write_file(env.get_baleen_home().join("logs/daemon.log"), "one\n\x1b[31mtwo\nthr");
    assert_eq!(env.run_baleen(&["logs", "-n", "1"]).expect_success(), "two\n");

    let tmux = TmuxTerminal::run_script(&env, "baleen logs -f");
    tmux.wait_for_text("two");
    File::options().append(true).open(&path).unwrap().write_all(b"ee\n").unwrap();
    fs::rename(&path, path.with_added_extension("1")).unwrap();
    fs::write(&path, "four\n").unwrap();
    assert_eq!(tmux.wait_for_text("four").trim(), "one\ntwo\nthree\nfour");
    assert_eq!(env.run_baleen(&["logs", "-n", "2"]).expect_success(), "three\nfour\n");
}

#[test]
fn completions_and_manual_pages_cover_the_subcommands() {
    let env = TestEnv::new();
    assert!(env.run_baleen(&["completions", "bash"]).expect_success().contains("--older-than"));
    env.run_baleen(&["manpages", "man"]).expect_success();
    assert!(env.read_file("man/baleen-sessions-export.1").contains("transcript"));
    assert!(!env.run_baleen(&["--help"]).expect_success().contains("manpages"));
}
