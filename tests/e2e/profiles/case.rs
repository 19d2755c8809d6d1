//! A declarative test case, and [`check_case`], which runs it.
//!
//! In all expectations, `*` matches any text, and a trailing `+` matches one or more characters.

use std::sync::Arc;

use baleen_testkit::{
    McpFixture, MockReply, PendingTurn, RecordedModelRequest, ReplyGate, TestClient,
    TestClientResponse, TestEnv, TestSession, Value, json,
};

/// The configuration and actions of a client, and the model's replies. The MCP fixture is `[mcp.fx]`.
#[derive(Clone, Default)]
pub struct ProfileTestCase {
    profile: &'static str,
    environment: Vec<(&'static str, &'static str)>,
    arguments: Vec<&'static str>,
    files: Vec<(&'static str, &'static [u8])>,
    config: &'static str,
    initialize: Option<Value>,
    session: Option<Value>,
    permission: Option<TestClientResponse>,
    script: Vec<MockReply>,
    actions: Vec<ProfileClientAction>,
}

/// One action of the client.
#[derive(Clone)]
pub enum ProfileClientAction {
    /// Runs a turn to its end.
    Prompt(&'static str),
    /// Starts a turn without waiting for it.
    Start(&'static str),
    /// Waits for the end of the started turn.
    Finish,
    /// Cancels the started turn and waits for its end.
    Cancel,
    Steer(&'static str),
    /// Sends a request with these params and the session's id, and waits for its response.
    Send(&'static str, Value),
    AwaitText(&'static str),
    AwaitTool(&'static str),
    AwaitModel(ReplyGate),
    Open(ReplyGate),
    /// Lets the fixture's `wait` tool return, if its `path` is `released`.
    Release,
}

/// An assertion on the result of a case.
pub enum TurnExpectation<'a> {
    /// All frames after the response to `session/new`, as formatted by [`describe_frames`].
    Wire(&'a [&'a str]),
    /// The value of every frame that has one at this JSON pointer. Objects match key for key.
    Frames(&'a str, Value),
    /// The messages of the last model request, without the system prompt.
    History(&'a [&'a str]),
    /// The last messages of the last model request.
    HistoryEnds(&'a [&'a str]),
    /// The tools that reached the server, in order.
    ToolsRun(&'a [&'a str]),
    /// The value at a JSON pointer of the last model request, or null for none.
    RequestField(&'a str, Value),
    /// A user message of the last request.
    UserMessage(&'a str),
    /// Text that is absent from the last user message of the last request.
    PromptLacks(&'a str),
    System(&'a str),
    SystemLacks(&'a str),
    Key(&'a str),
    HasTool(&'a str),
    LacksTool(&'a str),
    /// One line of the shim's stderr.
    Stderr(&'a str),
    StderrLacks(&'a str),
}

pub fn build_editor_case() -> ProfileTestCase {
    build_case("editor")
}

pub fn build_harness_case() -> ProfileTestCase {
    build_case("harness")
}

pub fn build_automation_case() -> ProfileTestCase {
    build_case("automation")
}

pub fn build_deepseek_agent_case() -> ProfileTestCase {
    build_case("deepseek-agent-acp")
}

/// Returns a case whose client specifies no profile.
pub fn build_default_case() -> ProfileTestCase {
    build_case("")
}

fn build_case(profile: &'static str) -> ProfileTestCase {
    let script = vec![baleen_testkit::reply_text("ok")];
    let actions = vec![ProfileClientAction::Prompt("Go.")];
    ProfileTestCase { profile, script, actions, ..ProfileTestCase::default() }
}

impl ProfileTestCase {
    pub fn with_env(mut self, name: &'static str, value: &'static str) -> Self {
        self.environment.push((name, value));
        self
    }

    pub fn with_args(self, arguments: &[&'static str]) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// Adds a file to the shim's working directory.
    pub fn with_file(mut self, path: &'static str, contents: &'static [u8]) -> Self {
        self.files.push((path, contents));
        self
    }

    /// Sets the start of `config.toml`. `MODEL_URL` is replaced by the mock model's URL.
    pub fn with_config(self, config: &'static str) -> Self {
        Self { config, ..self }
    }

    /// Adds `fields` to the params of `initialize`.
    pub fn with_initialize_params(self, fields: Value) -> Self {
        Self { initialize: Some(fields), ..self }
    }

    /// Adds `fields` to the params of `session/new`.
    pub fn with_session_params(self, fields: Value) -> Self {
        Self { session: Some(fields), ..self }
    }

    /// Sets the response to every permission request. The default allows the call once.
    pub fn with_permission_response(self, response: impl Into<TestClientResponse>) -> Self {
        Self { permission: Some(response.into()), ..self }
    }

    /// Sets all replies of the model, by default one `ok`. Any other request count fails the case.
    pub fn with_script(self, replies: impl IntoIterator<Item = MockReply>) -> Self {
        Self { script: replies.into_iter().collect(), ..self }
    }

    /// Sets the client's actions. The default is one prompt, `Go.`.
    pub fn with_actions(self, actions: impl IntoIterator<Item = ProfileClientAction>) -> Self {
        Self { actions: actions.into_iter().collect(), ..self }
    }
}

/// Runs `case` through the real shim, and asserts `expectations` and the invariants of every case.
#[track_caller]
pub fn check_case(case: ProfileTestCase, expectations: &[TurnExpectation]) {
    let env = TestEnv::new();
    let server = env.create_fixture("fx");
    let client = connect_client(&case, &env, &server);
    let session = client.create_session_with_params(case.session.clone().unwrap_or(json!({})));
    let session_frame_index =
        client.list_frames().iter().position(|frame| frame["result"]["sessionId"].is_string());
    perform_actions(&case.actions, &env, &server, &session);
    assert_eq!(client.close_stdin_and_wait(), Some(0));

    let frames = client.list_frames();
    let requests = env.model.list_requests();
    let wire =
        describe_frames(&frames[session_frame_index.unwrap() + 1..], case.profile == "automation");
    assert_eq!(requests.len(), case.script.len(), "model requests, with {wire:#?}");
    for request in &requests {
        // A change in any of these would invalidate the provider's prefix cache.
        assert_eq!(request.body["tools"].to_string(), requests[0].body["tools"].to_string());
        assert_eq!(request.get_system_prompt(), requests[0].get_system_prompt());
        assert_eq!(request.body.get("tool_choice"), None);
    }
    let result = ProfileCaseResult { wire, frames, requests, server, stderr: client.get_stderr() };
    for expectation in expectations {
        result.assert_expectation(expectation);
    }
}

fn connect_client(case: &ProfileTestCase, env: &TestEnv, server: &McpFixture) -> TestClient {
    let config = case.config.replace("MODEL_URL", &env.model.get_url());
    env.write_config(format!("{config}\n{}", server.to_toml()));
    env.model.queue_replies(case.script.clone());
    for (path, contents) in &case.files {
        env.write_file(path, contents);
    }
    // Harness profiles enable a config file's servers only if `--config` names that file.
    let config_flag = format!("--config={}", env.get_baleen_home().join("config.toml").display());
    let mut builder = env.build_client().with_args([config_flag]).with_args(&case.arguments);
    if !case.profile.is_empty() {
        builder = builder.with_profile(case.profile);
    }
    for (name, value) in &case.environment {
        builder = builder.with_env(name, value);
    }
    if let Some(response) = case.permission.clone() {
        builder = builder.with_handler("session/request_permission", move |_| response.clone());
    }
    builder.with_initialize_params(case.initialize.clone().unwrap_or(json!({}))).start_client()
}

fn perform_actions(
    actions: &[ProfileClientAction],
    env: &TestEnv,
    server: &McpFixture,
    session: &TestSession,
) {
    let mut pending_turn: Option<PendingTurn> = None;
    for action in actions {
        match action {
            ProfileClientAction::Prompt(text) => drop(session.run_prompt(*text)),
            ProfileClientAction::Start(text) => pending_turn = Some(session.start_prompt(*text)),
            ProfileClientAction::Finish => drop(pending_turn.take().unwrap().wait_for_completion()),
            ProfileClientAction::Cancel => {
                session.cancel_turn();
                pending_turn.take().unwrap().wait_for_completion();
            }
            ProfileClientAction::Steer(text) => drop(session.send_steering(*text)),
            ProfileClientAction::Send(method, params) => {
                drop(session.send_request(method, params.clone()))
            }
            ProfileClientAction::AwaitText(text) => session.wait_for_text(text),
            ProfileClientAction::AwaitTool(tool) => drop(server.wait_for_call(tool)),
            ProfileClientAction::AwaitModel(gate) => gate.wait_for_blocked_reply(),
            ProfileClientAction::Open(gate) => gate.release_replies(),
            ProfileClientAction::Release => drop(env.write_file("released", "")),
        }
    }
}

struct ProfileCaseResult {
    wire: Vec<String>,
    frames: Vec<Value>,
    requests: Vec<Arc<RecordedModelRequest>>,
    server: McpFixture,
    stderr: String,
}

impl ProfileCaseResult {
    #[track_caller]
    fn assert_expectation(&self, expectation: &TurnExpectation) {
        let last_request = || self.requests.last().unwrap();
        let has_stderr_line = |pattern| self.stderr.lines().any(|line| matches_text(pattern, line));
        match expectation {
            TurnExpectation::Wire(lines) => assert_matches_pattern(json!(lines), json!(self.wire)),
            TurnExpectation::Frames(pointer, values) => {
                let actual = self.frames.iter().filter_map(|frame| frame.pointer(pointer));
                assert_matches_pattern(values.clone(), actual.cloned().collect());
            }
            TurnExpectation::History(lines) => {
                assert_matches_pattern(json!(lines), json!(describe_history(last_request())))
            }
            TurnExpectation::HistoryEnds(lines) => {
                let history = describe_history(last_request());
                assert_matches_pattern(
                    json!(lines),
                    json!(history[history.len().saturating_sub(lines.len())..]),
                );
            }
            TurnExpectation::ToolsRun(tools) => {
                let tool_names =
                    self.server.list_calls().into_iter().map(|mut call| call["name"].take());
                assert_matches_pattern(json!(tools), tool_names.collect());
            }
            TurnExpectation::RequestField(pointer, value) => {
                assert_matches_pattern(value.clone(), json!(last_request().body.pointer(pointer)));
            }
            TurnExpectation::UserMessage(text) => {
                assert!(
                    last_request().list_texts("user").iter().any(|actual| actual == text),
                    "{:#?}",
                    describe_history(last_request())
                );
            }
            TurnExpectation::PromptLacks(text) => {
                assert!(!last_request().get_last_prompt().contains(text), "{:?}", last_request())
            }
            TurnExpectation::System(pattern) => {
                assert_matches_pattern(json!(pattern), json!(last_request().get_system_prompt()))
            }
            TurnExpectation::SystemLacks(text) => {
                assert!(!last_request().get_system_prompt().contains(text), "{:?}", last_request())
            }
            TurnExpectation::Key(key) => assert_eq!(last_request().get_bearer_token(), Some(*key)),
            TurnExpectation::HasTool(tool) => {
                assert!(
                    last_request().list_tool_names().contains(tool),
                    "{:?}",
                    last_request().list_tool_names()
                )
            }
            TurnExpectation::LacksTool(tool) => {
                assert!(!last_request().list_tool_names().contains(tool), "{tool} is advertised")
            }
            TurnExpectation::Stderr(line) => {
                assert!(has_stderr_line(line), "no {line:?} in {}", self.stderr)
            }
            TurnExpectation::StderrLacks(line) => {
                assert!(!has_stderr_line(line), "{line:?} in {}", self.stderr)
            }
        }
    }
}

/// Formats each frame as one line. Unless `is_verbatim`, the chunks of one message are joined, a
/// tool call appears only as its final status, and other session updates are omitted.
fn describe_frames(frames: &[Value], is_verbatim: bool) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for frame in frames {
        let update = &frame["params"]["update"];
        let line = match (frame["method"].as_str(), update["sessionUpdate"].as_str()) {
            (_, Some(kind @ ("agent_message_chunk" | "agent_thought_chunk"))) => {
                let label = if kind == "agent_message_chunk" { "text: " } else { "thought: " };
                let text = get_string(&update["content"]["text"]);
                match lines.last_mut().filter(|line| !is_verbatim && line.starts_with(label)) {
                    Some(line) => line.push_str(text),
                    None => lines.push(format!("{label}{text}")),
                }
                continue;
            }
            (Some("session/update"), Some(kind)) => match update["status"].as_str() {
                _ if is_verbatim => kind.into(),
                Some(status @ ("completed" | "failed")) => format!("tool {status}"),
                _ => continue,
            },
            (Some(method), _) => method.into(),
            (None, _) => match (frame.get("error"), &frame["result"]) {
                (Some(error), _) => {
                    format!("error {}: {}", error["code"], get_string(&error["message"]))
                }
                (None, result) => match result["stopReason"].as_str() {
                    Some(reason) => format!("stop: {reason}"),
                    None => format!("result: {result}"),
                },
            },
        };
        lines.push(line);
    }
    lines
}

/// Formats each message as one line, such as `assistant: Let me see.[echo][post]`.
fn describe_history(request: &RecordedModelRequest) -> Vec<String> {
    let line = |message: &Value| {
        let calls = message["tool_calls"].as_array().into_iter().flatten();
        let calls: String =
            calls.map(|call| format!("[{}]", get_string(&call["function"]["name"]))).collect();
        format!("{}: {}{calls}", get_string(&message["role"]), get_string(&message["content"]))
    };
    request.get_messages().iter().filter(|message| message["role"] != "system").map(line).collect()
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
fn assert_matches_pattern(pattern: Value, actual: Value) {
    assert!(matches_value(&pattern, &actual), "expected {pattern:#}\nbut found {actual:#.3000}");
}

fn matches_value(pattern: &Value, actual: &Value) -> bool {
    match (pattern, actual) {
        (Value::String(pattern), Value::String(actual)) => matches_text(pattern, actual),
        (Value::Array(pattern), Value::Array(actual)) => {
            pattern.len() == actual.len()
                && pattern
                    .iter()
                    .zip(actual)
                    .all(|(pattern, actual)| matches_value(pattern, actual))
        }
        (Value::Object(pattern), Value::Object(actual)) => {
            let matches_field =
                |(key, pattern)| actual.get(key).is_some_and(|value| matches_value(pattern, value));
            pattern.len() == actual.len() && pattern.iter().all(matches_field)
        }
        _ => pattern == actual,
    }
}

fn matches_text(pattern: &str, text: &str) -> bool {
    match (pattern.split_once('*'), pattern.strip_suffix('+')) {
        (Some((head, rest)), _) => text.strip_prefix(head).is_some_and(|text| {
            let starts = text.char_indices().map(|(index, _)| index).chain([text.len()]);
            starts.into_iter().any(|index| matches_text(rest, &text[index..]))
        }),
        (None, Some(head)) => text.len() > head.len() && text.starts_with(head),
        (None, None) => pattern == text,
    }
}
