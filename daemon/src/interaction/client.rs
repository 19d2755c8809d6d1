//! The operations that a session's client provides: permission requests, files and terminals.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use baleen_proto::rpc::RpcError;

use super::request::{PermissionRequest, PermissionResponse};

/// The client of one session, implemented by each protocol adapter.
#[async_trait]
pub trait SessionClient: Send + Sync {
    /// Sends `request` to the client and returns its response. Dropping the future cancels the
    /// request. Only the interaction broker calls this method.
    async fn request_permission(&self, request: &PermissionRequest) -> PermissionResponse;

    /// Returns the text of `path` including unsaved changes, or `None` if the client lacks the
    /// capability to read files.
    async fn read_file(&self, path: &Path) -> Option<Result<String, RpcError>>;

    /// Replaces the contents of `path` with `text`. Returns `None` if the client lacks the
    /// capability to write files.
    async fn write_file(&self, path: &Path, text: Arc<str>) -> Option<Result<(), RpcError>>;

    /// Runs `command` in a new terminal. Returns `None` if the client lacks the terminal capability.
    async fn open_terminal(
        &self,
        command: TerminalCommand<'_>,
    ) -> Option<Result<Box<dyn TerminalHandle>, RpcError>>;
}

/// A process in one of the client's terminals. Dropping the handle kills the process.
#[async_trait]
pub trait TerminalHandle: Send + Sync {
    fn get_id(&self) -> &str;

    async fn wait_for_exit(&self) -> Result<CommandExit, RpcError>;

    /// Returns all output that the client has retained.
    async fn get_output(&self) -> Result<TerminalOutput, RpcError>;

    /// Kills the process. Its output remains available.
    async fn kill_process(&self) -> Result<(), RpcError>;
}

/// A program to run in a terminal.
#[derive(Clone, Copy)]
pub struct TerminalCommand<'a> {
    pub program: &'a str,
    pub args: &'a [&'a str],
    /// Variables to set in addition to the client's environment.
    pub env: &'a [(&'a str, &'a str)],
    pub cwd: &'a Path,
    /// The number of trailing output bytes that the client retains.
    pub output_limit: usize,
}

/// The retained output of a terminal.
pub struct TerminalOutput {
    pub text: String,
    /// Whether the client has dropped the start of the output.
    pub is_truncated: bool,
    /// The exit status, if the process has exited.
    pub exit: Option<CommandExit>,
}

/// The exit status of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandExit {
    Code(i64),
    Signal(String),
    /// Neither an exit code nor a signal was reported.
    Unknown,
}
