//! `baleen-acp`, the shim: the agent command for editors and harnesses.
//!
//! It forwards frames between its stdio and the daemon on two threads, without an async runtime,
//! and interprets as little of ACP as possible.

mod connector;
mod open_requests;
mod relay;
#[cfg(windows)]
mod secrets;
mod stderr;

use std::error::Error;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use baleen_proto::connect::get_daemon_program;
use baleen_proto::envelope::{ConnectionRole, HelloMessage};
use baleen_proto::environment::hide_initial_environment;
use baleen_proto::flags::{ClientFlags, is_variable_enabled};
use baleen_proto::home::{BaleenHome, add_path_context};
use clap::Parser;

use crate::connector::{DaemonConnector, DaemonKind};

/// If the shim's file has this name, the profile of the same name is the default.
const DEEPSEEK_AGENT_NAME: &str = "deepseek-agent-acp";

/// Baleen as an ACP agent on stdio. It starts the daemon if none is running.
#[derive(Parser)]
#[command(name = "baleen-acp", version)]
struct ShimArgs {
    #[command(flatten)]
    flags: ClientFlags,
    /// Run a private daemon that exits with this client [env: BALEEN_STANDALONE]
    #[arg(long)]
    standalone: bool,
    /// Run `baleen login`, as editors do to authenticate
    #[arg(long)]
    login: bool,
    /// Ignored; some harnesses pass it
    #[arg(value_parser = ["acp"], hide_possible_values = true)]
    acp: Option<String>,
}

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet, and nothing has read the environment.
    unsafe { hide_initial_environment() };
    run_shim(ShimArgs::parse()).unwrap_or_else(|error| {
        eprintln!("baleen-acp: {error}");
        ExitCode::FAILURE
    })
}

fn run_shim(args: ShimArgs) -> Result<ExitCode, Box<dyn Error>> {
    let mut flags = args.flags;
    if args.login {
        return Ok(run_login(&flags)?);
    }
    if is_invoked_as(DEEPSEEK_AGENT_NAME)
        && env::var("BALEEN_PROFILE").unwrap_or_default().trim().is_empty()
    {
        flags.profile.get_or_insert_with(|| DEEPSEEK_AGENT_NAME.into());
    }
    let daemon_kind = if args.standalone || is_variable_enabled("BALEEN_STANDALONE") {
        DaemonKind::Standalone
    } else {
        DaemonKind::Shared
    };
    let home = BaleenHome::from_environment()?;
    let connector =
        DaemonConnector::new(home, HelloMessage::new(ConnectionRole::Acp, flags), daemon_kind);
    #[cfg(windows)]
    secrets::remove_unused_variables();
    Ok(relay::run_relay(connector)?.into())
}

/// Runs `baleen login` for the model server that `flags` select.
fn run_login(flags: &ClientFlags) -> io::Result<ExitCode> {
    let program = get_daemon_program().with_file_name("baleen");
    let status = Command::new(&program).args(flags.to_login_arguments()).status();
    let status = status.map_err(|error| add_path_context(&program, error))?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether the file stem of `argv[0]` is `name`.
fn is_invoked_as(name: &str) -> bool {
    let program = env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|stem| stem == name)
}
