//! Connects the shim to the shared daemon or to a standalone one.

use std::path::PathBuf;
use std::process::Child;

use baleen_proto::connect::{self, DaemonConnectError, DaemonConnection, DaemonStartPolicy};
use baleen_proto::envelope::HelloMessage;
use baleen_proto::home::BaleenHome;

use crate::stderr::StderrWriter;

/// Which daemon the shim connects to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DaemonKind {
    /// The daemon that serves all clients of the home.
    Shared,
    /// A child process that serves only this shim.
    Standalone,
}

/// The state that persists from one daemon connection to the next.
pub struct DaemonConnector {
    home: BaleenHome,
    hello: HelloMessage,
    daemon_kind: DaemonKind,
    standalone_daemon: Option<Child>,
}

impl DaemonConnector {
    pub fn new(home: BaleenHome, hello: HelloMessage, daemon_kind: DaemonKind) -> Self {
        Self { home, hello, daemon_kind, standalone_daemon: None }
    }

    /// Stores `value` under `key` in the next hello, or removes `key` if `value` is `None`.
    pub fn update_ticket(&mut self, key: String, value: Option<String>) {
        match value {
            Some(value) => self.hello.tickets.insert(key, value),
            None => self.hello.tickets.remove(&key),
        };
    }

    /// Makes `program`, if it exists, the daemon to start from now on.
    pub fn set_daemon_program(&mut self, program: PathBuf) {
        if program.is_file() {
            self.hello.build.program = program;
        }
    }

    /// Connects to a daemon, and starts one if necessary.
    ///
    /// If the shared daemon is unusable, it warns on `stderr` and switches permanently to a
    /// standalone one.
    pub fn connect_daemon(
        &mut self,
        stderr: &mut StderrWriter,
    ) -> Result<DaemonConnection, DaemonConnectError> {
        if self.daemon_kind == DaemonKind::Shared {
            match connect::connect_to_daemon(&self.home, &self.hello, DaemonStartPolicy::IfNeeded) {
                Err(cause) if cause.requires_standalone() => {
                    stderr.write_line(&format!("[warning] running standalone, because {cause}"));
                    self.daemon_kind = DaemonKind::Standalone;
                }
                result => return result,
            }
        }
        let (daemon, connection) = connect::spawn_standalone_daemon(&self.home, &self.hello)?;
        self.standalone_daemon = Some(daemon);
        Ok(connection)
    }

    /// Waits for the standalone daemon, if there is one. It exits when its connection is closed.
    pub fn reap_standalone_daemon(&mut self) {
        if let Some(mut daemon) = self.standalone_daemon.take() {
            let _ = daemon.wait();
        }
    }
}
