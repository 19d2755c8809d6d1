//! `baleen cancel`: cancels the running turns of a label or a session.

use anyhow::{Context, Result};
use baleen_proto::control::ControlRequest;
use baleen_proto::home::BaleenHome;
use clap::builder::NonEmptyStringValueParser;

use crate::daemon::connect_to_running_daemon;
use crate::output::print_line;
use crate::render::format::pluralize_count;

/// Cancel running turns
#[derive(clap::Args)]
pub struct CancelArgs {
    /// A client label, or a session id or a unique prefix of one
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    target: String,
}

impl CancelArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<()> {
        let mut control = connect_to_running_daemon(home)?.context("the daemon is not running")?;
        let request = ControlRequest::Cancel { target: self.target.clone() };
        let message = match control.send_request::<u64>(&request)? {
            0 => format!("{} has no running turn.", self.target),
            turn_count => format!("Cancelled {}.", pluralize_count(turn_count, "turn")),
        };
        Ok(print_line(&message)?)
    }
}
