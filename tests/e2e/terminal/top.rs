//! The live view in a terminal, and the tour.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{
    ReplyGate, TestEnv, json, programs, reply_reasoning, reply_text, wait_for_value, wait_until,
};

use super::tmux::TmuxTerminal;

#[test]
fn a_turn_can_be_watched_steered_and_cancelled_and_its_session_closed() {
    let env = TestEnv::new();
    let gate = ReplyGate::new();
    let tmux = TmuxTerminal::run_script(&env, "baleen");
    tmux.wait_for_text("No sessions are open");

    let gated_reply =
        reply_reasoning("Counting.").add_text("\x1b]2;owned\x07 <b>鯨</b>").wait_at_gate(&gate);
    env.model.queue_replies([
        gated_reply.add_tool_call("fx__echo", json!({"text": "spout"})),
        reply_text("Turning.").wait_for_disconnect(),
    ]);
    let session = env
        .build_client()
        .with_name("lookout")
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")]);
    let turn = session.start_prompt("Find whales");
    assert!(tmux.wait_for_text("Find whales").contains("lookout"));
    tmux.send_keys(&["Enter"]);
    assert!(tmux.wait_for_text("<b>鯨</b>").contains("~ Counting."));
    assert!(!tmux.run_command(&["display-message", "-p", "#{pane_title}"]).contains("owned"));

    tmux.send_keys(&["s", "go north", "Enter"]);
    tmux.wait_for_text("next step");
    gate.release_replies();
    assert_eq!(env.model.wait_for_request(1).get_last_prompt(), "go north");
    assert!(tmux.wait_for_text("Turning.").contains("out spout"));

    tmux.send_keys(&["c", "y"]);
    assert_eq!(turn.wait_for_completion().get_stop_reason(), "cancelled");
    for (keys, expected_text) in [
        ("2", "fx "),
        ("3", "1ST TOKEN"),
        ("4", "cancelled"),
        ("Enter", "> Find whales"),
        ("5", "INFO"),
    ] {
        tmux.send_keys(&[keys]);
        tmux.wait_for_text(expected_text);
    }
    tmux.send_keys(&["1", "x", "y"]);
    tmux.wait_for_text("No sessions are open");
    assert_eq!(env.get_status()["sessions"], json!([]));

    tmux.send_keys(&["q"]);
    assert_eq!(tmux.wait_for_text("exit=").trim(), "exit=0 restored");
}

#[test]
fn a_past_turn_that_spans_transcript_pages_is_shown_completely() {
    let env = TestEnv::new();
    env.write_config("[providers.deepseek.models.deepseek-flash]\nwindow = 100000000");
    env.model.limit_window(100_000_000);
    let session = env.build_client().start_client().create_session();
    env.model.queue_replies([reply_text("The first is over."), reply_text("The second is over.")]);
    // Colour sequences fill a transcript page, but are removed before rendering, which keeps it fast.
    session.run_prompt(format!("Sing{}", format!("\x1b[{}m", "0".repeat(1000)).repeat(4400)));
    session.run_prompt("Again");

    let tmux = TmuxTerminal::run_script(&env, "baleen");
    tmux.wait_for_text("1 session");
    tmux.send_keys(&["4"]);
    tmux.wait_for_text("Again");
    tmux.send_keys(&["j", "Enter"]);
    assert!(!tmux.wait_for_text("The first is over.").contains("second"));
}

#[test]
fn top_filters_sessions_and_honours_no_color() {
    let env = TestEnv::new().with_env("NO_COLOR", "1");
    let _sessions = ["orca", "minke"]
        .map(|name| env.build_client().with_name(name).start_client().create_session());
    let tmux = TmuxTerminal::run_script(&env, "baleen top");
    tmux.wait_for_text("minke");
    tmux.send_keys(&["/", "ORCA", "Enter"]);
    assert!(tmux.wait_for_text_removal("minke").contains("orca"));

    let styled_screen = tmux.run_command(&["capture-pane", "-p", "-e"]);
    let codes = styled_screen
        .split("\x1b[")
        .skip(1)
        .flat_map(|sequence| sequence.split('m').next().unwrap().split(';'));
    let codes: Vec<u8> = codes.flat_map(str::parse).collect();
    assert!(
        codes.contains(&7) && codes.iter().all(|code| matches!(code, ..30 | 39 | 49)),
        "{codes:?}"
    );
}

#[test]
fn a_paused_view_does_not_refresh_while_another_view_does() {
    let env = TestEnv::new();
    let _first_session = env.build_client().with_name("orca").start_client().create_session();
    let other_env = TestEnv::new().with_env("BALEEN_HOME", env.get_baleen_home());
    let [paused, running] =
        [&env, &other_env].map(|env| TmuxTerminal::run_script(env, "baleen top"));
    paused.wait_for_text("orca");
    paused.send_keys(&["p"]);
    paused.wait_for_text("PAUSED");

    // Waiting for the third client ensures that a poll interval has passed since the second.
    let _later_sessions = ["minke", "beluga", "sei"].map(|name| {
        let session = env.build_client().with_name(name).start_client().create_session();
        running.wait_for_text(name);
        session
    });
    assert!(!paused.capture_screen().contains("beluga"));
    paused.send_keys(&["p"]);
    paused.wait_for_text("beluga");
}

#[test]
fn top_reconnects_and_restores_the_terminal_on_sigterm() {
    let env = TestEnv::new();
    let tmux = TmuxTerminal::run_script(&env, r#"sh -c 'echo $$ >pid; exec baleen top'"#);
    tmux.wait_for_text(&format!("pid {}", env.wait_for_daemon_pid()));
    env.kill_daemon();
    tmux.wait_for_text("the daemon is not running");
    env.run_baleen(&["restart"]).expect_success();
    tmux.wait_for_text(&format!("pid {}", env.wait_for_daemon_pid()));

    process::send_signal(env.read_file("pid").trim().parse().unwrap(), Signal::TERM);
    assert_eq!(tmux.wait_for_text("exit=").trim(), "exit=0 restored");
}

#[test]
fn the_tour_starts_its_agents_and_releases_its_resources_on_exit() {
    let env = TestEnv::new().with_env("BALEEN_TEST_PROGRAMS", "not-installed");
    let mut command = env.build_command(programs::get_binary_path("baleen-tour"));
    let mut tour = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout_lines = BufReader::new(tour.stdout.take().unwrap()).lines().map(Result::unwrap);
    let home = stdout_lines
        .find_map(|line| Some(line.split_once("BALEEN_HOME=")?.1.split(' ').next()?.to_owned()))
        .unwrap();

    let tour_env = env.clone().with_env("BALEEN_HOME", &home);
    let status = wait_for_value("the stuck agent", || {
        Some(tour_env.get_status())
            .filter(|status| status["sessions"][0]["warnings"][0]["name"] == "stuck")
    });
    assert_eq!(status["connections"].as_array().unwrap().len(), 12);
    assert_eq!(status["sessions"][0]["label"], "release-bot");

    drop(tour.stdin.take());
    wait_until("the tour to end", || tour.try_wait().unwrap().is_some());
    assert!(tour.wait().unwrap().success());
    process::wait_for_exit(status["daemon"]["pid"].as_u64().unwrap().try_into().unwrap());
    assert!(!std::path::Path::new(&home).exists());
}
