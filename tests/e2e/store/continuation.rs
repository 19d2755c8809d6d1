//! The selection of a stored session by `baleen run --continue`.

use super::*;

/// Runs `baleen run` with `arguments`, and returns the user messages of its model request.
#[track_caller]
fn run_prompt(env: &TestEnv, arguments: &[&str]) -> Vec<String> {
    env.run_baleen(&[&["run"], arguments].concat()).expect_success();
    env.model.get_last_request().list_texts("user")
}

#[test]
fn continue_skips_an_open_session_without_a_turn() {
    let env = TestEnv::new();
    run_prompt(&env, &["One"]);
    let editor = env.build_client().start_client();
    // More than one page of `session/list`.
    let _empty_sessions: Vec<_> = (0..60).map(|_| editor.create_session()).collect();

    assert_eq!(run_prompt(&env, &["-c", "Two"]), ["One", "Two"]);
}

#[test]
fn continue_selects_the_latest_session_of_the_named_label() {
    let env = TestEnv::new();
    run_prompt(&env, &["--label", "a", "A1"]);
    run_prompt(&env, &["--label", "b", "B1"]);

    assert_eq!(run_prompt(&env, &["--label", "a", "-c", "A2"]), ["A1", "A2"]);
    assert_eq!(run_prompt(&env.clone().with_env("BALEEN_LABEL", "b"), &["-c", "B2"]), ["B1", "B2"]);
    assert_eq!(run_prompt(&env, &["-c", "Unlabelled"]), ["B1", "B2", "Unlabelled"]);
    assert_eq!(run_prompt(&env, &["--label", "b", "-c", "B3"]), ["B1", "B2", "Unlabelled", "B3"]);

    let output = env.run_baleen(&["run", "--label", "c", "-c", "C1"]);
    assert_eq!(output.code, Some(1));
    assert_contains_all(&output.stderr, &["no session to continue"]);
}
