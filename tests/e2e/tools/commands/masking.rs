//! Secrets are masked in a command's output, and tokens in all that is exported.

use std::fs;
use std::sync::{Arc, Mutex};

use baleen_testkit::{TestEnv, json, wait_until};

use crate::tools::ToolDriver;

const SECRET: &str = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq81Lm0TvB";

fn create_env() -> TestEnv {
    TestEnv::new().with_env("AWS_SECRET_ACCESS_KEY", SECRET)
}

/// Asserts that `text` has neither end of the secret.
#[track_caller]
fn assert_secret_masked(text: &str) {
    assert!(!text.contains(&SECRET[..6]) && !text.contains(&SECRET[34..]), "{text:.2000}");
}

#[test]
fn a_secret_variable_reaches_the_command_but_not_the_model_the_client_or_the_store() {
    let env = create_env();
    let agent = ToolDriver::new(&env);
    let called =
        agent.run_shell("env; sleep 0.2").assert_contains("AWS_SECRET_ACCESS_KEY=[redacted]\n");
    assert_secret_masked(&json!(called.turn.list_received("session/update")).to_string());
    agent
        .run_shell("env | grep --color=always K7")
        .assert_contains("AWS_SECRET_ACCESS_KEY=[redacted]\n");
    agent.run_shell("printf %s $AWS_SECRET_ACCESS_KEY | wc -c").assert_contains("40\n");
    agent.run_shell("echo sk-0123456789abcdef").assert_contains("sk-0123456789abcdef");

    agent.session.client.close_stdin_and_wait();
    env.run_baleen(&["stop"]).expect_success();
    let store_bytes = fs::read(env.get_baleen_home().join("store.db")).unwrap();
    let store_text = String::from_utf8_lossy(&store_bytes);
    assert!(store_text.contains("AWS_SECRET_ACCESS_KEY=[redacted]"));
    assert_secret_masked(&store_text);
}

#[test]
fn a_secret_is_masked_in_saved_output_and_where_output_was_dropped() {
    let env = create_env();
    let agent = ToolDriver::new(&env);
    // 2 MiB is no multiple of the line length, so both cuts split a value.
    let result = agent.run_shell("yes $AWS_SECRET_ACCESS_KEY | head -n 110000").result;
    assert_secret_masked(&result);
    let (_, rest) = result.split_once("The whole is in ").unwrap();
    let (path, _) = rest.split_once(": use").unwrap();
    let saved_output = fs::read_to_string(path).unwrap();
    assert!(saved_output.contains("bytes were dropped here"));
    assert_secret_masked(&saved_output);
}

#[test]
fn a_secret_that_is_split_between_polls_is_masked() {
    let env = create_env();
    let agent = ToolDriver::new(&env);
    let command = "printf key=%s ${AWS_SECRET_ACCESS_KEY:0:7}; \
        until [ -e continue ]; do sleep 0.01; done; echo ${AWS_SECRET_ACCESS_KEY:7}";
    agent.call_tool("shell_start", json!({"command": command}));
    let poll_output =
        |wait_ms| agent.call_tool("shell_poll", json!({"id": 1, "wait_ms": wait_ms})).result;
    wait_until("the first chunk", || {
        let result = poll_output(10);
        assert_secret_masked(&result);
        result.starts_with("key=\n")
    });
    env.write_file("continue", "");
    assert_eq!(poll_output(60_000), "[redacted]\n[Exit code 0.]");
}

#[test]
fn a_secret_is_masked_in_the_output_of_an_editors_terminal() {
    let env = create_env();
    let output = Arc::new(Mutex::new(format!("key={}", &SECRET[..7])));
    let terminal_output = output.clone();
    let client = (env.build_client().with_capabilities(json!({"terminal": true})))
        .with_handler("terminal/create", |_| json!({"terminalId": "t"}))
        .with_handler("terminal/wait_for_exit", |_| baleen_testkit::TestClientResponse::Deferred)
        .with_handler(
            "terminal/output",
            move |_| json!({"output": *terminal_output.lock().unwrap(), "truncated": false}),
        )
        .with_handler("terminal/kill", |_| json!({}))
        .with_handler("terminal/release", |_| json!({}));
    let agent = ToolDriver::from_builder(&env, client);
    agent.call_tool("shell_start", json!({"command": "env"}));
    let poll_output = || agent.call_tool("shell_poll", json!({"id": 1})).result;
    assert_eq!(poll_output(), "key=\n[It is still running.]");
    *output.lock().unwrap() = format!("key={SECRET}\r\n");
    assert_eq!(poll_output(), "[redacted]\n[It is still running.]");
}

#[test]
fn gitlab_google_and_other_tokens_are_masked_in_an_export() {
    let prefixes = "glrt- gldt- glptt- glcbt-64_ gloas- glrtr- glft- glimt- glagent- glsoat- glffct- \
        glwt- glpat-Routable.01. GR1348941 ya29. ya29.c. 1// 1%2F%2F AIza GOCSPX- xoxb- sk_live_ hf_ npm_";
    let tokens: Vec<_> =
        prefixes.split(' ').map(|prefix| format!("{prefix}0aB3dE6gH9kL2nP5rS8u-x_Z")).collect();
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    session.run_prompt(format!("{}. Not 1//number_of_steps.", tokens.join(" ")));
    let export = env.run_baleen(&["sessions", "export", &session.id]).expect_success();
    let masks = vec!["[redacted]"; tokens.len()].join(" ");
    assert!(export.contains(&format!("{masks}. Not 1//number_of_steps.")), "{export}");
}

#[test]
fn a_common_word_is_masked_only_after_the_name_of_its_secret_variable() {
    let env = TestEnv::new().with_env("POSTGRES_PASSWORD", "postgres");
    env.write_file("postgres.yml", "image: postgres:17\n");
    let agent = ToolDriver::new(&env);
    agent.run_shell("ls; cat postgres.yml").assert_contains("postgres.yml\nimage: postgres:17\n");
    agent.run_shell("env").assert_contains("POSTGRES_PASSWORD=[redacted]\n");
}
