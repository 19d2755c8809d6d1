//! The inputs from a client: its files, environment, keys, prompt content and JSON.

mod content;
mod environment;
mod files;
mod keys;
mod surrogates;

use std::path::PathBuf;

use baleen_testkit::{TestClientBuilder, TestEnv, Value, json};

const KEY: &str = "krill-and-plankton";

/// Returns a test environment without an API key.
fn create_env_without_key() -> TestEnv {
    TestEnv::new().without_env("DEEPSEEK_API_KEY")
}

fn get_logins_path(env: &TestEnv) -> PathBuf {
    env.get_baleen_home().join("logins.json")
}

/// Returns the contents of a `logins.json` that has `key` for `url`.
fn build_logins(url: &str, key: &str) -> Value {
    json!({"logins": [{"url": url, "key": key}]})
}

/// Starts the client and returns the message of the error that `initialize` must fail with.
#[track_caller]
fn get_initialize_error(builder: TestClientBuilder) -> String {
    builder
        .spawn_shim()
        .send_request("initialize", json!({"protocolVersion": 1}))
        .unwrap_err()
        .message
}
