//! Keys as editors, shells and `.env` loaders deliver them.

use std::fs;

use baleen_testkit::{TestClientBuilder, TestEnv, json, reply_text, reply_tool_call};

use super::{KEY, build_logins, create_env_without_key, get_logins_path};

/// Returns [`KEY`] with each kind of invisible padding.
fn list_padded_keys() -> [String; 3] {
    [
        format!("\u{feff}{KEY}"),
        format!("\u{feff} {KEY}\t\r\n"),
        format!("\u{a0}\u{200b}{KEY}\u{200b} "),
    ]
}

/// Runs a turn, and returns the key in its model request.
fn get_sent_key(env: &TestEnv, builder: TestClientBuilder) -> Option<String> {
    assert_eq!(builder.start_client().create_session().run_prompt("Hello.").get_text(), "ok");
    env.model.get_last_request().get_bearer_token().map(String::from)
}

fn configure_provider(env: &TestEnv, setting: &str) {
    env.write_config(format!("[providers.deepseek]\nurl = '{}'\n{setting}", env.model.get_url()));
}

/// Asserts that the model receives [`KEY`], and that an MCP server does not inherit `variable_name`.
#[track_caller]
fn assert_key_is_used_and_hidden(env: &TestEnv, variable_name: &str) {
    env.model.queue_replies([reply_tool_call("fx__env", json!({})), reply_text("Done.")]);

    env.build_client()
        .start_client()
        .create_session_with_servers([&env.create_fixture("fx")])
        .run_prompt("Go.");

    let request = env.model.get_last_request();
    assert_eq!(request.get_bearer_token(), Some(KEY));
    let child_environment = request.get_last_tool_result().unwrap();
    assert!(child_environment.contains("PATH"));
    assert!(!child_environment.contains(variable_name));
}

#[test]
fn a_key_variable_may_have_a_bom_and_invisible_padding() {
    let env = create_env_without_key();
    configure_provider(&env, "key_env = 'GATEWAY_PAT'");
    for name in ["DEEPSEEK_API_KEY", "DEEPSEEK_AUTH_TOKEN", "BALEEN_API_KEY", "GATEWAY_PAT"] {
        for padded_key in list_padded_keys() {
            let builder = env.build_client().with_env(name, &padded_key);
            assert_eq!(get_sent_key(&env, builder).as_deref(), Some(KEY), "{name}={padded_key:?}");
        }
    }
}

#[test]
fn a_key_variable_whose_name_starts_with_a_bom_is_used_and_hidden_from_children() {
    let env = create_env_without_key().with_env("\u{feff}DEEPSEEK_API_KEY", KEY);
    assert_key_is_used_and_hidden(&env, "DEEPSEEK_API_KEY");
}

#[test]
fn a_key_env_name_is_trimmed_and_its_variable_is_hidden_from_child_processes() {
    let env = create_env_without_key().with_env("GATEWAY_PAT", KEY);
    configure_provider(&env, "key_env = ' GATEWAY_PAT '");
    assert_key_is_used_and_hidden(&env, "GATEWAY_PAT");
}

#[test]
fn a_key_in_a_file_may_have_a_bom_and_invisible_padding() {
    let env = create_env_without_key();
    for padded_key in list_padded_keys() {
        env.write_file(env.get_baleen_home().join("key.txt"), &padded_key);
        for setting in ["key_file = ' key.txt '".into(), format!("key = {}", json!(padded_key))] {
            configure_provider(&env, &setting);
            assert_eq!(get_sent_key(&env, env.build_client()).as_deref(), Some(KEY), "{setting:?}");
        }
    }
}

#[test]
fn logins_json_may_have_a_bom_crlf_utf16_and_padded_values() {
    let env = create_env_without_key();
    let url = format!(" {}/ ", env.model.get_url().to_uppercase());
    for padded_key in list_padded_keys() {
        let text = format!("\u{feff}{:#}", build_logins(&url, &padded_key)).replace('\n', "\r\n");
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [utf16, text.into_bytes()] {
            env.write_file(get_logins_path(&env), bytes);
            assert_eq!(get_sent_key(&env, env.build_client()).as_deref(), Some(KEY));
        }
    }
}

#[test]
fn an_empty_logins_json_has_no_logins() {
    let env = create_env_without_key();
    env.write_file(get_logins_path(&env), "\n");
    assert_eq!(get_sent_key(&env, env.build_client()), None);
}

#[test]
fn each_prompt_uses_the_current_stored_key() {
    let env = create_env_without_key();
    let path = get_logins_path(&env);
    let session = env.build_client().start_client().create_session();
    for key in ["first-key", "second-key"] {
        env.write_file(&path, build_logins(&env.model.get_url(), key).to_string());
        session.run_prompt("Hello.");
        assert_eq!(env.model.get_last_request().get_bearer_token(), Some(key));
    }

    fs::remove_file(path).unwrap();
    session.run_prompt("Hello.");
    assert_eq!(env.model.get_last_request().get_bearer_token(), None);
}
