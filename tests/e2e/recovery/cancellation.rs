//! A cancellation that races the daemon's exit. A mock daemon makes the race deterministic.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use baleen_testkit::{TestEnv, Value, WAIT_TIMEOUT, json, wait_for_value};

/// The daemon's end of one connection from a shim.
struct MockDaemon {
    socket: BufReader<UnixStream>,
}

impl MockDaemon {
    /// Accepts the next connection on the non-blocking `listener`, and completes the handshake.
    fn accept_shim(listener: &UnixListener) -> Self {
        let (socket, _) = wait_for_value("the shim to connect", || listener.accept().ok());
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
        let mut daemon = Self { socket: BufReader::new(socket) };
        assert!(daemon.read_line().starts_with(r#"!{"type":"hello""#));
        daemon.write_line(r#"!{"type":"welcome","protocol":1,"version":"0.0.0","pid":0}"#);
        daemon
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        line
    }

    fn read_frame(&mut self) -> Value {
        serde_json::from_str(&self.read_line()).unwrap()
    }

    fn write_line(&mut self, line: &str) {
        writeln!(self.socket.get_ref(), "{line}").unwrap();
    }

    fn send_result(&mut self, request: &Value, result: Value) {
        let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        self.write_line(&response.to_string());
    }
}

#[test]
fn a_cancellation_that_the_daemon_did_not_handle_is_resent_after_its_prompt() {
    let env = TestEnv::new();
    let socket_path = env.get_socket_path();
    fs::create_dir_all(socket_path.parent().unwrap()).unwrap();
    let listener = UnixListener::bind(socket_path).unwrap();
    listener.set_nonblocking(true).unwrap();
    let client = env.build_client().without_schema().spawn_shim();
    let mut old_daemon = MockDaemon::accept_shim(&listener);

    let prompt = client.start_request("session/prompt", json!({"sessionId": "s", "prompt": []}));
    let listing = client.start_request("session/list", json!({}));
    client.send_notification("session/cancel", json!({"sessionId": "s"}));
    let [prompt_frame, list_frame, cancel_frame] = [(); 3].map(|()| old_daemon.read_frame());
    old_daemon.send_result(&list_frame, json!({"sessions": []}));
    old_daemon.write_line(r#"!{"type":"leaving","restart":true}"#);

    let mut new_daemon = MockDaemon::accept_shim(&listener);
    assert_eq!(new_daemon.read_frame(), prompt_frame);
    assert_eq!(new_daemon.read_frame(), cancel_frame);

    new_daemon.send_result(&prompt_frame, json!({"stopReason": "cancelled"}));
    listing.wait_for_response().unwrap();
    assert_eq!(prompt.wait_for_response().unwrap()["stopReason"], "cancelled");
    new_daemon.write_line(r#"!{"type":"exit","code":0}"#);
    assert_eq!(client.wait_for_exit(), Some(0));
}
