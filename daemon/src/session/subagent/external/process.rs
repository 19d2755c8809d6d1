//! The child process of an external agent, and the ACP connection to it.

use std::io;
use std::path::Path;
use std::time::Duration;

use agent_client_protocol_schema::v1 as acp;
use baleen_proto::client::{AcpClient, AcpClientError};
use baleen_proto::text::sanitize_text;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::process::{
    CommandSpec, PipedProcess, ProcessTree, StderrTail, StderrTailLimit, resolve_configured_program,
};
use crate::settings::ClientSettings;
use crate::settings::config::ExternalAgentConfig;

/// The timeout for `initialize` and `session/new` together.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// The timeout for the exit of an agent whose stdin is closed, and for the end of its stderr.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// The size of the stderr tail that is appended to an error message.
const MAX_STDERR_BYTES: usize = 2 << 10;

/// A running external agent.
pub struct ExternalAgentProcess {
    pub client: AcpClient<ChildStdout, ChildStdin>,
    tree: ProcessTree,
    /// Returns the tail of stderr when that pipe is closed.
    stderr_task: AbortOnDropHandle<String>,
}

/// The reason that an agent did not open a session. The message is part of a tool result.
#[derive(Debug, thiserror::Error)]
pub enum ExternalAgentHandshakeError {
    #[error(transparent)]
    Acp(#[from] AcpClientError),
    #[error("it did not answer in time")]
    Timeout,
}

impl ExternalAgentProcess {
    /// Starts the command of `table` in `cwd`.
    pub async fn spawn_process(
        settings: &ClientSettings,
        table: &ExternalAgentConfig,
        cwd: &Path,
    ) -> io::Result<Self> {
        let program =
            resolve_configured_program(&table.command, settings, settings.get_config_directory());
        let command = CommandSpec::new(settings, program, cwd)
            .with_args(&table.args)
            .with_variables(&table.env);
        let PipedProcess { tree, stdin, stdout, stderr } = command.spawn_piped_process().await?;
        let stderr_task = AbortOnDropHandle::new(tokio::spawn(read_stderr_tail(stderr)));
        Ok(Self { client: AcpClient::new(stdout, stdin), tree, stderr_task })
    }

    /// Initialises the connection, and opens a session in `cwd`.
    pub async fn open_session(
        &mut self,
        cwd: &Path,
    ) -> Result<acp::SessionId, ExternalAgentHandshakeError> {
        let handshake = async {
            self.client.initialize_agent("baleen").await?;
            self.client.call_method(&acp::NewSessionRequest::new(cwd)).await
        };
        match timeout(STARTUP_TIMEOUT, handshake).await {
            Ok(response) => Ok(response?.session_id),
            Err(_) => Err(ExternalAgentHandshakeError::Timeout),
        }
    }

    /// Closes the agent's stdin, so that it can stop its own children, and then terminates it.
    pub async fn stop_process(self) {
        let Self { client, mut tree, .. } = self;
        drop(client);
        let _ = timeout(EXIT_TIMEOUT, tree.wait_for_exit()).await;
        tree.shut_down().await;
    }

    /// Terminates the agent, and returns `cause` with the tail of its stderr, redacted.
    pub async fn stop_process_with_error(self, cause: String, settings: &ClientSettings) -> String {
        self.tree.shut_down().await;
        let stderr = match timeout(EXIT_TIMEOUT, self.stderr_task).await {
            Ok(Ok(stderr)) => sanitize_text(&stderr),
            _ => String::new(),
        };
        let message = match stderr.trim() {
            "" => cause,
            stderr => format!("{cause}. Its stderr ends:\n{stderr}"),
        };
        settings.redactor.redact_text(&message).into_owned()
    }
}

async fn read_stderr_tail(stderr: ChildStderr) -> String {
    let tail = StderrTail::new(StderrTailLimit::Bytes(MAX_STDERR_BYTES));
    tail.drain_pipe(stderr, |line| Some(line.into())).await;
    tail.get_lines().join("\n")
}
