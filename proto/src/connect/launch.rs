//! Starts the shared daemon on demand, detached from the client that starts it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::error::DaemonLaunchError;
use super::platform;
use crate::home::BaleenHome;

/// The text that an on-demand daemon writes to its stderr, before closing it, once it is listening.
pub const READY_MESSAGE: &str = "ready";

/// Builds a command for the daemon at `program`, which inherits only the location of `home`.
pub fn build_daemon_command(home: &BaleenHome, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs([home.get_env_variable()]);
    platform::isolate_command(&mut command);
    command
}

/// Starts `program` as the shared daemon of `home`, and blocks until it is listening.
///
/// The daemon gets a cgroup of its own if systemd can create one, and otherwise stays in the client's.
pub fn launch_daemon(home: &BaleenHome, program: &Path) -> Result<(), DaemonLaunchError> {
    if let Some(manager) = platform::find_service_manager()
        && let Some(mut command) = manager.build_scope_command()
    {
        command.envs([home.get_env_variable()]).arg(program);
        platform::isolate_command(&mut command);
        if run_until_ready(command).is_ok() {
            return Ok(());
        }
    }
    run_until_ready(build_daemon_command(home, program))
}

fn run_until_ready(mut command: Command) -> Result<(), DaemonLaunchError> {
    command.arg("--on-demand").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let program = PathBuf::from(command.get_program());
    let stderr = match platform::spawn_detached(&mut command).and_then(io::read_to_string) {
        Ok(stderr) => stderr,
        Err(cause) => return Err(DaemonLaunchError::Spawn { program, cause }),
    };
    match stderr.trim() {
        READY_MESSAGE => Ok(()),
        "" => Err(DaemonLaunchError::ExitedSilently(program)),
        message => Err(DaemonLaunchError::Reported(message.into())),
    }
}
