//! The daemon as a service of the user's systemd or launchd.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::hash::hash_fnv1a;
use super::platform;
pub use super::service_manager::ServiceManager;
use crate::home::BaleenHome;

/// The service for one home, which may or may not be installed.
pub struct UserServiceUnit {
    pub manager: ServiceManager,
    pub name: String,
    /// The directory in which `manager` looks for service definitions.
    directory: PathBuf,
}

impl UserServiceUnit {
    /// Returns the service for `home`, or `None` on Windows and for a user without a home directory.
    pub fn from_home(home: &BaleenHome) -> Option<Self> {
        let manager = platform::find_service_manager()?;
        let directory = env::home_dir()?.join(match manager {
            ServiceManager::Systemd { .. } => ".config/systemd/user",
            ServiceManager::Launchd { .. } => "Library/LaunchAgents",
        });
        let name = match home.get_env_variable() {
            ("HOME", _) => "baleen".into(),
            (_, root) => {
                let root = Path::new(&root).canonicalize().unwrap_or(root.into());
                format!("baleen-{:016x}", hash_fnv1a(root.as_os_str().as_encoded_bytes()))
            }
        };
        Some(Self { manager, name, directory })
    }

    /// Returns the service for `home` if its definition file exists.
    pub fn find_installed_service(home: &BaleenHome) -> Option<Self> {
        Self::from_home(home).filter(|service| service.get_definition_path().exists())
    }

    /// Returns the path of the systemd service unit or the launchd property list.
    pub fn get_definition_path(&self) -> PathBuf {
        self.directory.join(self.format_unit_name(match self.manager {
            ServiceManager::Systemd { .. } => "service",
            ServiceManager::Launchd { .. } => "plist",
        }))
    }

    /// Returns the service's name followed by `.` and `extension`.
    pub fn format_unit_name(&self, extension: &str) -> String {
        format!("{}.{extension}", self.name)
    }

    /// Requests that the manager open the daemon's socket. Only systemd waits until it is open.
    pub(super) fn request_start(&self) -> io::Result<String> {
        match &self.manager {
            // `start` would not recreate the deleted socket file of an active unit.
            ServiceManager::Systemd { .. } => {
                self.manager.run_command(&["restart", &self.format_unit_name("socket")])
            }
            ServiceManager::Launchd { domain } => {
                self.manager.run_command(&["kickstart", &format!("{domain}/{}", self.name)])
            }
        }
    }
}
