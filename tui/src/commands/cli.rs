//! The top-level parser, which dispatches to the subcommands.

use std::process::ExitCode;

use anyhow::Result;
use baleen_proto::home::BaleenHome;
use clap::CommandFactory;

use super::{
    cancel, completions, doctor, login, logout, logs, manpages, restart, run, service, sessions,
    status, stop, top, usage, web,
};

/// Monitor and control Baleen, the one ACP agent for all your editors and harnesses
#[derive(clap::Parser)]
#[command(name = "baleen", version)]
pub struct BaleenCli {
    #[command(subcommand)]
    command: Option<BaleenSubcommand>,
}

#[derive(clap::Subcommand)]
enum BaleenSubcommand {
    Top(top::TopArgs),
    Run(run::RunArgs),
    Status(status::StatusArgs),
    Web(web::WebArgs),
    Cancel(cancel::CancelArgs),
    Logs(logs::LogsArgs),
    Sessions(sessions::SessionsArgs),
    Usage(usage::UsageArgs),
    Login(login::LoginArgs),
    Logout(logout::LogoutArgs),
    Doctor(doctor::DoctorArgs),
    Service(service::ServiceArgs),
    Stop(stop::StopArgs),
    Restart(restart::RestartArgs),
    Completions(completions::CompletionsArgs),
    Manpages(manpages::ManpagesArgs),
}

impl BaleenCli {
    /// Runs the selected subcommand, or `top` if there is none.
    pub fn run_command(self) -> Result<ExitCode> {
        let home = &BaleenHome::from_environment()?;
        match self.command.unwrap_or(BaleenSubcommand::Top(top::TopArgs {})) {
            BaleenSubcommand::Run(args) => return args.run_command(),
            BaleenSubcommand::Status(args) => return args.run_command(home),
            BaleenSubcommand::Doctor(args) => return args.run_command(home),
            BaleenSubcommand::Service(args) => return args.run_command(home),
            BaleenSubcommand::Top(args) => args.run_command(home)?,
            BaleenSubcommand::Web(args) => args.run_command(home)?,
            BaleenSubcommand::Cancel(args) => args.run_command(home)?,
            BaleenSubcommand::Logs(args) => args.run_command(home)?,
            BaleenSubcommand::Sessions(args) => args.run_command(home)?,
            BaleenSubcommand::Usage(args) => args.run_command(home)?,
            BaleenSubcommand::Login(args) => args.run_command(home)?,
            BaleenSubcommand::Logout(args) => args.run_command(home)?,
            BaleenSubcommand::Stop(args) => args.run_command(home)?,
            BaleenSubcommand::Restart(args) => args.run_command(home)?,
            BaleenSubcommand::Completions(args) => args.run_command(Self::command())?,
            BaleenSubcommand::Manpages(args) => args.run_command(Self::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
