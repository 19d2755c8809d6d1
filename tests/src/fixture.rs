//! Configuring `baleen-mcp-fixture`, and reading its log.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{programs, wait_for_value};

/// A stdio MCP server. `bin/baleen-mcp-fixture` lists its flags (`main.rs`) and tools (`tools.rs`).
#[derive(Clone)]
pub struct McpFixture {
    name: String,
    log_path: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl McpFixture {
    pub(crate) fn new(name: &str, log_path: PathBuf) -> Self {
        let arguments = vec![format!("--log={}", log_path.display())];
        Self { name: name.into(), log_path, arguments, environment: Vec::new() }
    }

    /// Adds a flag, such as `--ignore-term` or `--probe=exit`.
    pub fn with_arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Declares a variable in the server's entry.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Returns the server as an element of ACP's `mcpServers`.
    pub fn to_acp_entry(&self) -> Value {
        let variables = self.environment.iter();
        let env: Vec<_> =
            variables.map(|(name, value)| json!({"name": name, "value": value})).collect();
        json!({"name": self.name, "command": get_fixture_path(), "args": self.arguments, "env": env})
    }

    /// Returns the server as an `[mcp.NAME]` table for `config.toml`. More keys may be appended to it.
    pub fn to_toml(&self) -> String {
        // JSON's strings and arrays are valid TOML.
        let (command, arguments) = (json!(get_fixture_path()), json!(self.arguments));
        let mut table = format!("[mcp.{}]\ncommand = {command}\nargs = {arguments}\n", self.name);
        for (name, value) in &self.environment {
            table += &format!("env.{name} = {}\n", json!(value));
        }
        table
    }

    /// Returns the command and its arguments as one string, for `ACP_MCP_COMMAND`.
    pub fn to_command_line(&self) -> String {
        format!("{} {}", get_fixture_path().display(), self.arguments.join(" "))
    }

    /// Returns the messages for `method` that any of its processes received, with a `pid` added.
    pub fn list_received(&self, method: &str) -> Vec<Value> {
        self.read_events().filter(|event| event["method"] == method).collect()
    }

    /// Returns the `params` of every `tools/call`, in order of arrival.
    pub fn list_calls(&self) -> Vec<Value> {
        self.list_received("tools/call").into_iter().map(|mut call| call["params"].take()).collect()
    }

    /// Waits for the first call of `tool`, and returns the PID of the process that received it.
    #[track_caller]
    pub fn wait_for_call(&self, tool: &str) -> u32 {
        wait_for_value(&format!("a call of {tool}"), || {
            let calls = self.list_received("tools/call");
            calls
                .iter()
                .find(|call| call["params"]["name"] == tool)
                .map(|call| parse_pid(&call["pid"]))
        })
    }

    /// Returns the PIDs of all server processes, in the order of their start.
    pub fn list_started_pids(&self) -> Vec<u32> {
        self.read_events().filter_map(|event| event.get("started").map(parse_pid)).collect()
    }

    /// Returns the PIDs of the processes that `--children` spawned.
    pub fn list_child_pids(&self) -> Vec<u32> {
        self.read_events().filter_map(|event| event.get("child").map(parse_pid)).collect()
    }

    fn read_events(&self) -> impl Iterator<Item = Value> {
        let log = fs::read_to_string(&self.log_path).unwrap_or_default();
        // The last line may be only partly written.
        let events: Vec<_> = log.lines().flat_map(serde_json::from_str).collect();
        events.into_iter()
    }
}

impl From<&McpFixture> for Value {
    fn from(fixture: &McpFixture) -> Self {
        fixture.to_acp_entry()
    }
}

/// Returns the bytes of the file in `directory` that is named after the method of `request`, if there
/// is one. The request's id replaces `$ID`, and its progress token replaces `$TOKEN`.
pub fn load_raw_response(directory: &Path, request: &Value) -> Option<Vec<u8>> {
    let mut bytes = fs::read(directory.join(request["method"].as_str()?)).ok()?;
    let token = &request["params"]["_meta"]["progressToken"];
    for (placeholder, value) in [("$ID", &request["id"]), ("$TOKEN", token)] {
        if let Some(start) = memchr::memmem::find(&bytes, placeholder.as_bytes()) {
            bytes.splice(start..start + placeholder.len(), value.to_string().into_bytes());
        }
    }
    Some(bytes)
}

fn get_fixture_path() -> PathBuf {
    programs::get_binary_path("baleen-mcp-fixture")
}

fn parse_pid(number: &Value) -> u32 {
    number.as_u64().unwrap().try_into().unwrap()
}
