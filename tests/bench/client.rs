//! A blocking ACP client that timestamps each frame, and approves every permission request.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// The name in `initialize`, which the views show as the client's label.
pub const CLIENT_NAME: &str = "baleen-bench";

/// A connection to one agent process. Dropping it closes the agent's stdin.
pub struct BenchmarkClient {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    line_buffer: Vec<u8>,
    request_count: u64,
    /// The id of the most recently opened session, which receives the prompts.
    pub session_id: Value,
}

/// A request that has no response yet, and the agent message chunks received since it was sent.
pub struct PendingBenchmarkRequest {
    id: u64,
    sent_at: Instant,
    /// The concatenated text of `chunks`.
    pub text: String,
    pub chunks: Vec<ReceivedMessageChunk>,
}

/// The arrival of one agent message chunk.
pub struct ReceivedMessageChunk {
    pub read_at: Instant,
    /// The offset in [`PendingBenchmarkRequest::text`] at which the chunk ends.
    pub end_offset: usize,
}

/// A successful response.
pub struct TimedResponse {
    pub read_at: Instant,
    /// The time from writing the request to reading the response.
    pub latency: Duration,
    pub result: Value,
}

impl BenchmarkClient {
    /// Spawns `command`, and sends `initialize`.
    pub fn spawn_agent(command: &mut Command) -> Result<Self> {
        let spawn_result = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        // `processes::kill_descendants` reaps the child at the end of the run.
        let child =
            spawn_result.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let (stdin, stdout) = child.stdin.zip(child.stdout).context("the agent has no pipes")?;
        let stdout = BufReader::with_capacity(1 << 16, stdout);
        let mut client = Self {
            stdin,
            stdout,
            line_buffer: Vec::new(),
            request_count: 0,
            session_id: Value::Null,
        };
        let info = json!({"name": CLIENT_NAME, "version": baleen_proto::VERSION});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": info});
        client.call_method("initialize", params)?;
        Ok(client)
    }

    pub fn create_session(&mut self, cwd: &Path, mcp_servers: &[Value]) -> Result<()> {
        let mut response =
            self.call_method("session/new", json!({"cwd": cwd, "mcpServers": mcp_servers}))?;
        self.session_id = response.result["sessionId"].take();
        Ok(())
    }

    pub fn close_session(&mut self) -> Result<()> {
        self.call_method("session/close", json!({"sessionId": self.session_id})).map(drop)
    }

    /// Sends a prompt that consists of the content `blocks`, followed by `text`.
    pub fn send_prompt(
        &mut self,
        text: &str,
        mut blocks: Vec<Value>,
    ) -> Result<PendingBenchmarkRequest> {
        blocks.push(json!({"type": "text", "text": text}));
        self.send_request("session/prompt", json!({"sessionId": self.session_id, "prompt": blocks}))
    }

    /// Cancels the prompt `request`, and returns the time until its response.
    pub fn cancel_prompt(&mut self, request: &mut PendingBenchmarkRequest) -> Result<Duration> {
        let params = json!({"sessionId": self.session_id});
        let sent_at = self.write_frame(json!({"method": "session/cancel", "params": params}))?;
        let TimedResponse { read_at, result, .. } = self.wait_for_response(request)?;
        ensure!(result["stopReason"] == "cancelled", "expected a cancelled turn, but got {result}");
        Ok(read_at - sent_at)
    }

    pub fn call_method(&mut self, method: &str, params: Value) -> Result<TimedResponse> {
        let mut request = self.send_request(method, params)?;
        self.wait_for_response(&mut request).with_context(|| format!("{method} failed"))
    }

    pub fn send_request(&mut self, method: &str, params: Value) -> Result<PendingBenchmarkRequest> {
        self.request_count += 1;
        let id = self.request_count;
        let sent_at = self.write_frame(json!({"id": id, "method": method, "params": params}))?;
        Ok(PendingBenchmarkRequest { id, sent_at, text: String::new(), chunks: Vec::new() })
    }

    /// Reads frames until the prompt `request` has received some text.
    pub fn wait_for_text(&mut self, request: &mut PendingBenchmarkRequest) -> Result<()> {
        while request.text.is_empty() {
            ensure!(self.read_frame(request)?.is_none(), "the turn ended without text");
        }
        Ok(())
    }

    /// Reads frames until the response to `request`.
    pub fn wait_for_response(
        &mut self,
        request: &mut PendingBenchmarkRequest,
    ) -> Result<TimedResponse> {
        loop {
            if let Some(response) = self.read_frame(request)? {
                return Ok(response);
            }
        }
    }

    /// Reads and handles one frame. Returns `Some` if it is the response to `request`.
    fn read_frame(
        &mut self,
        request: &mut PendingBenchmarkRequest,
    ) -> Result<Option<TimedResponse>> {
        self.line_buffer.clear();
        ensure!(
            self.stdout.read_until(b'\n', &mut self.line_buffer)? > 0,
            "the agent closed stdout"
        );
        let read_at = Instant::now();
        let mut frame: Value = serde_json::from_slice(&self.line_buffer)?;
        let params = &frame["params"];
        match frame["method"].as_str() {
            Some("session/update")
                if params["update"]["sessionUpdate"] == "agent_message_chunk" =>
            {
                request.text += params["update"]["content"]["text"].as_str().unwrap_or_default();
                request
                    .chunks
                    .push(ReceivedMessageChunk { read_at, end_offset: request.text.len() });
            }
            Some("session/request_permission") => {
                let mut options = params["options"].as_array().into_iter().flatten();
                let option = options.find(|option| option["kind"] == "allow_once");
                let id = &option.context("no allow_once option")?["optionId"];
                let outcome = json!({"outcome": "selected", "optionId": id});
                self.write_frame(json!({"id": frame["id"], "result": {"outcome": outcome}}))?;
            }
            Some(method) => ensure!(frame["id"].is_null(), "unsupported request {method}"),
            None if frame["id"] != request.id => bail!("unexpected response id: {frame}"),
            None if frame["error"].is_object() => bail!("the agent returned {}", frame["error"]),
            None => {
                let latency = read_at - request.sent_at;
                let result = frame["result"].take();
                return Ok(Some(TimedResponse { read_at, latency, result }));
            }
        }
        Ok(None)
    }

    /// Writes `frame` as one line, and returns the time immediately before the write.
    fn write_frame(&mut self, mut frame: Value) -> Result<Instant> {
        frame["jsonrpc"] = "2.0".into();
        let line = serde_json::to_string(&frame)? + "\n";
        let sent_at = Instant::now();
        self.stdin.write_all(line.as_bytes()).context("cannot write to the agent")?;
        Ok(sent_at)
    }
}
