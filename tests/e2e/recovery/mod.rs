//! Clients continue across a crash, upgrade, restart or stop of the daemon.

mod cancellation;
#[cfg(target_os = "linux")]
mod chaos;
mod crash;
mod deleted_paths;
mod drain;
mod restore;
mod shutdown;
mod standalone;

use std::path::PathBuf;

use baleen_testkit::{CommandOutput, ReceivedRpcError, TestEnv, process, programs};

/// Asserts that `error` is the response to a turn that the daemon's shutdown interrupted.
#[track_caller]
fn assert_interruption_error(error: &ReceivedRpcError) {
    assert_eq!(error.code, -32603, "{error:?}");
    assert!(error.message.contains("the Baleen daemon was stopped or restarted"), "{error:?}");
}

/// A directory with a copy of the three programs.
pub struct BinaryInstallation(PathBuf);

impl BinaryInstallation {
    /// Copies the programs, and dates the daemon to `year`, which orders builds of one version.
    pub fn new(env: &TestEnv, year: u32) -> Self {
        let installation = Self(env.get_root().join(year.to_string()));
        let script = r#"mkdir "$0" && cp "$@" "$0""#;
        let programs = ["baleen", "baleen-acp", "baleen-daemon"].map(programs::get_binary_path);
        CommandOutput::run_command(
            env.build_command("sh").args(["-c", script]).arg(&installation.0).args(programs),
        )
        .expect_success();
        installation.set_modified_year(env, year);
        installation
    }

    #[cfg(target_os = "linux")]
    pub fn get_cli_path(&self) -> PathBuf {
        self.0.join("baleen")
    }

    pub fn get_shim_path(&self) -> PathBuf {
        self.0.join("baleen-acp")
    }

    pub fn get_daemon_path(&self) -> PathBuf {
        self.0.join("baleen-daemon")
    }

    /// Replaces the daemon with the shell script `script`. A child process writes it, because a
    /// descriptor of this process could leak into another test's fork and cause `ETXTBSY`.
    fn replace_daemon(&self, env: &TestEnv, script: &str, year: u32) {
        let write_script = r#"rm "$0" && printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        CommandOutput::run_command(
            env.build_command("sh")
                .args(["-c", write_script])
                .arg(self.get_daemon_path())
                .arg(script),
        )
        .expect_success();
        self.set_modified_year(env, year);
    }

    pub fn set_modified_year(&self, env: &TestEnv, year: u32) {
        let time = format!("{year}01010000");
        CommandOutput::run_command(
            env.build_command("touch").args(["-t", &time]).arg(self.get_daemon_path()),
        )
        .expect_success();
    }

    /// Whether the running daemon of `env` belongs to this installation.
    pub fn is_serving(&self, env: &TestEnv) -> bool {
        let daemon = process::find_process(env.wait_for_daemon_pid());
        daemon.is_some_and(|daemon| {
            daemon.command.starts_with(self.get_daemon_path().to_str().unwrap())
        })
    }
}
