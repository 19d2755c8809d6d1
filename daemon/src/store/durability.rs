//! Syncs and checkpoints of the write-ahead log, on threads that no turn waits for.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use super::database::StoreDatabase;
use super::files::get_wal_path;
use super::state::StoreState;

/// The delay between a commit and its sync. All commits within it share one sync.
const SYNC_DELAY: Duration = Duration::from_millis(500);

/// The handle of the sync thread, which blocks without a timeout while nothing is committed.
pub struct WalSyncer {
    state: Arc<StoreState>,
    requests: SyncSender<()>,
}

impl WalSyncer {
    pub fn spawn_thread(state: Arc<StoreState>) -> io::Result<Self> {
        let (requests, receiver) = mpsc::sync_channel(1);
        let thread_state = state.clone();
        let run = move || run_sync_loop(&thread_state, &receiver);
        thread::Builder::new().name("store-sync".into()).spawn(run)?;
        Ok(Self { state, requests })
    }

    /// Schedules a sync of all commits so far, without blocking.
    pub fn schedule_sync(&self) {
        // A full channel contains a request whose sync has not started yet.
        let _ = self.requests.try_send(());
    }

    /// Syncs all commits so far on the calling thread, and stops the sync thread.
    pub fn sync_and_stop_thread(self) {
        sync_wal(&self.state);
    }
}

/// Checkpoints the WAL on the calling thread, unless the store is corrupt. Logs a failure.
pub fn run_checkpoint(state: &StoreState) {
    let result = state
        .ensure_not_corrupt()
        .and_then(|()| StoreDatabase::checkpoint_wal(&state.database_path));
    if let Err(error) = result {
        tracing::warn!("{}", state.convert_error(error));
    }
}

fn run_sync_loop(state: &StoreState, requests: &Receiver<()>) {
    while requests.recv().is_ok() {
        thread::sleep(SYNC_DELAY);
        // This sync also covers the commits that were made during the delay.
        let _ = requests.try_recv();
        sync_wal(state);
    }
}

fn sync_wal(state: &StoreState) {
    let wal_path = get_wal_path(&state.database_path);
    if let Err(error) = sync_file(&wal_path) {
        state.report_data_loss(format!(
            "cannot sync {}: {error}. The latest turns may not be on disk; check the disk",
            wal_path.display()
        ));
    }
}

/// Syncs the file at `path` if it exists. On macOS, `sync_data` uses `F_FULLFSYNC`.
fn sync_file(path: &Path) -> io::Result<()> {
    // Windows syncs only through a handle with write access.
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_data(),
    }
}
