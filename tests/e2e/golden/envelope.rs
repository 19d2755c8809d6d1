//! The envelope between shim and daemon, and the tickets that it carries.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};

use baleen_testkit::{TestEnv, Value, WAIT_TIMEOUT, json, wait_for_value};
use insta::assert_snapshot;

use super::scenario::{mask_members, normalize_text};

/// Returns the JSON of `line` if it is an envelope message.
fn parse_envelope(line: &str) -> Option<Value> {
    Some(line.strip_prefix('!')?.parse().unwrap())
}

#[test]
fn the_hello_of_the_shim_is_stable() {
    let env = TestEnv::new();
    fs::DirBuilder::new().mode(0o700).create(env.get_socket_path().parent().unwrap()).unwrap();
    let listener = UnixListener::bind(env.get_socket_path()).unwrap();
    let flags = ["--label", "golden", "--model", "m", "--provider", "p"];
    let client = env.build_client().with_profile("editor").with_args(flags).spawn_shim();

    listener.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for_value("the shim to connect", || listener.accept().ok());
    stream.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
    let line = BufReader::new(&stream).lines().next().unwrap().unwrap();
    client.kill_shim();

    let mut hello = parse_envelope(&line).unwrap();
    let environment = hello["world"]["env"].as_array_mut().unwrap();
    environment.retain(|pair| pair[0] == "LANG");
    mask_members(&mut hello, &["modified", "open_files", "pid", "program", "umask", "version"]);
    assert_snapshot!("hello", normalize_text(&env, "<session>", &format!("{hello:#}")));
}

#[test]
fn the_envelope_messages_of_the_daemon_are_stable() {
    let env = TestEnv::new();
    let _first_client = env.build_client().start_client();
    let mut stream = UnixStream::connect(env.get_socket_path()).unwrap();
    stream.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    let environment = json!([["DEEPSEEK_BASE_URL", env.model.get_url()], ["HOME", env.get_home()]]);
    let hello = json!({"type": "hello", "protocol": 1, "world": {"env": environment, "cwd": "/"}});
    writeln!(stream, "!{hello}").unwrap();

    let mut messages = Vec::new();
    let mut send_request = |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        writeln!(stream, "{request}").unwrap();
        for line in lines.by_ref() {
            match parse_envelope(&line) {
                Some(message) => messages.push(message),
                None if line.contains(r#""id":1"#) => return line.parse::<Value>().unwrap(),
                None => {}
            }
        }
        panic!("the daemon closed the socket before it responded to {method}");
    };
    send_request("initialize", json!({"protocolVersion": 1}));
    let response = send_request("session/new", json!({"cwd": "/", "mcpServers": []}));
    let session_id = response["result"]["sessionId"].as_str().unwrap();
    send_request("session/set_mode", json!({"sessionId": session_id, "modeId": "plan"}));
    send_request("session/close", json!({"sessionId": session_id}));
    writeln!(stream, r#"!{{"type":"end"}}"#).unwrap();
    messages.extend(lines.filter_map(|line| parse_envelope(&line)));

    let mut dump = Vec::new();
    for mut message in messages {
        mask_members(&mut message, &["line", "pid", "version"]);
        dump.push(message.to_string());
    }
    assert_snapshot!("daemon_envelope", normalize_text(&env, session_id, &dump.join("\n")));
}
