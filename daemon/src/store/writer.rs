//! The state of the writer thread, which commits queued writes in batches and retries failed ones.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{io, mem};

use tokio::sync::oneshot;

use super::database::StoreDatabase;
use super::durability::{WalSyncer, run_checkpoint};
use super::error::{DatabaseError, DatabaseResult, StoreError};
use super::files::DatabaseFiles;
use super::recovery::{self, DetachedDatabase};
use super::state::StoreState;
use super::tables::ledger::DailyCostCache;
use super::write::JournalWrite;
use crate::event::SessionId;

/// The size at which a batch is committed, which bounds the latency of its first write.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// The estimated WAL growth of a commit in addition to its text: the few pages that it changes.
const COMMIT_OVERHEAD_BYTES: usize = 24 << 10;

/// The WAL growth between two checkpoints.
const CHECKPOINT_INTERVAL_BYTES: usize = 4 << 20;

pub type WriteResultSender<T> = oneshot::Sender<Result<T, StoreError>>;

type JournalWriteBatch = Vec<(JournalWrite, Option<WriteResultSender<()>>)>;

/// A unit of work for the writer thread.
pub enum StoreWriterJob {
    /// A write, which is committed in one transaction with the adjacent writes in the queue.
    Write(JournalWrite, Option<WriteResultSender<()>>),
    /// A function. Each caller waits for its job, which bounds their number in the queue.
    Run(Box<dyn FnOnce(&mut StoreWriter) + Send>),
}

/// The owner of this daemon's only writable connection.
pub struct StoreWriter {
    state: Arc<StoreState>,
    /// While this is `None`, every job tries to open the database.
    database: Option<(StoreDatabase, DatabaseFiles)>,
    /// The previous database, from the deletion of its files until its sessions are transferred.
    detached: Option<DetachedDatabase>,
    syncer: WalSyncer,
    /// The writes that failed. They are retried before the next write of their session.
    failed_writes: BTreeMap<SessionId, Vec<JournalWrite>>,
    daily_costs: DailyCostCache,
    /// The estimated growth of the WAL since the last checkpoint.
    wal_growth_bytes: usize,
    checkpoint_thread: Option<JoinHandle<()>>,
}

impl StoreWriter {
    /// Creates a writer without opening the database. Fails if the sync thread cannot be started.
    pub fn new(state: Arc<StoreState>) -> io::Result<Self> {
        Ok(Self {
            syncer: WalSyncer::spawn_thread(state.clone())?,
            state,
            database: None,
            detached: None,
            failed_writes: BTreeMap::new(),
            daily_costs: DailyCostCache::default(),
            wal_growth_bytes: 0,
            checkpoint_thread: None,
        })
    }

    /// Returns the database that is currently at the store's path, opening it if necessary.
    pub fn get_database(&mut self) -> DatabaseResult<&StoreDatabase> {
        self.detach_database_if_replaced()?;
        let database = match self.database.take() {
            Some(database) => database,
            None => self.open_database()?,
        };
        Ok(&self.database.insert(database).0)
    }

    /// Runs `job` in a transaction, which fails if it would leave no disk space for a deletion.
    pub fn run_transaction<T>(
        &mut self,
        job: impl FnOnce(&StoreDatabase) -> DatabaseResult<T>,
    ) -> DatabaseResult<T> {
        self.modify_database(|db| {
            db.run_transaction(|db| {
                let value = job(db)?;
                db.reserve_space()?;
                Ok(value)
            })
        })
    }

    /// Runs one `step` of a deletion, which may use the reserved disk space and may be run twice.
    pub fn run_deletion<T>(
        &mut self,
        step: impl Fn(&StoreDatabase) -> DatabaseResult<T>,
    ) -> DatabaseResult<T> {
        self.modify_database(|db| db.run_deletion(step))
    }

    /// Runs `job` and converts its error. A panic in `job` becomes an error of that job only.
    pub fn run_isolated_job<T>(
        &mut self,
        job: impl FnOnce(&mut Self) -> DatabaseResult<T>,
    ) -> Result<T, StoreError> {
        catch_unwind(AssertUnwindSafe(|| job(self)))
            .unwrap_or(Err(DatabaseError::Panicked))
            .map_err(|error| self.state.convert_error(error))
    }

    /// Returns the US dollars spent in the current local day by `label`, or by all labels.
    pub fn get_daily_cost(&mut self, label: Option<&str>) -> DatabaseResult<f64> {
        let mut daily_costs = mem::take(&mut self.daily_costs);
        let result = daily_costs.get_cost(self.get_database()?, label);
        self.daily_costs = daily_costs;
        result
    }

    pub fn has_failed_writes(&self) -> bool {
        !self.failed_writes.is_empty()
    }

    /// Returns the closed sessions that the database shows as open because their last writes failed.
    pub fn list_pending_releases(&self) -> BTreeSet<SessionId> {
        self.failed_writes
            .iter()
            .filter(|(_, writes)| writes.last().is_some_and(JournalWrite::is_release))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Retries the failed writes of session `id` in one transaction.
    pub fn retry_failed_writes(&mut self, id: &SessionId) -> Result<(), StoreError> {
        let Some(writes) = self.failed_writes.remove(id) else { return Ok(()) };
        let result = self.commit_writes(writes.iter());
        match &result {
            Ok(()) => self.discard_writes(writes),
            Err(error @ StoreError::Unusable(_)) => {
                self.state.set_write_error(Some(error.clone()));
                self.failed_writes.insert(id.clone(), writes);
            }
            // The session was deleted or has another owner, so these writes can never succeed.
            Err(_) => self.preserve_ledger_entries(id, writes),
        }
        if self.failed_writes.is_empty() {
            self.state.set_write_error(None);
        }
        result
    }

    /// Retries the failed writes of every session.
    pub fn retry_all_failed_writes(&mut self) {
        for id in Vec::from_iter(self.failed_writes.keys().cloned()) {
            // A caller that waited for these writes has already received their error.
            let _ = self.retry_failed_writes(&id);
        }
    }

    /// Executes `jobs` in order, and commits consecutive writes as one batch.
    pub fn process_jobs(&mut self, jobs: Vec<StoreWriterJob>) {
        let mut batch = JournalWriteBatch::new();
        let mut batch_bytes = 0;
        for job in jobs {
            if batch_bytes >= MAX_BATCH_BYTES || matches!(job, StoreWriterJob::Run(_)) {
                self.commit_batch(mem::take(&mut batch));
                batch_bytes = 0;
            }
            match job {
                StoreWriterJob::Write(write, result_sender) => {
                    batch_bytes += write.estimate_size();
                    batch.push((write, result_sender));
                }
                StoreWriterJob::Run(function) => function(self),
            }
        }
        self.commit_batch(batch);
    }

    /// Starts a checkpoint thread if the WAL has grown by [`CHECKPOINT_INTERVAL_BYTES`].
    pub fn start_checkpoint_if_due(&mut self) {
        if self.wal_growth_bytes >= CHECKPOINT_INTERVAL_BYTES
            && self.checkpoint_thread.as_ref().is_none_or(JoinHandle::is_finished)
            && self.state.get_error().is_none()
        {
            self.wal_growth_bytes = 0;
            let state = self.state.clone();
            let builder = thread::Builder::new().name("checkpoint".into());
            // If the thread cannot be started, SQLite's automatic checkpoint bounds the WAL.
            self.checkpoint_thread = builder.spawn(move || run_checkpoint(&state)).ok();
        }
    }

    /// Retries the failed writes for the last time, and closes the database.
    pub fn shut_down(mut self) {
        self.retry_all_failed_writes();
        for id in self.failed_writes.keys() {
            tracing::error!(
                "the latest changes to session {id} are lost: the store is not writable"
            );
        }
        let state = self.state.clone();
        if let Err(error) = self.close_database() {
            tracing::warn!("{}", state.convert_error(error));
        }
    }

    fn close_database(mut self) -> DatabaseResult<()> {
        if let Some(thread) = self.checkpoint_thread.take() {
            let _ = thread.join();
        }
        let detach_result = self.detach_database_if_replaced();
        // Closing the connection checkpoints and syncs only if no other daemon has the store open.
        self.syncer.sync_and_stop_thread();
        detach_result?;
        self.state.ensure_not_corrupt()?;
        match self.database {
            Some((db, _)) => db.close_connection(),
            None => Ok(()),
        }
    }

    /// Runs `write`, and schedules a sync if it changed a row.
    fn modify_database<T>(
        &mut self,
        write: impl FnOnce(&StoreDatabase) -> DatabaseResult<T>,
    ) -> DatabaseResult<T> {
        self.state.ensure_not_corrupt()?;
        self.wal_growth_bytes += COMMIT_OVERHEAD_BYTES;
        self.state.increment_revision();
        let db = self.get_database()?;
        let change_count = db.total_changes();
        let value = write(db)?;
        if db.total_changes() != change_count {
            self.syncer.schedule_sync();
        }
        Ok(value)
    }

    /// Stops using the open database if one of its files is no longer at its path.
    fn detach_database_if_replaced(&mut self) -> DatabaseResult<()> {
        let Some((db, files)) = &self.database else { return Ok(()) };
        if files.are_unchanged()? {
            return Ok(());
        }
        self.state.ensure_not_corrupt()?;
        recovery::remove_stale_sidecars(db, files)?;
        self.detached = self.database.take().map(|(db, files)| DetachedDatabase::new(db, &files));
        if self.detached.as_ref().is_some_and(DetachedDatabase::is_database_replaced) {
            self.state.report_data_loss(format!(
                "the store {} was deleted or replaced while the daemon was running. Sessions whose \
                 history was in memory keep it; the other sessions and the old ledger are lost. \
                 `baleen restart` clears this warning",
                self.state.database_path.display()
            ));
        }
        Ok(())
    }

    /// Opens the store, and records the result in the shared state.
    fn open_database(&mut self) -> DatabaseResult<(StoreDatabase, DatabaseFiles)> {
        self.state.ensure_not_corrupt()?;
        let result = self
            .open_database_and_transfer_sessions()
            .map_err(|error| self.state.convert_error(error));
        self.state.set_write_error(result.as_ref().err().cloned());
        Ok(result?)
    }

    /// Opens the store, and transfers the open sessions of a detached database into it.
    fn open_database_and_transfer_sessions(
        &mut self,
    ) -> DatabaseResult<(StoreDatabase, DatabaseFiles)> {
        let (db, files) = StoreDatabase::open_writable_database(&self.state.database_path)?;
        if let Some(detached) = &self.detached {
            detached.transfer_sessions(&db)?;
            self.detached = None;
            self.syncer.schedule_sync();
        }
        Ok((db, files))
    }

    /// Commits `batch` in one transaction. If that fails, or if earlier writes have failed, commits
    /// each write separately, so that an error affects only its own session.
    fn commit_batch(&mut self, batch: JournalWriteBatch) {
        if batch.is_empty() {
            return;
        }
        let is_committed = !self.has_failed_writes()
            && self.commit_writes(batch.iter().map(|(write, _)| write)).is_ok();
        for (write, result_sender) in batch {
            let result = if is_committed {
                self.discard_writes([write]);
                Ok(())
            } else {
                self.commit_after_failed_writes(write)
            };
            if let Some(sender) = result_sender {
                let _ = sender.send(result);
            }
        }
    }

    /// Appends `write` to the failed writes of its session, and retries all of them.
    fn commit_after_failed_writes(&mut self, write: JournalWrite) -> Result<(), StoreError> {
        let id = write.get_session_id().clone();
        let failed_writes = self.failed_writes.entry(id.clone()).or_default();
        // An empty write only requests a retry, so it must not accumulate.
        if failed_writes.is_empty() || !write.is_empty() {
            failed_writes.push(write);
        } else {
            self.discard_writes([write]);
        }
        self.retry_failed_writes(&id)
    }

    fn commit_writes<'a>(
        &mut self,
        mut writes: impl Iterator<Item = &'a JournalWrite> + Clone,
    ) -> Result<(), StoreError> {
        self.wal_growth_bytes += writes.clone().map(JournalWrite::estimate_size).sum::<usize>();
        self.run_isolated_job(|writer| {
            writer.run_transaction(|db| writes.try_for_each(|write| write.apply_to_database(db)))
        })
    }

    /// Discards the `writes` of session `id` except for their model calls, which were paid for and
    /// must reach the ledger.
    fn preserve_ledger_entries(&mut self, id: &SessionId, writes: Vec<JournalWrite>) {
        let ledger_writes: Vec<_> =
            writes.iter().filter_map(JournalWrite::to_ledger_write).collect();
        self.discard_writes(writes);
        if !ledger_writes.is_empty() {
            self.state
                .add_pending_bytes(ledger_writes.iter().map(JournalWrite::estimate_size).sum());
            self.failed_writes.insert(id.clone(), ledger_writes);
            // These writes do not depend on the session. If they fail, they await the next retry.
            let _ = self.retry_failed_writes(id);
        }
    }

    /// Drops `writes`, and returns their capacity to the queue.
    fn discard_writes(&self, writes: impl IntoIterator<Item = JournalWrite>) {
        for write in writes {
            self.state.subtract_pending_bytes(write.estimate_size());
        }
    }
}
