//! The ways in which the daemon can be started.

/// How the daemon was started, which determines when it exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DaemonRunMode {
    /// Started by a user. It runs until it is stopped.
    Foreground,
    /// Started by systemd or launchd. It also exits when its program is replaced by a newer build.
    Service,
    /// Started by a client. It also exits when it is idle, or when a client has a newer build.
    OnDemand,
    /// Started by one client, which it serves on stdio. It exits when that client disconnects.
    Standalone,
}
