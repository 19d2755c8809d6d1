//! Runs the command-line tools of systemd and launchd.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use crate::home::add_path_context;

/// The manager of this user's services.
pub enum ServiceManager {
    Systemd { runtime_dir: PathBuf },
    Launchd { domain: String },
}

impl ServiceManager {
    /// Runs `systemctl --user` or `launchctl` with `arguments`, and returns its stdout.
    pub fn run_command(&self, arguments: &[&str]) -> io::Result<String> {
        let (program, options): (_, &[&str]) = match self {
            Self::Systemd { .. } => ("systemctl", &["--user"]),
            Self::Launchd { .. } => ("launchctl", &[]),
        };
        let output = self.build_command(program).args(options).args(arguments).output();
        let output = output.map_err(|error| add_path_context(Path::new(program), error))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let command_line = [&[program], options, arguments].concat().join(" ");
        let stderr = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(format!("`{command_line}` failed: {}", stderr.trim())))
    }

    /// Builds a command that runs its further arguments in a new cgroup, or returns `None` if no
    /// systemd user manager is running.
    ///
    /// Closing a terminal or an editor kills every process in its cgroup.
    pub(super) fn build_scope_command(&self) -> Option<Command> {
        let Self::Systemd { runtime_dir } = self else { return None };
        if !runtime_dir.join("systemd/private").exists() {
            return None;
        }
        let mut command = self.build_command("systemd-run");
        command.args(["--user", "--scope", "--quiet", "--collect", "--description=Baleen", "--"]);
        Some(command)
    }

    /// Builds a command for `program` that reaches the manager even if the client has removed
    /// `XDG_RUNTIME_DIR` from the environment.
    fn build_command(&self, program: &str) -> Command {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let program_path = env::split_paths(&search_path)
            .map(|directory| directory.join(program))
            // A relative entry would select a program in the workspace.
            .find(|candidate| candidate.is_absolute() && candidate.is_file())
            .unwrap_or_else(|| Path::new("/bin").join(program));
        let mut command = Command::new(program_path);
        command.env_clear().stdin(Stdio::null());
        if let Self::Systemd { runtime_dir } = self {
            command.env("XDG_RUNTIME_DIR", runtime_dir);
        }
        command
    }
}
