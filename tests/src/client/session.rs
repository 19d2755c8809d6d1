//! A client's session, and the record of one prompt in it.

use serde_json::{Value, json};

use super::{PendingTestRequest, ReceivedRpcError, TestClient, collect_params, merge_objects};

/// A session. It keeps its client connected.
#[derive(Clone)]
pub struct TestSession {
    pub id: String,
    /// The result of the request that opened it.
    pub open_result: Value,
    pub client: TestClient,
}

/// A prompt that may still be running.
#[must_use]
pub struct PendingTurn {
    pub request: PendingTestRequest,
    session_id: String,
}

/// A prompt's response, and the session's frames between the prompt and that response.
#[derive(Debug)]
pub struct CompletedTurn {
    pub response: Result<Value, ReceivedRpcError>,
    pub frames: Vec<Value>,
}

impl TestSession {
    /// Runs a turn. `prompt` is text, or an array of content blocks.
    #[track_caller]
    pub fn run_prompt(&self, prompt: impl Into<Value>) -> CompletedTurn {
        self.start_prompt(prompt).wait_for_completion()
    }

    /// Starts a turn without waiting.
    pub fn start_prompt(&self, prompt: impl Into<Value>) -> PendingTurn {
        self.start_prompt_with_params(json!({"prompt": to_content_blocks(prompt.into())}))
    }

    /// Sends `session/prompt` with any params, to which the session's id is added.
    pub fn start_prompt_with_params(&self, params: Value) -> PendingTurn {
        let request = self.client.start_request("session/prompt", self.add_session_id(params));
        PendingTurn { request, session_id: self.id.clone() }
    }

    pub fn cancel_turn(&self) {
        self.client.send_notification("session/cancel", self.add_session_id(json!({})));
    }

    /// Sends `_session/steering` and returns its result.
    #[track_caller]
    pub fn send_steering(&self, prompt: impl Into<Value>) -> Value {
        self.call_method("_session/steering", json!({"prompt": to_content_blocks(prompt.into())}))
    }

    /// Calls [`TestClient::call_method`] with the session's ID added to `params`.
    #[track_caller]
    pub fn call_method(&self, method: &str, params: Value) -> Value {
        self.client.call_method(method, self.add_session_id(params))
    }

    /// Calls [`TestClient::send_request`] with the session's ID added to `params`.
    #[track_caller]
    pub fn send_request(&self, method: &str, params: Value) -> Result<Value, ReceivedRpcError> {
        self.client.send_request(method, self.add_session_id(params))
    }

    /// Returns every `update` of this session, inside and outside turns.
    pub fn list_updates(&self) -> Vec<Value> {
        let frames = self.client.list_frames();
        extract_updates(frames.iter().filter(|frame| is_for_session(frame, &self.id)))
            .cloned()
            .collect()
    }

    /// Returns the first `update` for which `matches` is true, waiting for it if necessary.
    #[track_caller]
    pub fn wait_for_update(
        &self,
        description: &str,
        mut matches: impl FnMut(&Value) -> bool,
    ) -> Value {
        let mut frame = self.client.wait_for_frame(description, |frame| {
            is_for_session(frame, &self.id) && extract_updates([frame]).any(&mut matches)
        });
        frame["params"]["update"].take()
    }

    /// Waits until the agent's concatenated message and thought chunks contain `text`.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let mut seen = String::new();
        self.wait_for_update(&format!("the text {text:?}"), |update| {
            seen += get_chunk_text(update);
            seen.contains(text)
        });
    }

    fn add_session_id(&self, more: Value) -> Value {
        merge_objects(json!({"sessionId": self.id}), more)
    }
}

impl PendingTurn {
    #[track_caller]
    pub fn wait_for_completion(self) -> CompletedTurn {
        let (answered_at, response) = self.request.wait_for_indexed_response();
        let mut frames = self
            .request
            .client
            .0
            .transport
            .list_frames(self.request.frame_count_at_send..answered_at);
        frames.retain(|frame| is_for_session(frame, &self.session_id));
        CompletedTurn { response, frames }
    }
}

impl CompletedTurn {
    /// Returns the stop reason, and panics if the turn failed.
    #[track_caller]
    pub fn get_stop_reason(&self) -> &str {
        match &self.response {
            Ok(result) => result["stopReason"].as_str().unwrap(),
            Err(error) => panic!("the turn failed: {error:?}"),
        }
    }

    /// Returns the error, and panics if the turn did not fail.
    #[track_caller]
    pub fn get_error(&self) -> &ReceivedRpcError {
        self.response.as_ref().expect_err("the turn did not fail")
    }

    /// Returns the agent's message chunks, concatenated.
    pub fn get_text(&self) -> String {
        self.list_updates_of_kind("agent_message_chunk").into_iter().map(get_chunk_text).collect()
    }

    /// Returns the agent's thought chunks, concatenated.
    pub fn get_reasoning_text(&self) -> String {
        self.list_updates_of_kind("agent_thought_chunk").into_iter().map(get_chunk_text).collect()
    }

    pub fn list_updates(&self) -> Vec<&Value> {
        extract_updates(&self.frames).collect()
    }

    /// Returns the updates whose `sessionUpdate` is `kind`.
    pub fn list_updates_of_kind(&self, kind: &str) -> Vec<&Value> {
        extract_updates(&self.frames).filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// Returns each `tool_call` with all of its updates applied.
    pub fn list_tool_calls(&self) -> Vec<Value> {
        let changes = self.list_updates_of_kind("tool_call_update");
        let shown = |call: &Value| {
            let own = changes.iter().filter(|change| change["toolCallId"] == call["toolCallId"]);
            own.fold(call.clone(), |call, &change| merge_objects(call, change.clone()))
        };
        self.list_updates_of_kind("tool_call").into_iter().map(shown).collect()
    }

    /// Returns the `params` of the agent's requests and notifications for `method`.
    pub fn list_received(&self, method: &str) -> Vec<Value> {
        collect_params(&self.frames, method)
    }

    /// Returns the `params` of the permission requests.
    pub fn list_permission_requests(&self) -> Vec<Value> {
        self.list_received("session/request_permission")
    }
}

fn to_content_blocks(prompt: Value) -> Value {
    if prompt.is_string() { json!([{"type": "text", "text": prompt}]) } else { prompt }
}

fn is_for_session(frame: &Value, session: &str) -> bool {
    frame["params"]["sessionId"] == session
}

fn extract_updates<'a>(
    frames: impl IntoIterator<Item = &'a Value>,
) -> impl Iterator<Item = &'a Value> {
    let notifications = frames.into_iter().filter(|frame| frame["method"] == "session/update");
    notifications.map(|frame| &frame["params"]["update"])
}

fn get_chunk_text(update: &Value) -> &str {
    update["content"]["text"].as_str().unwrap_or_default()
}
