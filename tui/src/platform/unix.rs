//! Process groups and signals on Unix.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Makes `command` start in a new process group, so that the terminal's Ctrl-C does not signal it.
pub fn detach_process_group(command: &mut tokio::process::Command) {
    command.process_group(0);
}

/// Installs handlers for SIGTERM and SIGINT, and returns a future that resolves on either.
pub fn listen_for_termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
