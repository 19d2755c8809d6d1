//! Access to the database from the runtime: the writer thread's job queue, and snapshot reads.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

use baleen_proto::home::BaleenHome;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::database::StoreDatabase;
use super::error::{DatabaseResult, StoreAccessError, StoreError};
use super::state::StoreState;
use super::write::JournalWrite;
use super::writer::{StoreWriter, StoreWriterJob, WriteResultSender};
use crate::util::sync::{lock_mutex, run_blocking_task};

const MAX_CLIENT_READERS: usize = 4;
const MAX_OPERATOR_READERS: usize = 2;

/// The interval at which an idle writer retries failed writes.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The FIFO queue of the writer thread.
pub struct StoreJobQueue {
    pub state: Arc<StoreState>,
    pending: Mutex<PendingStoreJobs>,
    pending_changed: Condvar,
    /// Cancelled when the writer thread has exited.
    writer_stopped: CancellationToken,
    client_readers: Semaphore,
    operator_readers: Semaphore,
}

/// The concurrency limit that a read counts against. The limits are separate, so that an operator's
/// report never delays a client that loads a session.
#[derive(Clone, Copy)]
pub enum ReaderPriorityClass {
    Client,
    Operator,
}

#[derive(Default)]
struct PendingStoreJobs {
    jobs: Vec<StoreWriterJob>,
    is_closed: bool,
}

impl StoreJobQueue {
    /// Creates the queue for the store of `home`, and starts its writer thread. If the thread cannot
    /// be started, the queue is closed.
    pub fn start_writer(home: &BaleenHome) -> Arc<Self> {
        let queue = Arc::new(Self {
            state: Arc::new(StoreState::new(home)),
            pending: Mutex::default(),
            pending_changed: Condvar::new(),
            writer_stopped: CancellationToken::new(),
            client_readers: Semaphore::new(MAX_CLIENT_READERS),
            operator_readers: Semaphore::new(MAX_OPERATOR_READERS),
        });
        if let Err(error) = queue.clone().spawn_writer_thread() {
            tracing::error!("cannot start the store's writer thread: {error}");
            queue.close_queue();
        }
        queue
    }

    /// Queues `write`. `result_sender` receives the result of the first attempt to commit it.
    pub fn enqueue_write(&self, write: JournalWrite, result_sender: Option<WriteResultSender<()>>) {
        self.state.add_pending_bytes(write.estimate_size());
        self.state.increment_revision();
        self.push_job(StoreWriterJob::Write(write, result_sender));
    }

    /// Runs `job` on the writer thread after all queued jobs. It must be short, since it delays writes.
    pub async fn run_job_on_writer<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut StoreWriter) -> DatabaseResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, receiver) = oneshot::channel();
        self.push_job(StoreWriterJob::Run(Box::new(move |writer| {
            let _ = sender.send(writer.run_isolated_job(job));
        })));
        receive_result(receiver).await
    }

    /// Runs `job` in one transaction on the writer thread.
    pub async fn run_transaction<T: Send + 'static>(
        &self,
        job: impl FnOnce(&StoreDatabase) -> DatabaseResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run_job_on_writer(|writer| writer.run_transaction(job)).await
    }

    /// Runs `read` on a blocking thread, with a snapshot that includes all previously queued writes.
    pub async fn read_snapshot<T: Send + 'static>(
        &self,
        class: ReaderPriorityClass,
        read: impl FnOnce(&StoreDatabase) -> DatabaseResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run_job_on_writer(|writer| writer.get_database().map(drop)).await?;
        let _permit = match class {
            ReaderPriorityClass::Client => self.client_readers.acquire().await,
            ReaderPriorityClass::Operator => self.operator_readers.acquire().await,
        };
        let path = self.state.database_path.clone();
        let result = run_blocking_task(move || StoreDatabase::read_snapshot(&path, read)).await;
        result.map_err(|error| self.state.convert_error(error))
    }

    /// Rejects further jobs. The writer thread exits when it has finished the queued ones.
    pub fn close_queue(&self) {
        lock_mutex(&self.pending).is_closed = true;
        self.pending_changed.notify_one();
    }

    /// Waits until the writer thread has exited.
    pub async fn wait_until_stopped(&self) {
        self.writer_stopped.cancelled().await;
    }

    fn spawn_writer_thread(self: Arc<Self>) -> io::Result<()> {
        let stopped_guard = self.writer_stopped.clone().drop_guard();
        let writer = StoreWriter::new(self.state.clone())?;
        thread::Builder::new().name("store".into()).spawn(move || {
            self.run_writer_loop(writer);
            drop(stopped_guard);
        })?;
        Ok(())
    }

    fn run_writer_loop(&self, mut writer: StoreWriter) {
        loop {
            let timeout = if writer.has_failed_writes() { RETRY_INTERVAL } else { Duration::MAX };
            let Some(jobs) = self.take_jobs(timeout) else { break };
            if jobs.is_empty() {
                writer.retry_all_failed_writes();
            }
            writer.process_jobs(jobs);
            writer.start_checkpoint_if_due();
        }
        writer.shut_down();
    }

    /// Takes all jobs, waiting up to `timeout` for one. Returns `None` if the queue is closed and empty.
    fn take_jobs(&self, timeout: Duration) -> Option<Vec<StoreWriterJob>> {
        let is_idle =
            |pending: &mut PendingStoreJobs| pending.jobs.is_empty() && !pending.is_closed;
        let (mut pending, _) = self
            .pending_changed
            .wait_timeout_while(lock_mutex(&self.pending), timeout, is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        if pending.is_closed && pending.jobs.is_empty() {
            return None;
        }
        Some(mem::take(&mut pending.jobs))
    }

    fn push_job(&self, job: StoreWriterJob) {
        let mut pending = lock_mutex(&self.pending);
        // A rejected job must be dropped after the lock is released: it may own a journal, whose
        // destructor pushes a job.
        if !pending.is_closed {
            pending.jobs.push(job);
        }
        drop(pending);
        self.pending_changed.notify_one();
    }
}

/// Waits for the result of a job. Fails if the job was dropped because the queue is closed.
pub async fn receive_result<T>(
    receiver: oneshot::Receiver<Result<T, StoreError>>,
) -> Result<T, StoreError> {
    receiver.await.unwrap_or(Err(StoreError::Unusable(StoreAccessError::Closed)))
}
