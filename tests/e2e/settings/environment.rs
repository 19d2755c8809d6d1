//! A client's environment: its visibility to other processes, and values that are not Unicode.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use baleen_testkit::{TestEnv, assert_contains_all};

use super::get_initialize_error;

#[test]
fn a_variable_that_is_not_unicode_does_not_select_the_default() {
    let env = TestEnv::new();
    let builder =
        env.build_client().with_env("BALEEN_BASE_URL", OsStr::from_bytes(b"\xa0http://127.0.0.1"));
    assert_contains_all(&get_initialize_error(builder), &["BALEEN_BASE_URL"]);

    let config_path = env.write_file(OsStr::from_bytes(b"caf\xe9.toml"), "model = 'from-the-file'");
    env.build_client()
        .with_env("BALEEN_CONFIG", config_path)
        .start_client()
        .create_session()
        .run_prompt("Hello.");
    assert_eq!(env.model.get_last_request().body["model"], "from-the-file");
}

#[cfg(target_os = "linux")]
#[test]
fn a_key_env_variable_is_absent_from_the_environ_of_baleen_run_and_its_shim() {
    use std::fs;
    use std::process::Stdio;

    use baleen_testkit::{ReplyGate, process, programs, reply_text, wait_for_value};

    use super::{KEY, create_env_without_key};

    let env = create_env_without_key().with_env("GATEWAY_PAT", KEY);
    let url = env.model.get_url();
    env.write_config(format!("[providers.deepseek]\nurl = '{url}'\nkey_env = 'GATEWAY_PAT'"));
    let gate = ReplyGate::new();
    env.model.queue_replies([reply_text("Done.").wait_at_gate(&gate)]);
    let mut command = env.build_command(programs::get_binary_path("baleen"));
    command.args(["run", "Go."]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    gate.wait_for_blocked_reply();

    let descendants = process::list_descendants(child.id());
    let shim = descendants.iter().find(|process| process.command.contains("baleen-acp")).unwrap();
    let environments = [child.id(), shim.pid, env.wait_for_daemon_pid()]
        .map(|pid| fs::read_to_string(format!("/proc/{pid}/environ")).unwrap());
    gate.release_replies();

    assert!(wait_for_value("`baleen run` to exit", || child.try_wait().unwrap()).success());
    assert_eq!(env.model.get_last_request().get_bearer_token(), Some(KEY));
    assert_eq!(environments.map(|environment| environment.contains(KEY)), [false; 3]);
}
