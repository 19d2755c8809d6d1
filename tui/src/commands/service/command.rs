//! The `install`, `uninstall` and `status` actions of `baleen service`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result};
use baleen_proto::connect::service::{ServiceManager, UserServiceUnit};
use baleen_proto::connect::{DaemonAddress, get_daemon_program};
use baleen_proto::home::{BaleenHome, add_path_context, create_private_dir};

use super::definitions::ServicePaths;
use crate::daemon::restart_daemon;
use crate::output::{print_diagnostic, print_line};

/// Run the daemon under systemd or launchd, which restarts it when it fails
#[derive(clap::Args)]
pub struct ServiceArgs {
    #[command(subcommand)]
    action: ServiceAction,
}

#[derive(clap::Subcommand, PartialEq)]
enum ServiceAction {
    /// Install and start the service. Connected clients reconnect to it
    Install,
    /// Stop and remove the service. Clients start a daemon on demand again
    Uninstall,
    /// Show whether the service is installed, and its state
    Status,
}

impl ServiceArgs {
    pub fn run_command(self, home: &BaleenHome) -> Result<ExitCode> {
        let service = UserServiceUnit::from_home(home).context(
            "a service requires systemd or launchd; without them, clients start the daemon on demand",
        )?;
        match self.action {
            ServiceAction::Install => install_service(home, &service)?,
            action if !service.get_definition_path().exists() => {
                print_line("The service is not installed; clients start the daemon on demand.")?;
                if action == ServiceAction::Status {
                    return Ok(ExitCode::FAILURE);
                }
            }
            ServiceAction::Uninstall => uninstall_service(&service)?,
            ServiceAction::Status => print_status(&service)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn install_service(home: &BaleenHome, service: &UserServiceUnit) -> Result<()> {
    let program = get_daemon_program();
    program.metadata().map_err(|error| add_path_context(&program, error))?;
    create_private_dir(&home.get_run_dir())?;
    let address = DaemonAddress::from_home(home)?;
    let (home_variable, home_path) = home.get_env_variable();
    let paths = ServicePaths::new(&program, address.as_path(), home_variable, &home_path)?;

    let definition_path = service.get_definition_path();
    let was_installed = definition_path.exists();
    write_definitions(service, &paths)?;
    if let Err(error) = start_service(home, service) {
        // While a definition exists, clients wait for the service instead of starting a daemon.
        if !was_installed {
            let _ = unload_service(service);
            remove_definitions(service)?;
        }
        return Err(error.context(format!("cannot install the service {}", service.name)));
    }
    Ok(print_line(&format!("Installed and started {}.", definition_path.display()))?)
}

fn write_definitions(service: &UserServiceUnit, paths: &ServicePaths) -> io::Result<()> {
    let definition_path = service.get_definition_path();
    if let Some(directory) = definition_path.parent() {
        create_private_dir(directory)?;
    }
    let write_file = |path: PathBuf, text: String| {
        fs::write(&path, text).map_err(|error| add_path_context(&path, error))
    };
    match service.manager {
        ServiceManager::Systemd { .. } => {
            write_file(definition_path.with_extension("socket"), paths.format_systemd_socket())?;
            write_file(definition_path, paths.format_systemd_service(&service.name))
        }
        ServiceManager::Launchd { .. } => {
            write_file(definition_path, paths.format_launchd_agent(&service.name))
        }
    }
}

/// Loads the definitions, and replaces a running daemon with the service's.
fn start_service(home: &BaleenHome, service: &UserServiceUnit) -> Result<()> {
    let manager = &service.manager;
    match manager {
        ServiceManager::Systemd { .. } => {
            manager.run_command(&["daemon-reload"])?;
            manager.run_command(&["enable", &service.format_unit_name("socket")])?;
        }
        ServiceManager::Launchd { domain } => {
            // Unloading fails if no earlier definition is loaded.
            let _ = unload_service(service);
            let definition_path = service.get_definition_path();
            manager.run_command(&["bootstrap", domain, &definition_path.to_string_lossy()])?;
        }
    }
    restart_daemon(home)?;
    Ok(())
}

fn uninstall_service(service: &UserServiceUnit) -> Result<()> {
    // The definitions are removed even if unloading fails, since they stop clients from starting
    // a daemon.
    if let Err(error) = unload_service(service) {
        print_diagnostic(&error.to_string());
    }
    remove_definitions(service)?;
    Ok(print_line("Removed the service.")?)
}

/// Stops the service and disables it in the service manager.
fn unload_service(service: &UserServiceUnit) -> io::Result<()> {
    let manager = &service.manager;
    match manager {
        // The service unit requires the socket unit, so stopping the socket stops both.
        ServiceManager::Systemd { .. } => {
            manager.run_command(&["disable", "--now", &service.format_unit_name("socket")])?
        }
        ServiceManager::Launchd { domain } => {
            manager.run_command(&["bootout", &format!("{domain}/{}", service.name)])?
        }
    };
    Ok(())
}

fn remove_definitions(service: &UserServiceUnit) -> Result<()> {
    let definition_path = service.get_definition_path();
    for path in [&definition_path, &definition_path.with_extension("socket")] {
        if path.exists() {
            fs::remove_file(path).map_err(|error| add_path_context(path, error))?;
        }
    }
    if let ServiceManager::Systemd { .. } = service.manager {
        // An error is ignored, because an unreachable manager has no units loaded.
        let _ = service.manager.run_command(&["daemon-reload"]);
    }
    Ok(())
}

fn print_status(service: &UserServiceUnit) -> Result<()> {
    print_line(&format!("The service is installed: {}", service.get_definition_path().display()))?;
    let manager = &service.manager;
    match manager {
        ServiceManager::Systemd { .. } => {
            for unit in ["socket", "service"].map(|kind| service.format_unit_name(kind)) {
                let state =
                    manager.run_command(&["show", "--property=ActiveState", "--value", &unit])?;
                print_line(&format!("{unit} is {}.", state.trim()))?;
            }
        }
        ServiceManager::Launchd { .. } => {
            let is_running = manager.run_command(&["list", &service.name])?.contains("\"PID\" =");
            let state = if is_running { "running" } else { "not running" };
            print_line(&format!("{} is {state}.", service.name))?;
        }
    }
    Ok(())
}
