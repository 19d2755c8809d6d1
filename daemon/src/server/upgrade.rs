//! Schedules an upgrade to a newer build, after verifying that it runs and is newer.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use baleen_proto::connect::build_daemon_command;
use baleen_proto::envelope::BuildInfo;
use baleen_proto::home::BaleenHome;
use tokio::process::Command;

use super::daemon::DaemonState;
use super::run_mode::DaemonRunMode;
use crate::util::sync::{lock_mutex, run_blocking_task};
use crate::util::timeout::{TimeoutError, run_with_timeout};

/// The time limit for `baleen-daemon --build`.
const BUILD_QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a daemon program did not report its build.
#[derive(Debug, thiserror::Error)]
enum DaemonBuildInfoError {
    #[error("cannot run `--build`: {0}")]
    Io(#[from] io::Error),
    #[error("`--build` {0}")]
    Timeout(#[from] TimeoutError),
    #[error("`--build` printed no valid build ({status}): {cause}")]
    InvalidOutput { status: ExitStatus, cause: serde_json::Error },
}

/// Starts an upgrade check in the background if `client_build` is newer than the daemon's.
///
/// The client's report is not sufficient. After a downgrade, or behind a wrapper script, the same
/// daemon would be started again, and would exit again.
pub fn check_for_upgrade(daemon: &Arc<DaemonState>, client_build: &BuildInfo) {
    if matches!(daemon.mode, DaemonRunMode::OnDemand | DaemonRunMode::Service)
        && client_build.is_newer_than(&daemon.build)
    {
        tokio::spawn(check_replacement_build(daemon.clone(), client_build.clone()));
    }
}

/// Schedules the upgrade if the program that would replace this daemon is a newer build.
async fn check_replacement_build(daemon: Arc<DaemonState>, client_build: BuildInfo) {
    let successor = if daemon.mode == DaemonRunMode::Service {
        // The service manager starts the same path again, regardless of the client's build.
        let program = daemon.build.program.clone();
        run_blocking_task(move || BuildInfo::from_program(program)).await
    } else {
        client_build
    };
    if !lock_mutex(&daemon.checked_builds).insert(successor.clone()) {
        return;
    }
    let program = successor.program;
    match query_build(&daemon.services.home, &program).await {
        Ok(build) if build.is_newer_than(&daemon.build) => daemon.schedule_upgrade(program),
        Ok(_) => tracing::info!("not upgrading to {}: the build is not newer", program.display()),
        Err(error) => tracing::warn!("not upgrading to {}: {error}", program.display()),
    }
}

/// Runs `program --build`, and returns the build that it prints.
async fn query_build(home: &BaleenHome, program: &Path) -> Result<BuildInfo, DaemonBuildInfoError> {
    let mut command = Command::from(build_daemon_command(home, program));
    command.arg("--build").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // `spawn` blocks until the program's file has been loaded.
    let child = run_blocking_task(move || command.kill_on_drop(true).spawn()).await?;
    let output = run_with_timeout(BUILD_QUERY_TIMEOUT, child.wait_with_output()).await??;
    serde_json::from_slice(&output.stdout)
        .map_err(|cause| DaemonBuildInfoError::InvalidOutput { status: output.status, cause })
}
