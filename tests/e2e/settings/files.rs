//! Settings files that are not regular files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use baleen_testkit::{CommandOutput, TestEnv, assert_contains_all, json};

use super::{KEY, build_logins, create_env_without_key, get_initialize_error, get_logins_path};

fn create_fifo(env: &TestEnv, path: &Path) {
    CommandOutput::run_command(env.build_command("mkfifo").arg(path)).expect_success();
}

#[test]
fn a_fifo_settings_file_fails_initialize_and_affects_no_running_client() {
    let env = TestEnv::new();
    let session = env.build_client().start_client().create_session();
    for name in ["logins.json", "config.toml"] {
        let path = env.get_baleen_home().join(name);
        create_fifo(&env, &path);
        assert_contains_all(
            &get_initialize_error(env.build_client()),
            &[name, "not a regular file"],
        );
        assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
        fs::remove_file(path).unwrap();
    }
    assert_eq!(
        env.build_client().start_client().create_session().run_prompt("Hello.").get_text(),
        "ok"
    );
}

#[test]
fn a_running_client_retains_its_stored_key_when_logins_json_becomes_a_fifo() {
    let env = create_env_without_key();
    env.model.require_key(KEY);
    let path = get_logins_path(&env);
    env.write_file(&path, build_logins(&env.model.get_url(), KEY).to_string());
    let session = env.build_client().start_client().create_session();

    fs::remove_file(&path).unwrap();
    create_fifo(&env, &path);

    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    let error =
        session.client.send_request("authenticate", json!({"methodId": "api-key"})).unwrap_err();
    assert_contains_all(&error.message, &["logins.json", "not a regular file"]);
}

#[test]
fn subcommands_report_a_fifo_logins_json() {
    let env = TestEnv::new();
    create_fifo(&env, &get_logins_path(&env));
    for subcommand in ["login", "logout", "doctor"] {
        let output = env.run_baleen(&[subcommand]);
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_contains_all(
            &(output.stdout + &output.stderr),
            &["logins.json", "not a regular file"],
        );
    }
}

#[test]
fn a_fifo_key_file_fails_only_the_prompts_of_its_provider() {
    let env = create_env_without_key();
    env.model.require_key(KEY);
    create_fifo(&env, &env.get_baleen_home().join("key.txt"));
    env.write_config(format!(
        "[providers.deepseek]\nurl = '{}'\nkey_file = 'key.txt'",
        env.model.get_url()
    ));

    let turn = env.build_client().start_client().create_session().run_prompt("Hello.");
    assert_contains_all(&turn.get_error().message, &["key.txt", "not a regular file"]);

    let other_client = env.build_client().with_env("DEEPSEEK_API_KEY", KEY).start_client();
    assert_eq!(other_client.create_session().run_prompt("Hello.").get_text(), "ok");
}

#[test]
fn a_fifo_page_json_disables_only_the_status_page() {
    let env = TestEnv::new();
    create_fifo(&env, &env.get_baleen_home().join("page.json"));

    let session = env.build_client().start_client().create_session();

    assert_eq!(session.run_prompt("Hello.").get_text(), "ok");
    assert_contains_all(
        &env.run_baleen(&["web", "--print"]).stderr,
        &["page.json", "not a regular file"],
    );
}

#[test]
fn settings_files_may_be_symlinks() {
    let env = create_env_without_key();
    let logins = build_logins(&env.model.get_url(), KEY).to_string();
    for (name, contents) in [("logins.json", logins.as_str()), ("config.toml", "model = 'linked'")]
    {
        let target = env.write_file(env.get_root().join(name), contents);
        symlink(target, env.get_baleen_home().join(name)).unwrap();
    }

    env.build_client().start_client().create_session().run_prompt("Hello.");

    let request = env.model.get_last_request();
    assert_eq!(request.get_bearer_token(), Some(KEY));
    assert_eq!(request.body["model"], "linked");
}
