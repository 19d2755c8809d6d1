//! Commands that the daemon runs itself, in the foreground and the background.

mod indirect_reads;
mod masking;
#[cfg(target_os = "linux")]
mod workers;

use baleen_testkit::{TestEnv, json, process, reply_tool_call, wait_until};

use super::{ToolDriver, wait_for_pid_file};

#[test]
fn a_command_returns_its_output_in_order_and_its_exit_code() {
    let env = TestEnv::new().with_env("MINE", "passed");
    let agent = ToolDriver::new(&env);
    let line = r"echo $MINE${DEEPSEEK_API_KEY}; printf '\033[31mred\033[0m\n' >&2; pwd; exit 3";
    let called = agent.run_shell(line);
    let workspace = env.get_workspace();
    assert_eq!(called.result, format!("passed\nred\n{}\n[Exit code 3.]", workspace.display()));
    let (shown, asked) =
        (called.get_displayed_call(), &called.get_permission_request()["toolCall"]);
    assert_eq!([&shown["title"], &shown["kind"], &shown["status"]], [line, "execute", "failed"]);
    assert_eq!(asked["content"][0]["content"]["text"], format!("```sh\n{line}\n```"));

    assert_eq!(agent.run_shell("true").get_displayed_call()["status"], "completed");
    agent.run_shell("kill -9 $$").assert_contains("ended by signal 9");
    agent
        .run_shell(&"x".repeat(200_000))
        .assert_contains("Put a longer one in a file")
        .assert_permission_count(0);
}

#[test]
fn output_is_shown_while_the_command_runs() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let command = "echo $((6 * 7)); until [ -e go ]; do sleep 0.01; done";
    env.model.queue_replies([reply_tool_call("shell", json!({"command": command}))]);
    let prompting = agent.session.start_prompt("Run.");
    agent.session.wait_for_update("the output", |update| {
        update["content"][0]["content"]["text"] == "```\n42\n```"
    });
    env.write_file("go", "");
    assert_eq!(agent.collect_result(prompting.wait_for_completion()).result, "42\n[Exit code 0.]");
}

#[test]
fn a_command_has_no_stdin_and_no_terminal() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    assert_eq!(agent.run_shell("cat; read -r x || echo none").result, "none\n[Exit code 0.]");
    agent.run_shell("read -r x </dev/tty").assert_contains("[Exit code 1.]");
}

#[test]
fn a_command_with_unbounded_output_is_terminated_with_bounded_memory() {
    let env = TestEnv::new();
    let called = ToolDriver::new(&env)
        .run_shell("echo first; yes")
        .assert_contains("printed more than 64 MiB");
    assert!(called.result.starts_with("first\ny\n") && called.result.len() <= 64 << 10);
    assert!(process::find_process(env.wait_for_daemon_pid()).unwrap().resident_kib < 200 << 10);
}

#[test]
fn long_output_is_truncated_and_its_saved_copy_is_searchable_without_approval() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let result = agent.run_shell("seq 50000").assert_contains("50000\n[Exit code 0.]").result;
    let (_, rest) = result.split_once("The whole is in ").unwrap();
    let (path, _) = rest.split_once(": use").unwrap();
    agent
        .call_tool("grep", json!({"pattern": "^25000$", "path": path}))
        .assert_contains(":25000:25000")
        .assert_permission_count(0);
}

#[test]
fn the_middle_of_one_long_line_can_be_found_and_read() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let result = agent.run_shell("seq -s é 50000").result;
    let (_, rest) = result.split_once("The whole is in ").unwrap();
    let (path, _) = rest.split_once(": use").unwrap();
    let found = agent.call_tool("grep", json!({"pattern": "é27000é", "path": path})).result;
    let (location, excerpt) = found.trim_end().split_once(":…").expect(&found);
    let line: usize = location.rsplit(':').next().unwrap().parse().unwrap();
    assert!(excerpt.contains("26999é27000é27001") && excerpt.ends_with('…'), "{found}");
    assert!(!excerpt.contains('\u{fffd}'), "{found}");
    agent.call_tool("read_file", json!({"path": path, "offset": line})).assert_contains("é27000é");
}

#[test]
fn no_process_outlives_its_command_whether_that_ends_times_out_or_is_cancelled() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    agent.run_shell("sleep 300 & echo $! > left").assert_contains("[Exit code 0.]");
    assert!(!process::is_alive(wait_for_pid_file(&env, "left")));

    let slow = json!({"command": "sleep 300", "timeout_ms": 50});
    agent.call_tool("shell", slow).assert_contains("timed out after 50 ms");

    let command = "setsid sleep 300 & echo $! > detached; wait";
    env.model.queue_replies([reply_tool_call("shell", json!({"command": command}))]);
    let prompting = agent.session.start_prompt("Run.");
    let detached = wait_for_pid_file(&env, "detached");
    agent.session.cancel_turn();
    assert_eq!(prompting.wait_for_completion().get_stop_reason(), "cancelled");
    process::wait_for_exit(detached);
}

#[test]
fn a_background_command_is_polled_stopped_and_ended_with_its_session() {
    let env = TestEnv::new();
    let agent = ToolDriver::new(&env);
    let start = |command: &str| {
        agent.call_tool("shell_start", json!({"command": command})).assert_permission_count(1)
    };
    let poll = |id, wait_ms| {
        agent
            .call_tool("shell_poll", json!({"id": id, "wait_ms": wait_ms}))
            .assert_permission_count(0)
    };

    start("echo up; until [ -e go ]; do sleep 0.01; done; echo down; exit 2")
        .assert_contains("command 1.");
    wait_until("the first line", || poll(1, 10).result == "up\n[It is still running.]");
    env.write_file("go", "");
    assert_eq!(poll(1, 60_000).result, "down\n[Exit code 2.]");
    poll(1, 0).assert_contains("There is no background command 1");

    start("echo $$ > stopped; sleep 300");
    let stopped = wait_for_pid_file(&env, "stopped");
    agent.call_tool("shell_stop", json!({"id": 2})).assert_contains("It was stopped.");
    assert!(!process::is_alive(stopped));

    start("echo $$ > left; sleep 300");
    let left = wait_for_pid_file(&env, "left");
    agent.session.client.close_stdin_and_wait();
    assert!(!process::is_alive(left));
}
