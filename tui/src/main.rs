//! The `baleen` command: the live view and the operator's subcommands.

mod client;
mod commands;
mod daemon;
mod output;
mod platform;
mod render;

use std::io;
use std::process::ExitCode;

use baleen_proto::environment::hide_initial_environment;
use clap::Parser;

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet, and nothing has read the environment.
    unsafe { hide_initial_environment() };
    match commands::BaleenCli::parse().run_command() {
        Ok(exit_code) => exit_code,
        Err(error) if is_closed_output(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_diagnostic(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Returns whether `error` is a write to an output pipe whose reader has exited.
///
/// An error on the daemon's socket does not match, because it is wrapped in another type.
fn is_closed_output(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
