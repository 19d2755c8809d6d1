//! An ACP client on the real shim, which validates every frame that the agent sends.

mod builder;
mod schema;
mod session;
mod transport;

use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub use self::builder::{TestClientBuilder, TestClientResponse, select_option};
use self::transport::ShimTransport;
use serde::Deserialize;
use serde_json::{Value, json};
pub use session::{CompletedTurn, PendingTurn, TestSession};

use crate::process::{self, Signal};
use crate::{TestEnv, wait, wait_for_value, wait_until};

/// A connection to the agent. Clones share it, also across threads.
///
/// When the last clone and the last of its sessions are dropped, it closes stdin and waits for
/// the shim. The test then fails if a frame violated the schema or a request did not get
/// exactly one response.
#[derive(Clone)]
pub struct TestClient(Arc<ShimConnection>);

/// A request whose response has not been read.
#[must_use]
pub struct PendingTestRequest {
    pub id: Value,
    client: TestClient,
    /// The number of frames that had been received when the request was sent.
    frame_count_at_send: usize,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct ReceivedRpcError {
    pub code: i64,
    pub message: String,
    #[serde(default)]
    pub data: Value,
}

impl TestClient {
    /// Opens a session in the workspace.
    #[track_caller]
    pub fn create_session(&self) -> TestSession {
        self.create_session_with_params(json!({}))
    }

    /// Opens a session with MCP servers: `&Fixture`s, or entries as JSON.
    #[track_caller]
    pub fn create_session_with_servers(
        &self,
        servers: impl IntoIterator<Item = impl Into<Value>>,
    ) -> TestSession {
        self.create_session_with_params(json!({"mcpServers": Value::from_iter(servers)}))
    }

    /// Sends `session/new` with `params`, adding defaults for `cwd` and `mcpServers`.
    #[track_caller]
    pub fn create_session_with_params(&self, params: Value) -> TestSession {
        self.open_session("session/new", params)
    }

    /// Sends `method`, such as `session/load`, adding defaults for `cwd` and `mcpServers` to `params`.
    #[track_caller]
    pub fn open_session(&self, method: &str, params: Value) -> TestSession {
        let defaults = json!({"cwd": self.0.env.get_workspace(), "mcpServers": []});
        let params = merge_objects(defaults, params);
        let open_result = self.call_method(method, params.clone());
        let id = open_result["sessionId"].as_str().or(params["sessionId"].as_str()).unwrap().into();
        TestSession { id, open_result, client: self.clone() }
    }

    /// Returns a handle for the session `id`, which need not exist. It sends no request.
    pub fn get_session_handle(&self, id: &str) -> TestSession {
        TestSession { id: id.into(), open_result: Value::Null, client: self.clone() }
    }

    /// Returns the result of `initialize`.
    #[track_caller]
    pub fn get_initialize_result(&self) -> Value {
        self.0.transport.get_initialize_result().expect("initialize has not succeeded")
    }

    /// Sends a request that must succeed, and returns its result.
    #[track_caller]
    pub fn call_method(&self, method: &str, params: Value) -> Value {
        match self.send_request(method, params) {
            Ok(result) => result,
            Err(error) => panic!("{method} failed: {error:?}"),
        }
    }

    #[track_caller]
    pub fn send_request(&self, method: &str, params: Value) -> Result<Value, ReceivedRpcError> {
        self.start_request(method, params).wait_for_response()
    }

    /// Sends a request without waiting. Ids count from 0.
    pub fn start_request(&self, method: &str, params: Value) -> PendingTestRequest {
        self.start_request_with_id(
            self.0.next_id.fetch_add(1, Ordering::Relaxed).into(),
            method,
            params,
        )
    }

    pub fn start_request_with_id(
        &self,
        id: Value,
        method: &str,
        params: Value,
    ) -> PendingTestRequest {
        let frame_count_at_send = self.0.transport.expect_response(&id, method, &params);
        self.0
            .transport
            .send_frame(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        PendingTestRequest { id, client: self.clone(), frame_count_at_send }
    }

    pub fn send_notification(&self, method: &str, params: Value) {
        self.0.transport.send_frame(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Responds to the agent's request `id`, whose handler returned [`TestClientResponse::Deferred`].
    pub fn send_response(&self, id: &Value, answer: impl Into<TestClientResponse>) {
        self.0.transport.send_response(id, answer.into());
    }

    /// Writes `bytes` unchanged. After this call, responses with unknown ids are tolerated.
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) {
        self.0.transport.send_raw(bytes.as_ref());
    }

    /// Returns all received frames.
    pub fn list_frames(&self) -> Vec<Value> {
        self.0.transport.list_frames(..)
    }

    /// Returns the `params` of every received request and notification for `method`.
    pub fn list_received(&self, method: &str) -> Vec<Value> {
        collect_params(&self.list_frames(), method)
    }

    /// Returns the first frame for which `matches` is true, waiting for it if necessary.
    #[track_caller]
    pub fn wait_for_frame(&self, description: &str, matches: impl FnMut(&Value) -> bool) -> Value {
        self.0.transport.wait_for_frame(description, 0, matches).1
    }

    /// Returns the shim's stderr output. It is complete only after the shim has exited.
    pub fn get_stderr(&self) -> String {
        self.0.transport.get_stderr()
    }

    /// Waits for a line of stderr that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> String {
        wait_for_value(&format!("{text:?} on stderr"), || {
            self.get_stderr().lines().find(|line| line.contains(text)).map(Into::into)
        })
    }

    /// Stops reading stdout after the current frame, like an unresponsive editor.
    pub fn stop_reading(&self) {
        self.0.transport.set_reading_enabled(false);
    }

    pub fn resume_reading(&self) {
        self.0.transport.set_reading_enabled(true);
    }

    /// Returns the shim's PID, which is also the ID of its process group.
    pub fn get_pid(&self) -> u32 {
        self.0.shim.lock().unwrap().id()
    }

    pub fn close_stdin(&self) {
        self.0.transport.close_stdin();
    }

    /// Closes stdin, waits for the shim and returns its exit code.
    #[track_caller]
    pub fn close_stdin_and_wait(&self) -> Option<i32> {
        self.close_stdin();
        self.wait_for_exit()
    }

    /// Sends SIGKILL to the shim's process group, and waits for the shim.
    #[track_caller]
    pub fn kill_shim(&self) {
        self.0.transport.expect_kill();
        process::send_group_signal(self.get_pid(), Signal::KILL);
        self.wait_for_exit();
    }

    /// Waits until the shim has exited and all its output is read, and returns its exit code.
    #[track_caller]
    pub fn wait_for_exit(&self) -> Option<i32> {
        self.resume_reading();
        wait_until("the shim to close its output", || self.0.transport.has_ended());
        wait_for_value("the shim to exit", || self.0.shim.lock().unwrap().try_wait().unwrap())
            .code()
    }
}

impl PendingTestRequest {
    #[track_caller]
    pub fn wait_for_response(self) -> Result<Value, ReceivedRpcError> {
        self.wait_for_indexed_response().1
    }

    pub fn has_response(&self) -> bool {
        self.client
            .0
            .transport
            .list_frames(self.frame_count_at_send..)
            .iter()
            .any(|frame| self.is_response(frame))
    }

    /// Waits for the response, and returns its frame index and its result.
    #[track_caller]
    fn wait_for_indexed_response(&self) -> (usize, Result<Value, ReceivedRpcError>) {
        let transport = &self.client.0.transport;
        let description = format!("the response to request {}", self.id);
        let (index, mut frame) =
            transport.wait_for_frame(&description, self.frame_count_at_send, |frame| {
                self.is_response(frame)
            });
        match frame.get("error") {
            Some(error) => (index, Err(ReceivedRpcError::deserialize(error).unwrap())),
            None => (index, Ok(frame["result"].take())),
        }
    }

    fn is_response(&self, frame: &Value) -> bool {
        frame["id"] == self.id && frame.get("method").is_none()
    }
}

struct ShimConnection {
    shim: Mutex<Child>,
    transport: Arc<ShimTransport>,
    next_id: AtomicU64,
    /// Keeps the daemon and its files alive until the shim has exited.
    env: TestEnv,
}

impl Drop for ShimConnection {
    fn drop(&mut self) {
        let shim = self.shim.get_mut().unwrap();
        let mut exited = false;
        if !thread::panicking() {
            self.transport.set_reading_enabled(true);
            self.transport.close_stdin();
            exited = wait::poll_until_timeout(|| {
                shim.try_wait().unwrap().filter(|_| self.transport.has_ended())
            })
            .is_some();
        }
        shim.kill().and_then(|()| shim.wait()).ok();
        self.transport.set_reading_enabled(true);

        let violations = self.transport.list_violations();
        if thread::panicking() || !exited || !violations.is_empty() {
            eprintln!("--- client {}\n{}", shim.id(), self.transport.format_summary());
        }
        if !thread::panicking() {
            assert!(exited, "the shim did not exit at the end of its input");
            assert_eq!(violations, [""; 0], "the agent violated the protocol");
        }
    }
}

/// Returns the object `base`, extended with the members of `more`.
fn merge_objects(mut base: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("{more} is not an object") };
    base.as_object_mut().unwrap().extend(more);
    base
}

fn collect_params(frames: &[Value], method: &str) -> Vec<Value> {
    let matching = frames.iter().filter(|frame| frame["method"] == method);
    matching.map(|frame| frame["params"].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Initializes an agent that sends its response `times` times.
    fn initialize_with_response_count(times: usize) {
        let response = r#"echo '{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":1}}';"#;
        let script = format!("read -r _; {}", response.repeat(times));
        let client =
            TestEnv::new().build_client_for_program("sh").with_args(["-c", &script]).start_client();
        assert_eq!(client.get_initialize_result(), json!({"protocolVersion": 1}));
    }

    #[test]
    fn a_single_response_per_request_passes_validation() {
        initialize_with_response_count(1);
    }

    #[test]
    #[should_panic(expected = "a response to no open request")]
    fn a_second_response_fails_the_test() {
        initialize_with_response_count(2);
    }
}
