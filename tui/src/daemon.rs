//! Operations on the shared daemon that several subcommands use.

use baleen_proto::connect::{DaemonConnectError, DaemonStartPolicy};
use baleen_proto::control::{ControlClient, ControlClientError, ControlRequest};
use baleen_proto::home::BaleenHome;

/// The state of the daemon before it was stopped or restarted.
pub enum PreviousDaemonState {
    Running,
    NotRunning,
}

/// Opens a control connection without starting a daemon. Returns `None` if none is running.
pub fn connect_to_running_daemon(
    home: &BaleenHome,
) -> Result<Option<ControlClient>, DaemonConnectError> {
    match ControlClient::connect_shared_daemon(home, DaemonStartPolicy::Never) {
        Ok(control) => Ok(Some(control)),
        Err(DaemonConnectError::NotRunning) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Stops the daemon, if one is running, and waits until it has exited.
pub fn stop_daemon(home: &BaleenHome) -> Result<PreviousDaemonState, ControlClientError> {
    request_exit(home, &ControlRequest::Stop { restart: false })
}

/// Stops the daemon, if one is running, and waits until a new one accepts connections.
pub fn restart_daemon(home: &BaleenHome) -> Result<PreviousDaemonState, ControlClientError> {
    let previous_state = request_exit(home, &ControlRequest::Stop { restart: true })?;
    ControlClient::connect_shared_daemon(home, DaemonStartPolicy::IfNeeded)?;
    Ok(previous_state)
}

fn request_exit(
    home: &BaleenHome,
    stop_request: &ControlRequest,
) -> Result<PreviousDaemonState, ControlClientError> {
    let Some(mut control) = connect_to_running_daemon(home)? else {
        return Ok(PreviousDaemonState::NotRunning);
    };
    control.send_request::<()>(stop_request)?;
    control.wait_for_exit();
    Ok(PreviousDaemonState::Running)
}
