//! Detects the deletion of the daemon's socket file or home, off the runtime thread.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use baleen_proto::connect::DaemonAddress;
use interprocess::local_socket::tokio::Listener;
use tokio::sync::mpsc;

use super::platform;
use crate::util::sync::run_blocking_task;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Polls the paths through which clients find the daemon.
pub struct DaemonPathMonitor {
    pub lock: Arc<File>,
    pub lock_path: PathBuf,
    /// `None` if the listener belongs to systemd.
    pub address: Option<DaemonAddress>,
    /// Delivers replacement listeners. It closes when the daemon stops listening.
    pub listeners: mpsc::Sender<Listener>,
}

impl DaemonPathMonitor {
    /// Completes when the lock file has been deleted or replaced, which makes the daemon unreachable.
    ///
    /// Until then it binds a new listener whenever the socket file is deleted, as cleaners of `/tmp` do.
    pub async fn wait_until_unreachable(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let monitor = self.clone();
            if !run_blocking_task(move || monitor.check_paths()).await {
                return;
            }
        }
    }

    /// Restores a deleted socket file, and returns whether the lock file is still the daemon's.
    fn check_paths(&self) -> bool {
        if !platform::is_same_file(&self.lock, &self.lock_path) {
            return false;
        }
        if let Some(address) = &self.address
            && !address.has_socket_file()
            && let Ok(permit) = self.listeners.try_reserve()
            && let Ok(listener) = platform::bind_listener(address)
        {
            permit.send(listener);
        }
        true
    }
}
