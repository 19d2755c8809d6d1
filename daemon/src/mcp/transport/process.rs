//! The child process of a stdio server.

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::negotiation::McpVersionNegotiator;
use super::stdio::McpStdioTransport;
use crate::mcp::config::{McpServerConfig, McpStdioConfig};
use crate::mcp::error::McpServerFailure;
use crate::mcp::stderr::McpServerStderr;
use crate::process::{CommandSpec, PipedProcess, ProcessTree};
use crate::util::timeout::run_with_timeout;

/// The maximum expected delay between a process's exit and the end of its output, in either order.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// A server's process tree, and the task that reads its stderr.
pub struct McpServerProcess {
    tree: ProcessTree,
    stderr_task: AbortOnDropHandle<()>,
}

impl McpServerProcess {
    /// Starts the command of `stdio`. Returns the process, and the negotiator that owns its pipes.
    pub async fn spawn_server(
        config: &McpServerConfig,
        stdio: &McpStdioConfig,
        stderr_sink: Arc<McpServerStderr>,
    ) -> Result<(Self, McpVersionNegotiator), McpServerFailure> {
        let PipedProcess { tree, stdin, stdout, stderr } =
            CommandSpec::new(&config.settings, &stdio.command, &stdio.cwd)
                .with_args(&stdio.args)
                .with_environment(config.build_environment(stdio))
                .spawn_piped_process()
                .await
                .map_err(McpServerFailure::Spawn)?;
        let stderr_task = AbortOnDropHandle::new(tokio::spawn(stderr_sink.drain_pipe(stderr)));
        let negotiator = McpVersionNegotiator::new(McpStdioTransport::new(stdout, stdin));
        Ok((Self { tree, stderr_task }, negotiator))
    }

    pub fn get_pid(&self) -> u32 {
        self.tree.get_pid()
    }

    /// Completes shortly after the process has exited, even if a descendant keeps the pipes open.
    pub async fn wait_for_exit(&mut self) {
        let _ = self.tree.wait_for_exit().await;
        sleep(OUTPUT_DRAIN_TIMEOUT).await;
    }

    /// Returns the exit status of a process that has closed its pipes, or `None` if it keeps running.
    pub async fn get_exit_status(&mut self) -> Option<ExitStatus> {
        run_with_timeout(OUTPUT_DRAIN_TIMEOUT, self.tree.wait_for_exit()).await.ok()?.ok()
    }

    /// Terminates the process tree, and reads its stderr to the end.
    pub async fn stop_tree(self) {
        self.tree.shut_down().await;
        let _ = run_with_timeout(OUTPUT_DRAIN_TIMEOUT, self.stderr_task).await;
    }
}
