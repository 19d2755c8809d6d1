//! The errors of connecting to the daemon and of starting it.

use std::io;
use std::path::PathBuf;

/// Why a client has no connection to a daemon.
#[derive(Debug, thiserror::Error)]
pub enum DaemonConnectError {
    #[error("the daemon is not running")]
    NotRunning,
    #[error("the daemon's socket cannot be used: {0}")]
    SocketUnusable(io::Error),
    /// The client's sandbox prevents it from using or starting the shared daemon.
    #[error("{0}")]
    Confined(String),
    #[error("the service does not start: {0}. Fix it, or run `baleen service uninstall`")]
    ServiceFailed(io::Error),
    #[error("the daemon's socket is held by another user, so nothing was sent to it")]
    ForeignOwner,
    #[error("cannot start the daemon: {cause} (its log is {})", log_path.display())]
    StartFailed { cause: DaemonLaunchError, log_path: PathBuf },
    /// The daemon rejected the hello, for the reason that it sent.
    #[error("the daemon refused this client: {0}")]
    Refused(String),
    #[error("the daemon's response to the hello is not a valid envelope message")]
    InvalidResponse,
    #[error("the daemon closed the connection during the handshake")]
    Disconnected,
    #[error("the handshake with the daemon timed out; `baleen doctor` shows how to terminate it")]
    TimedOut,
}

/// Why a daemon process did not become ready.
#[derive(Debug, thiserror::Error)]
pub enum DaemonLaunchError {
    #[error("{}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    /// The daemon exited after writing this text to its stderr.
    #[error("{0}")]
    Reported(String),
    #[error("{} exited before signalling readiness and wrote nothing to stderr", .0.display())]
    ExitedSilently(PathBuf),
    #[error("{} exited before completing the handshake", .0.display())]
    ExitedDuringHandshake(PathBuf),
}

impl DaemonConnectError {
    /// Whether a standalone daemon can serve the client although the shared one cannot.
    pub fn requires_standalone(&self) -> bool {
        matches!(self, Self::SocketUnusable(_) | Self::Confined(_) | Self::ServiceFailed(_))
    }
}
