//! The shim's stdio pipes, over which frames are sent, received, validated and recorded.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin};
use std::slice::SliceIndex;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::{Value, json};

use super::builder::{AgentRequestHandlers, TestClientResponse};
use super::schema::{self, RpcMessageKind};
use crate::WAIT_TIMEOUT;

pub(super) struct ShimTransport {
    stdin: Mutex<Option<ChildStdin>>,
    state: Mutex<ShimTransportState>,
    changed: Condvar,
    handlers: AgentRequestHandlers,
    checks_schema: bool,
}

#[derive(Default)]
struct ShimTransportState {
    frames: Vec<Value>,
    stderr: String,
    /// The method of each request that awaits its response, by id.
    open_requests: HashMap<Value, String>,
    capabilities: Value,
    initialize_result: Option<Value>,
    violations: Vec<String>,
    paused: bool,
    sent_raw: bool,
    killed: bool,
    stdout_ended: bool,
    stderr_ended: bool,
}

impl ShimTransport {
    pub fn attach_shim(
        shim: &mut Child,
        handlers: AgentRequestHandlers,
        checks_schema: bool,
    ) -> Arc<Self> {
        let transport = Arc::new(Self {
            stdin: Mutex::new(shim.stdin.take()),
            state: Mutex::default(),
            changed: Condvar::new(),
            handlers,
            checks_schema,
        });
        let (reader, stdout) = (Arc::clone(&transport), shim.stdout.take().unwrap());
        thread::spawn(move || reader.read_stdout(stdout));
        let (reader, stderr) = (Arc::clone(&transport), shim.stderr.take().unwrap());
        thread::spawn(move || reader.read_stderr(stderr));
        transport
    }

    /// Records a request that is about to be sent, and returns the number of received frames.
    pub fn expect_response(&self, id: &Value, method: &str, params: &Value) -> usize {
        let mut record = self.lock_state();
        if method == "initialize" {
            record.capabilities = params["clientCapabilities"].clone();
        }
        record.open_requests.insert(id.clone(), method.into());
        record.frames.len()
    }

    pub fn send_frame(&self, frame: &Value) {
        self.write_stdin(format!("{frame}\n").as_bytes());
    }

    pub fn send_raw(&self, bytes: &[u8]) {
        self.lock_state().sent_raw = true;
        self.write_stdin(bytes);
    }

    pub fn send_response(&self, id: &Value, answer: TestClientResponse) {
        self.send_frame(&match answer {
            TestClientResponse::Result(result) => {
                json!({"jsonrpc": "2.0", "id": id, "result": result})
            }
            TestClientResponse::Error(code, message) => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
            }
            TestClientResponse::Deferred => return,
        });
    }

    pub fn close_stdin(&self) {
        self.stdin.lock().unwrap().take();
    }

    pub fn set_reading_enabled(&self, reading: bool) {
        self.update_state(|record| record.paused = !reading);
    }

    /// Tolerates open requests and a partial frame, because the shim is about to be killed.
    pub fn expect_kill(&self) {
        self.lock_state().killed = true;
    }

    pub fn list_frames(&self, range: impl SliceIndex<[Value], Output = [Value]>) -> Vec<Value> {
        self.lock_state().frames[range].to_vec()
    }

    /// Waits for the first frame at or after `next` that `matches`, and returns it with its index.
    #[track_caller]
    pub fn wait_for_frame(
        &self,
        description: &str,
        mut next: usize,
        mut matches: impl FnMut(&Value) -> bool,
    ) -> (usize, Value) {
        let searching = |record: &mut ShimTransportState| {
            next += record.frames[next..].iter().take_while(|frame| !matches(frame)).count();
            next == record.frames.len() && !record.stdout_ended
        };
        let waited = self.changed.wait_timeout_while(self.lock_state(), *WAIT_TIMEOUT, searching);
        let (record, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match record.frames.get(next) {
            Some(frame) => (next, frame.clone()),
            None if record.stdout_ended => panic!("the shim exited before {description}"),
            None => panic!("timed out waiting for {description}"),
        }
    }

    pub fn get_initialize_result(&self) -> Option<Value> {
        self.lock_state().initialize_result.clone()
    }

    pub fn get_stderr(&self) -> String {
        self.lock_state().stderr.clone()
    }

    pub fn has_ended(&self) -> bool {
        let record = self.lock_state();
        record.stdout_ended && record.stderr_ended
    }

    /// Returns the protocol violations, counting each open request as one unless the shim was killed.
    pub fn list_violations(&self) -> Vec<String> {
        let record = self.lock_state();
        let unanswered = record.open_requests.iter().filter(|_| !record.killed);
        let unanswered = unanswered.map(|(id, method)| format!("no response to {method} ({id})"));
        record.violations.iter().cloned().chain(unanswered).collect()
    }

    /// Returns the last frames and lines of stderr, for the report of a failed test.
    pub fn format_summary(&self) -> String {
        let record = self.lock_state();
        let frames = record.frames.iter().rev().take(12).rev().map(Value::to_string);
        let stderr: Vec<_> = record.stderr.lines().rev().take(12).map(String::from).collect();
        let lines = frames.chain(stderr.into_iter().rev()).chain(record.violations.clone());
        lines.map(|line| format!("{line:.400}\n")).collect()
    }

    fn write_stdin(&self, bytes: &[u8]) {
        if let Some(stdin) = self.stdin.lock().unwrap().as_mut() {
            // An exited shim is reported as a missing response, which is more informative than EPIPE.
            stdin.write_all(bytes).ok();
        }
    }

    fn read_stdout(self: Arc<Self>, stdout: impl Read) {
        for_each_line(stdout, |line| {
            match line.strip_suffix(b"\n").map(serde_json::from_slice) {
                Some(Ok(frame)) => self.receive_frame(frame),
                None if self.lock_state().killed => {}
                _ => {
                    let line = String::from_utf8_lossy(line);
                    self.lock_state().violations.push(format!("not a JSON line: {line:.400}"));
                }
            }
            drop(self.changed.wait_while(self.lock_state(), |record| record.paused));
        });
        self.update_state(|record| record.stdout_ended = true);
    }

    fn read_stderr(&self, stderr: impl Read) {
        for_each_line(stderr, |line| self.lock_state().stderr += &String::from_utf8_lossy(line));
        self.update_state(|record| record.stderr_ended = true);
    }

    fn receive_frame(self: &Arc<Self>, frame: Value) {
        let verdict = match frame["method"].as_str() {
            _ if frame["jsonrpc"] != "2.0" => Err("not JSON-RPC 2.0".into()),
            Some(method) => self.check_call(method, &frame),
            None => self.check_response(&frame),
        };
        let handler = frame["method"].as_str().and_then(|method| self.handlers.get(method));
        let request = handler
            .zip(frame.get("id"))
            .map(|(handler, id)| (Arc::clone(handler), id.clone(), frame["params"].clone()));
        self.update_state(|record| {
            record.violations.extend(verdict.err().map(|why| format!("{why} in {frame}")));
            record.frames.push(frame);
        });
        if let Some((handler, id, params)) = request {
            let transport = Arc::clone(self);
            thread::spawn(move || transport.send_response(&id, handler(&params)));
        }
    }

    fn check_call(&self, method: &str, frame: &Value) -> Result<(), String> {
        match frame.get("id") {
            Some(id) if !self.handlers.contains_key(method) => {
                self.send_response(
                    id,
                    TestClientResponse::Error(-32601, "Method not found".into()),
                );
                Err("a method that the client does not handle".into())
            }
            Some(_) => self.check_schema(RpcMessageKind::Request, method, &frame["params"]),
            None => self.check_schema(RpcMessageKind::Notification, method, &frame["params"]),
        }?;
        schema::check_capability_advertised(
            method,
            &frame["params"],
            &self.lock_state().capabilities,
        )
    }

    fn check_response(&self, frame: &Value) -> Result<(), String> {
        let id = frame.get("id").ok_or("neither a method nor an id")?;
        let method = {
            let mut record = self.lock_state();
            let method = record.open_requests.remove(id);
            if method.is_none() && !record.sent_raw {
                return Err("a response to no open request".into());
            }
            if method.as_deref() == Some("initialize") {
                record.initialize_result = frame.get("result").cloned();
            }
            method
        };
        match (frame.get("result"), frame.get("error"), method) {
            (Some(result), None, Some(method)) => {
                self.check_schema(RpcMessageKind::Response, &method, result)
            }
            (Some(_), None, None) => Ok(()),
            (None, Some(error), _) => schema::check_error(error),
            _ => Err("not exactly one of result and error".into()),
        }
    }

    fn check_schema(
        &self,
        part: RpcMessageKind,
        method: &str,
        value: &Value,
    ) -> Result<(), String> {
        if self.checks_schema { schema::check_message(part, method, value) } else { Ok(()) }
    }

    fn update_state(&self, change: impl FnOnce(&mut ShimTransportState)) {
        change(&mut self.lock_state());
        self.changed.notify_all();
    }

    /// Locks the state even if it is poisoned, so that a panicking test still prints its report.
    fn lock_state(&self) -> MutexGuard<'_, ShimTransportState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Calls `each` with every line and its newline. The last line may lack one.
fn for_each_line(pipe: impl Read, mut each: impl FnMut(&[u8])) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while pipe.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        each(&line);
        line.clear();
    }
}
