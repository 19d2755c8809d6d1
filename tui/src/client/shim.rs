//! The `baleen-acp` child process, which connects this client to the daemon.

use std::path::PathBuf;
use std::process::Stdio;

use baleen_proto::client::AcpClient;
use baleen_proto::connect::get_daemon_program;
use baleen_proto::flags::ClientFlags;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use super::error::AcpRunError;
use crate::{output, platform};

/// An ACP connection on the shim's stdio.
pub type ShimConnection = AcpClient<ChildStdout, ChildStdin>;

/// A running shim whose stderr is forwarded to this process's. Dropping it kills the shim.
pub struct ShimProcess {
    pub connection: ShimConnection,
    child: Child,
    stderr_task: JoinHandle<()>,
}

impl ShimProcess {
    /// Starts the shim with `flags` as its arguments.
    pub fn spawn_shim(flags: &ClientFlags) -> Result<Self, AcpRunError> {
        let path = get_shim_path();
        let mut command = Command::new(&path);
        command.args(flags.to_arguments()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The shim must survive Ctrl-C, in order to relay the cancellation and its response.
        platform::detach_process_group(&mut command);
        let mut child = command.spawn().map_err(|cause| AcpRunError::ShimSpawn { path, cause })?;
        let stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        let stderr = child.stderr.take().expect("stderr is piped");
        let stderr_task = tokio::spawn(forward_stderr(stderr));
        Ok(Self { connection: AcpClient::new(stdout, stdin), child, stderr_task })
    }

    /// Closes the connection, and waits until the shim exits or the user presses Ctrl-C.
    ///
    /// The shim exits after the daemon has released the session, so the next client can resume it.
    pub async fn close_connection(self) {
        let Self { connection, mut child, stderr_task } = self;
        drop(connection);
        tokio::select! {
            _ = async { tokio::join!(child.wait(), stderr_task) } => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    }
}

/// Returns the path of `baleen-acp`, which is installed in the same directory as the daemon.
pub fn get_shim_path() -> PathBuf {
    get_daemon_program().with_file_name(format!("baleen-acp{}", std::env::consts::EXE_SUFFIX))
}

async fn forward_stderr(stderr: ChildStderr) {
    let mut lines = BufReader::new(stderr).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        output::print_stderr_line(&line);
    }
}
