//! `baleen restart`: replaces the daemon process.

use anyhow::Result;
use baleen_proto::home::BaleenHome;

use crate::daemon::{PreviousDaemonState, restart_daemon};
use crate::output::print_line;

/// Replace the daemon with a new process. Clients stay connected
#[derive(clap::Args)]
pub struct RestartArgs {}

impl RestartArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let message = match restart_daemon(home)? {
            PreviousDaemonState::Running => "Restarted the daemon.",
            PreviousDaemonState::NotRunning => "Started the daemon.",
        };
        Ok(print_line(message)?)
    }
}
