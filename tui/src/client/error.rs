//! The errors of the terminal's ACP client.

use std::io;
use std::path::PathBuf;

use baleen_proto::client::AcpClientError;
use baleen_proto::rpc::RpcError;

/// A failure to open a session or to complete a turn.
#[derive(Debug, thiserror::Error)]
pub enum AcpRunError {
    #[error(
        "cannot start {}: {cause}; install it in the same directory as baleen",
        path.display()
    )]
    ShimSpawn { path: PathBuf, cause: io::Error },
    #[error("cannot get the working directory: {0}")]
    WorkingDirectory(io::Error),
    /// The daemon rejected `initialize`, as it does for an invalid flag or config file.
    #[error(transparent)]
    Initialize(RpcError),
    #[error("--continue and --mode work only with `--profile editor`")]
    UnsupportedProfile,
    #[error("{} has no session to continue; omit --continue, or any label that differs", .0.display())]
    NoSessionToResume(PathBuf),
    /// The turn failed in the deepseek-agent-acp dialect, which reports that in a result.
    #[error("{message}")]
    ErrorStopReason { message: String },
    #[error(transparent)]
    Acp(#[from] AcpClientError),
    /// A write to stdout or stderr, or a change of the terminal's mode, failed.
    #[error(transparent)]
    Terminal(#[from] io::Error),
}
