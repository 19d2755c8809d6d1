//! `baleen stop`: shuts the daemon down.

use anyhow::Result;
use baleen_proto::home::BaleenHome;

use crate::daemon::{PreviousDaemonState, stop_daemon};
use crate::output::print_line;

/// Stop the daemon. Clients start it again on demand
#[derive(clap::Args)]
pub struct StopArgs {}

impl StopArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let message = match stop_daemon(home)? {
            PreviousDaemonState::Running => "Stopped the daemon.",
            PreviousDaemonState::NotRunning => "The daemon is not running.",
        };
        Ok(print_line(message)?)
    }
}
