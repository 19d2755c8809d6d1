//! A running process with its descendants, and the limit on the number of such trees.

use std::io;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::platform::ProcessGroup;

/// The time for a process to exit after its stdin is closed.
const EOF_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// The time for a tree to exit after `SIGTERM`.
const SIGTERM_GRACE_PERIOD: Duration = Duration::from_millis(1250);

/// A process in uninterruptible sleep survives `SIGKILL`, and must not block its owner.
const SIGKILL_TIMEOUT: Duration = Duration::from_millis(500);

static TREE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// A process and all of its descendants. Dropping it kills them.
pub struct ProcessTree {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    group: ProcessGroup,
    has_piped_stdin: bool,
    _permit: ProcessPermit,
}

/// Counts one tree against the daemon's limit until it is dropped.
pub(super) struct ProcessPermit(());

impl ProcessTree {
    pub(super) fn new(mut group: ProcessGroup, permit: ProcessPermit) -> Self {
        let stdin = group.take_stdin();
        Self {
            has_piped_stdin: stdin.is_some(),
            stdin,
            stdout: group.take_stdout(),
            stderr: group.take_stderr(),
            group,
            _permit: permit,
        }
    }

    /// Returns the id of the root process.
    pub fn get_pid(&self) -> u32 {
        self.group.get_pid()
    }

    /// Waits for the root process to exit. Its descendants may still be running afterwards.
    pub async fn wait_for_exit(&mut self) -> io::Result<ExitStatus> {
        self.group.wait_for_leader().await
    }

    /// Terminates the tree within 3 s.
    ///
    /// A process with a piped stdin, which the caller should have closed, first gets time to exit
    /// by itself. Then the tree receives `SIGTERM`, and finally `SIGKILL`.
    pub async fn shut_down(mut self) {
        self.group.record_descendants().await;
        if self.has_piped_stdin {
            let _ = timeout(EOF_GRACE_PERIOD, self.group.wait_for_leader()).await;
        }
        let _ = timeout(SIGTERM_GRACE_PERIOD, self.group.terminate_all()).await;
        let _ = timeout(SIGKILL_TIMEOUT, self.group.kill_all()).await;
    }
}

impl ProcessPermit {
    /// Fails if `limit` permits exist already.
    pub(super) fn acquire_permit(limit: usize) -> io::Result<Self> {
        // On failure, dropping `permit` undoes the increment.
        let permit = Self(());
        if TREE_COUNT.fetch_add(1, Ordering::Relaxed) < limit {
            return Ok(permit);
        }
        let message = format!(
            "the daemon runs its limit of {limit} commands and servers; close some sessions, \
             or raise `processes` under [limits] in config.toml"
        );
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
    }
}

impl Drop for ProcessPermit {
    fn drop(&mut self) {
        TREE_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
