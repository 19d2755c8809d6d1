//! The client's connection to one agent.

use std::io;
use std::marker::PhantomData;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{self as acp, AGENT_METHOD_NAMES};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::task::JoinHandle;

use super::error::AcpClientError;
use super::frame::{ParsedFrame, parse_frame};
use super::request::AcpRequest;
use crate::lines::{BoundedLine, LineSplitter, MAX_FRAME_BYTES};
use crate::rpc::{self, RpcId};

/// The size of the write buffer at which the client stops reading from the agent.
const MAX_UNSENT_BYTES: usize = 2 * MAX_FRAME_BYTES;

/// The size from which a frame is parsed on a blocking thread, so that it does not stall the runtime.
const MIN_OFFLOADED_FRAME_BYTES: usize = 256 << 10;

/// A connection to an agent. It advertises no file system or terminal capabilities.
pub struct AcpClient<R, W> {
    reader: BufReader<R>,
    splitter: LineSplitter,
    write_buffer: AcpFrameWriter<W>,
    next_id: u64,
    /// The task that parses a large frame. It is stored here to make `receive_message` cancel safe.
    parse_task: Option<JoinHandle<ParsedFrame>>,
}

/// The handle of a sent request whose result is a `T`.
pub struct PendingAcpResponse<T> {
    id: u64,
    response_type: PhantomData<fn() -> T>,
}

/// A message that the agent sends while a request is open.
#[derive(Debug)]
pub enum AcpAgentMessage<T> {
    Update(Box<acp::SessionNotification>),
    /// A permission request, which requires a call of [`AcpClient::send_permission_response`].
    PermissionRequest(RpcId, Box<acp::RequestPermissionRequest>),
    /// The agent has cancelled the permission request with this id.
    RequestCancelled(RpcId),
    /// The result of the pending request, which completes it.
    Response(T),
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> AcpClient<R, W> {
    /// Creates a client for the agent's output `reader` and input `writer`. Dropping it closes
    /// `writer`.
    pub fn new(reader: R, writer: W) -> Self {
        Self {
            reader: BufReader::new(reader),
            splitter: LineSplitter::new(MAX_FRAME_BYTES),
            write_buffer: AcpFrameWriter { writer, bytes: Vec::new(), written_bytes: 0 },
            next_id: 0,
            parse_task: None,
        }
    }

    /// Sends `initialize` with the client name `name`, and checks the agent's protocol version.
    pub async fn initialize_agent(
        &mut self,
        name: &str,
    ) -> Result<acp::InitializeResponse, AcpClientError> {
        let request = acp::InitializeRequest::new(ProtocolVersion::V1)
            .client_info(acp::Implementation::new(name, crate::VERSION));
        let response = self.call_method(&request).await?;
        match response.protocol_version {
            ProtocolVersion::V1 => Ok(response),
            other => Err(AcpClientError::UnsupportedVersion(other)),
        }
    }

    /// Sends `request` and waits for its result. Updates are ignored, and permission requests are
    /// cancelled.
    pub async fn call_method<Request: AcpRequest>(
        &mut self,
        request: &Request,
    ) -> Result<Request::Response, AcpClientError> {
        let pending = self.send_request(request)?;
        loop {
            match self.receive_message(&pending).await? {
                AcpAgentMessage::Response(response) => return Ok(response),
                AcpAgentMessage::PermissionRequest(id, _) => {
                    self.send_permission_response(&id, None)
                }
                AcpAgentMessage::Update(_) | AcpAgentMessage::RequestCancelled(_) => {}
            }
        }
    }

    /// Queues `request`. Call [`receive_message`](Self::receive_message) until it returns the
    /// response.
    pub fn send_request<Request: AcpRequest>(
        &mut self,
        request: &Request,
    ) -> Result<PendingAcpResponse<Request::Response>, AcpClientError> {
        self.next_id += 1;
        let previous_length = self.write_buffer.bytes.len();
        rpc::write_request(&mut self.write_buffer.bytes, self.next_id, Request::METHOD, request);
        if self.write_buffer.bytes.len() == previous_length {
            return Err(AcpClientError::NonUnicodePath);
        }
        Ok(PendingAcpResponse { id: self.next_id, response_type: PhantomData })
    }

    /// Queues the cancellation of the prompt of `session`. The agent still responds to that prompt.
    pub fn cancel_prompt(&mut self, session: &acp::SessionId) {
        let params = acp::CancelNotification::new(session.clone());
        rpc::write_notification(
            &mut self.write_buffer.bytes,
            AGENT_METHOD_NAMES.session_cancel,
            &params,
        );
    }

    /// Queues the response to permission request `id`. A `choice` of `None` means that the prompt
    /// was cancelled.
    pub fn send_permission_response(
        &mut self,
        id: &RpcId,
        choice: Option<acp::PermissionOptionId>,
    ) {
        let outcome = choice.map_or(acp::RequestPermissionOutcome::Cancelled, |option| {
            acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(option))
        });
        let response = acp::RequestPermissionResponse::new(outcome);
        rpc::write_response(&mut self.write_buffer.bytes, id, Ok(&response));
    }

    /// Sends the queued frames, and returns the agent's next message. Responses to requests other
    /// than `pending` are discarded. It is cancel safe.
    pub async fn receive_message<T: DeserializeOwned + Send + 'static>(
        &mut self,
        pending: &PendingAcpResponse<T>,
    ) -> Result<AcpAgentMessage<T>, AcpClientError> {
        loop {
            match self.receive_frame::<T>(pending.id).await? {
                ParsedFrame::Update(update) => return Ok(AcpAgentMessage::Update(update)),
                ParsedFrame::PermissionRequest(id, request) => {
                    return Ok(AcpAgentMessage::PermissionRequest(id, request));
                }
                ParsedFrame::RequestCancelled(id) => {
                    return Ok(AcpAgentMessage::RequestCancelled(id));
                }
                ParsedFrame::Response { request_id, result } if request_id == pending.id => {
                    let response = result?.downcast().expect("a request has one response type");
                    return Ok(AcpAgentMessage::Response(*response));
                }
                ParsedFrame::Error(error) => return Err(error.into()),
                ParsedFrame::InvalidRequest(id, error) => {
                    rpc::write_error(&mut self.write_buffer.bytes, &id, &error);
                }
                ParsedFrame::Response { .. } | ParsedFrame::Ignored => {}
            }
        }
    }

    /// Reads and parses the next frame. A response to `pending_id` is parsed as a `T`.
    async fn receive_frame<T: DeserializeOwned + Send + 'static>(
        &mut self,
        pending_id: u64,
    ) -> Result<ParsedFrame, AcpClientError> {
        let parse_task = match &mut self.parse_task {
            Some(parse_task) => parse_task,
            None => {
                let line = self.read_line().await?;
                if line.len() < MIN_OFFLOADED_FRAME_BYTES {
                    return Ok(parse_frame::<T>(line, pending_id));
                }
                let parse = move || parse_frame::<T>(line, pending_id);
                self.parse_task.insert(tokio::task::spawn_blocking(parse))
            }
        };
        let result = parse_task.await;
        self.parse_task = None;
        result.map_err(|_| AcpClientError::InvalidResponse)
    }

    /// Writes the queued frames while it waits for the next line.
    async fn read_line(&mut self) -> Result<Vec<u8>, AcpClientError> {
        loop {
            let unsent_bytes = self.write_buffer.bytes.len();
            let may_read = unsent_bytes < MAX_UNSENT_BYTES;
            let line = tokio::select! {
                biased;
                () = self.write_buffer.flush_or_discard_frames(), if unsent_bytes > 0 => continue,
                line = self.splitter.read_line_async(&mut self.reader), if may_read => line,
            };
            return match line {
                Ok(Some(BoundedLine::Complete(line) | BoundedLine::Unterminated(line))) => Ok(line),
                Ok(Some(BoundedLine::TooLong { .. })) => Err(AcpClientError::FrameTooLong),
                Ok(None) | Err(_) => Err(AcpClientError::Disconnected),
            };
        }
    }
}

/// The queued frames, and the progress of writing them. Writing is cancel safe.
struct AcpFrameWriter<W> {
    writer: W,
    bytes: Vec<u8>,
    written_bytes: usize,
}

impl<W: AsyncWrite + Unpin> AcpFrameWriter<W> {
    /// Writes all queued frames, or discards them on a write error. The reader then reports the
    /// cause, as the agent's final output or as a disconnect.
    async fn flush_or_discard_frames(&mut self) {
        let _ = self.write_pending_bytes().await;
        self.bytes = Vec::new();
        self.written_bytes = 0;
    }

    async fn write_pending_bytes(&mut self) -> io::Result<()> {
        while self.written_bytes < self.bytes.len() {
            match self.writer.write(&self.bytes[self.written_bytes..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.written_bytes += written,
            }
        }
        self.writer.flush().await
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use serde::Deserialize;
    use serde_json::{Value, json};
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::rpc::RpcError;

    fn encode_frames(frames: &[Value]) -> String {
        let line = |frame: &Value| format!("{{\"jsonrpc\":\"2.0\",{}\n", &frame.to_string()[1..]);
        frames.iter().map(line).collect()
    }

    fn build_prompt(text: &str) -> acp::PromptRequest {
        acp::PromptRequest::new("s", vec![text.into()])
    }

    #[tokio::test]
    async fn updates_and_permission_requests_arrive_in_order_before_the_response() {
        let update = |kind| {
            let update = json!({"sessionUpdate": kind, "content": {"type": "text", "text": "hi"}});
            json!({"method": "session/update", "params": {"sessionId": "s", "update": update}})
        };
        let permission_params =
            json!({"sessionId": "s", "toolCall": {"toolCallId": "c"}, "options": []});
        let agent_output = "a banner\n".to_owned()
            + &encode_frames(&[
                update("of_a_later_version"),
                update("agent_message_chunk"),
                json!({"id": "a", "method": "fs/read_text_file", "params": {}}),
                json!({"id": "b", "method": "session/request_permission", "params": permission_params}),
                json!({"id": 1, "result": {"stopReason": "end_turn"}}),
            ]);
        let mut agent_input = Vec::new();
        let mut client = AcpClient::new(agent_output.as_bytes(), &mut agent_input);
        let pending = client.send_request(&build_prompt("go")).unwrap();

        assert!(matches!(client.receive_message(&pending).await, Ok(AcpAgentMessage::Update(_))));
        let Ok(AcpAgentMessage::PermissionRequest(id, _)) = client.receive_message(&pending).await
        else {
            panic!("expected a permission request");
        };
        client.send_permission_response(&id, Some("yes".into()));
        assert!(matches!(client.receive_message(&pending).await, Ok(AcpAgentMessage::Response(_))));
        assert!(matches!(
            client.receive_message(&pending).await,
            Err(AcpClientError::Disconnected)
        ));

        let agent_input = serde_json::Deserializer::from_slice(&agent_input).into_iter();
        let agent_input: Vec<Value> = agent_input.map(Result::unwrap).collect();
        assert_eq!(agent_input[1]["error"]["code"], RpcError::METHOD_NOT_FOUND);
        assert_eq!(
            agent_input[2]["result"]["outcome"],
            json!({"outcome": "selected", "optionId": "yes"})
        );
    }

    #[tokio::test]
    async fn an_agent_that_writes_before_it_reads_causes_no_deadlock() {
        let (client_end, mut agent_end) = tokio::io::duplex(64);
        let (reader, writer) = tokio::io::split(client_end);
        let agent = async {
            agent_end.write_all("noise\n".repeat(1000).as_bytes()).await.unwrap();
            while agent_end.read_u8().await.unwrap() != b'\n' {}
            let error_response =
                encode_frames(&[json!({"id": 1, "error": {"code": -32000, "message": "key"}})]);
            agent_end.write_all(error_response.as_bytes()).await.unwrap();
        };
        let mut client = AcpClient::new(reader, writer);
        let request = build_prompt(&"x".repeat(9000));
        let (response, ()) = tokio::join!(client.call_method(&request), agent);
        assert!(matches!(response, Err(AcpClientError::Rpc(error)) if error.message == "key"));
    }

    /// A response that records the thread on which it was deserialised.
    struct ThreadRecordingResponse(ThreadId);

    impl<'de> Deserialize<'de> for ThreadRecordingResponse {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            serde::de::IgnoredAny::deserialize(deserializer)?;
            Ok(Self(thread::current().id()))
        }
    }

    #[tokio::test]
    async fn only_a_large_frame_is_parsed_off_the_runtime_thread() {
        for (padding_bytes, is_inline) in [(1, true), (MIN_OFFLOADED_FRAME_BYTES, false)] {
            let output = encode_frames(&[json!({"id": 1, "result": "x".repeat(padding_bytes)})]);
            let mut client = AcpClient::new(output.as_bytes(), Vec::new());
            let pending = PendingAcpResponse { id: 1, response_type: PhantomData };

            let message = client.receive_message(&pending).await;

            let Ok(AcpAgentMessage::Response(ThreadRecordingResponse(thread_id))) = message else {
                panic!("expected a response");
            };
            assert_eq!(thread_id == thread::current().id(), is_inline);
        }
    }

    #[tokio::test]
    async fn a_large_frame_is_not_lost_when_receive_message_is_cancelled() {
        let result = json!({"stopReason": "end_turn", "x": "x".repeat(MIN_OFFLOADED_FRAME_BYTES)});
        let output = encode_frames(&[json!({"id": 1, "result": result})]);
        let mut client = AcpClient::new(output.as_bytes(), Vec::new());
        let pending = client.send_request(&build_prompt("go")).unwrap();

        let message = loop {
            tokio::select! {
                biased;
                message = client.receive_message(&pending) => break message,
                () = tokio::task::yield_now() => {}
            }
        };

        assert!(matches!(message, Ok(AcpAgentMessage::Response(_))));
    }
}
