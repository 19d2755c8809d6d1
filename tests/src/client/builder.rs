//! A builder for a client: the shim's command line, the `initialize` params and request handlers.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::transport::ShimTransport;
use super::{ShimConnection, TestClient, merge_objects};
use crate::TestEnv;

/// A client that has not started yet. By default it allows each tool call once.
#[must_use]
pub struct TestClientBuilder {
    env: TestEnv,
    command: Command,
    initialize_params: Value,
    handlers: AgentRequestHandlers,
    checks_schema: bool,
}

/// A client's response to a request from the agent. A `Value` converts to a result.
#[derive(Clone, Debug)]
pub enum TestClientResponse {
    Result(Value),
    Error(i64, String),
    /// No response until the test calls [`TestClient::send_response`].
    Deferred,
}

impl From<Value> for TestClientResponse {
    fn from(result: Value) -> Self {
        Self::Result(result)
    }
}

/// Returns the result that selects the first permission option of `kind`, such as `reject_once`.
pub fn select_option(params: &Value, kind: &str) -> Value {
    let options = params["options"].as_array().unwrap();
    let option = options.iter().find(|option| option["kind"] == kind);
    let option = option.unwrap_or_else(|| panic!("no {kind} among {options:?}"));
    json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}})
}

impl TestClientBuilder {
    pub(crate) fn new(env: TestEnv, command: Command) -> Self {
        let initialize_params = json!({
            "protocolVersion": 1,
            "clientCapabilities": {},
            "clientInfo": {"name": "testkit", "version": "1"},
        });
        Self { env, command, initialize_params, handlers: HashMap::new(), checks_schema: true }
            .with_permission_option("allow_once")
    }

    pub fn with_args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Passes `--profile`.
    pub fn with_profile(mut self, profile: &str) -> Self {
        self.checks_schema &= profile != "deepseek-agent-acp";
        self.with_args(["--profile", profile])
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Applies `change` to the shim's command.
    pub fn configure_command(mut self, change: impl FnOnce(&mut Command)) -> Self {
        change(&mut self.command);
        self
    }

    /// Sets the name in `clientInfo`.
    pub fn with_name(self, name: &str) -> Self {
        self.with_initialize_params(json!({"clientInfo": {"name": name, "version": "1"}}))
    }

    /// Sets `clientCapabilities`.
    pub fn with_capabilities(self, capabilities: Value) -> Self {
        self.with_initialize_params(json!({"clientCapabilities": capabilities}))
    }

    /// Sets fields in the params of `initialize`.
    pub fn with_initialize_params(mut self, fields: Value) -> Self {
        self.initialize_params = merge_objects(self.initialize_params, fields);
        self
    }

    /// Handles the agent's requests for `method`, each on its own thread, given their params.
    /// A request without a handler fails the test.
    pub fn with_handler<A: Into<TestClientResponse>>(
        mut self,
        method: &str,
        handler: impl Fn(&Value) -> A + Send + Sync + 'static,
    ) -> Self {
        self.handlers.insert(method.into(), Arc::new(move |params| handler(params).into()));
        self
    }

    /// Responds to every permission request with its first option of `kind`.
    pub fn with_permission_option(self, kind: &'static str) -> Self {
        self.with_handler("session/request_permission", move |params| select_option(params, kind))
    }

    /// Validates frames only against JSON-RPC, not against ACP's schema.
    pub fn without_schema(mut self) -> Self {
        self.checks_schema = false;
        self
    }

    /// Starts the shim and initializes the connection.
    #[track_caller]
    pub fn start_client(self) -> TestClient {
        let params = self.initialize_params.clone();
        let client = self.spawn_shim();
        client.call_method("initialize", params);
        client
    }

    /// Starts the shim and sends nothing.
    pub fn spawn_shim(mut self) -> TestClient {
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut shim = self.command.process_group(0).spawn().unwrap();
        let transport = ShimTransport::attach_shim(&mut shim, self.handlers, self.checks_schema);
        let (shim, next_id) = (Mutex::new(shim), AtomicU64::new(0));
        TestClient(Arc::new(ShimConnection { shim, transport, next_id, env: self.env }))
    }
}

pub(super) type AgentRequestHandlers =
    HashMap<String, Arc<dyn Fn(&Value) -> TestClientResponse + Send + Sync>>;
