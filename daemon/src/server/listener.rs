//! The daemon lock of a home, and the listening socket that its holder owns.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baleen_proto::connect::{DaemonAddress, DaemonConnectError, connect_socket};
use baleen_proto::home::{BaleenHome, create_private_dir, open_private_file};
use futures_util::FutureExt;
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::tokio::{Listener, Stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::handshake::{ClientHandshakeError, reject_connection};
use super::path_monitor::DaemonPathMonitor;
use super::platform;
use super::run_mode::DaemonRunMode;

/// The time limit for a previous daemon, which has stopped listening, to complete its shutdown.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Prevents a busy loop while `accept` fails persistently.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The number of spare descriptors. One suffices for an accept, but another thread's `open` can take
/// it while it is released.
const SPARE_COUNT: usize = 3;

/// The socket on which the shared daemon accepts clients.
pub struct DaemonListener {
    listener: Listener,
    /// Replacements for `listener`, which `monitor` binds.
    new_listeners: mpsc::Receiver<Listener>,
    monitor: Arc<DaemonPathMonitor>,
    /// The locked daemon lock file. Only its holder may create or remove the socket file.
    lock: Arc<File>,
    /// Descriptors that are released when none is free, so that a client still receives a refusal.
    spares: Vec<File>,
}

/// Why the daemon cannot listen for clients.
#[derive(Debug, thiserror::Error)]
pub enum SocketListenError {
    #[error("cannot acquire the daemon lock: {0}")]
    Lock(io::Error),
    #[error(
        "timed out after {} s waiting for the daemon lock {}; terminate the process whose PID is \
         in that file",
        LOCK_TIMEOUT.as_secs(),
        .0.display()
    )]
    LockTimeout(PathBuf),
    #[error(transparent)]
    Connect(#[from] DaemonConnectError),
    #[error("cannot listen on the daemon's socket: {0}")]
    Bind(io::Error),
}

impl DaemonListener {
    /// Acquires the daemon lock of `home`, and listens on `inherited_listener` or a new socket.
    ///
    /// Returns `None` if another daemon is serving `home`, except for a service, which waits for the lock.
    pub async fn claim_home(
        home: &BaleenHome,
        mode: DaemonRunMode,
        inherited_listener: Option<Listener>,
    ) -> Result<Option<Self>, SocketListenError> {
        let Some(lock) = acquire_daemon_lock(home, mode).await? else { return Ok(None) };
        let (listener, address) = match inherited_listener {
            Some(listener) => (listener, None),
            None => {
                let address = DaemonAddress::from_home(home).map_err(SocketListenError::Bind)?;
                (platform::bind_listener(&address).map_err(SocketListenError::Bind)?, Some(address))
            }
        };
        let lock = Arc::new(lock);
        let (listener_sender, new_listeners) = mpsc::channel(1);
        let monitor = Arc::new(DaemonPathMonitor {
            lock: lock.clone(),
            lock_path: home.get_lock_path(),
            address,
            listeners: listener_sender,
        });
        let mut this = Self { listener, new_listeners, monitor, lock, spares: Vec::new() };
        this.open_spare_descriptors();
        Ok(Some(this))
    }

    /// Returns the next connection. Connections that would use a spare descriptor are refused.
    pub async fn accept_stream(&mut self) -> Stream {
        loop {
            self.open_spare_descriptors();
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                Some(listener) = self.new_listeners.recv() => {
                    self.listener = listener;
                    continue;
                }
            };
            let accepted = match accepted {
                // Linux reports EMFILE even if no client is queued. A spare is therefore released
                // for one poll only: during a wait, another `open` would take its descriptor.
                Err(_) if self.spares.pop().is_some() => self.listener.accept().now_or_never(),
                accepted => Some(accepted),
            };
            let has_all_spares = self.open_spare_descriptors();
            match accepted {
                Some(Ok(stream)) if has_all_spares => return stream,
                Some(Ok(stream)) => {
                    reject_connection(stream, ClientHandshakeError::DescriptorsExhausted).await;
                }
                Some(Err(error)) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
                None => {}
            }
        }
    }

    /// Recreates the socket file whenever it is deleted, and completes when clients can no longer
    /// find the daemon.
    pub fn wait_until_unreachable(&self) -> impl Future<Output = ()> + use<> {
        self.monitor.clone().wait_until_unreachable()
    }

    /// Closes the listener, and returns the lock. The next holder of the lock removes the socket file.
    pub fn stop_listening(self) -> Arc<File> {
        self.lock
    }

    /// Opens the missing spare descriptors, and returns whether there are `SPARE_COUNT` now.
    fn open_spare_descriptors(&mut self) -> bool {
        let missing = self.spares.len()..SPARE_COUNT;
        self.spares.extend(missing.map_while(|_| self.lock.try_clone().ok()));
        self.spares.len() == SPARE_COUNT
    }
}

/// Locks the daemon lock file of `home` and writes this process's id to it. Returns `None` if its
/// holder is listening, unless `mode` is [`DaemonRunMode::Service`].
async fn acquire_daemon_lock(
    home: &BaleenHome,
    mode: DaemonRunMode,
) -> Result<Option<File>, SocketListenError> {
    let lock_path = home.get_lock_path();
    create_private_dir(&home.get_run_dir()).map_err(SocketListenError::Lock)?;
    let mut lock = open_private_file(&lock_path).map_err(SocketListenError::Lock)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(SocketListenError::Lock(error)),
            Err(TryLockError::WouldBlock) => {}
        }
        if mode != DaemonRunMode::Service && connect_socket(home)?.is_some() {
            return Ok(None);
        }
        if Instant::now() >= deadline {
            return Err(SocketListenError::LockTimeout(lock_path));
        }
        sleep(LOCK_POLL_INTERVAL).await;
    }
    // The pid is informational. On a full disk the daemon must still start, to report that to clients.
    let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
    Ok(Some(lock))
}
