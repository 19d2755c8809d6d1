//! The handle through which a session's owner writes and reads that session.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::change::StoredSessionChange;
use super::database::StoreDatabase;
use super::error::{DatabaseResult, StoreError};
use super::queue::{ReaderPriorityClass, StoreJobQueue, receive_result};
use super::record::{SessionOwner, SessionRecord, TokenCheckpoint};
use super::sql::encode_directory;
use super::tables::messages::{self, TranscriptPage};
use super::tables::session_row::SessionRow;
use super::write::{JournalWrite, JournalWriteAction, SessionLease};
use super::writer::WriteResultSender;
use crate::conversation::history::MessageHistory;
use crate::util::sync::lock_mutex;

/// Exclusive write access to one session, across processes.
///
/// Dropping it releases the session, in order with all other jobs in the writer's queue.
pub struct SessionJournal {
    queue: Arc<StoreJobQueue>,
    /// The lease for the next write. Queued writes keep the version that they were created with.
    lease: Mutex<Arc<SessionLease>>,
}

impl SessionJournal {
    /// Queues `changes` without waiting. If the write fails, it is retried before the next one.
    pub fn enqueue_changes(&self, changes: Vec<StoredSessionChange>) {
        self.enqueue_action(JournalWriteAction::Change(changes), None);
    }

    /// Queues `changes`, and returns a future that completes once they and all earlier changes would
    /// survive a kill of the daemon. The changes are queued by this call, not by the first poll.
    pub fn commit_changes(
        &self,
        changes: Vec<StoredSessionChange>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let (sender, receiver) = oneshot::channel();
        self.enqueue_action(JournalWriteAction::Change(changes), Some(sender));
        receive_result(receiver)
    }

    /// Waits while the write queue is full, and fails while this session cannot be written.
    ///
    /// A turn calls this before each step, which bounds the size of the queue.
    pub async fn wait_for_capacity(&self) -> Result<(), StoreError> {
        if self.queue.state.has_capacity() {
            return Ok(());
        }
        self.commit_changes(Vec::new()).await
    }

    /// Loads the history as it was last sent to the model, and its latest token checkpoint.
    pub async fn load_history(
        &self,
    ) -> Result<(MessageHistory, Option<TokenCheckpoint>), StoreError> {
        self.read_session(|db, SessionRow { key, window, .. }| {
            Ok((messages::load_history(db, key, &window)?, window.measure))
        })
        .await
    }

    /// Loads a few megabytes of the transcript, starting at message `start_number`.
    ///
    /// The page includes compacted messages, and omits summaries and rolled-back messages.
    pub async fn load_transcript_page(
        &self,
        start_number: u32,
    ) -> Result<TranscriptPage, StoreError> {
        self.read_session(move |db, row| messages::read_transcript_page(db, row.key, start_number))
            .await
    }

    /// Queues the creation of the session of `record`, and returns its journal.
    pub(super) fn create_session(
        queue: Arc<StoreJobQueue>,
        record: SessionRecord,
        owner: SessionOwner,
    ) -> Self {
        let journal = Self::from_claim(queue, &record, owner);
        journal.enqueue_action(JournalWriteAction::Create(record.into()), None);
        journal
    }

    /// Returns the journal of the session of `record`, which the database assigns to `owner`.
    pub(super) fn from_claim(
        queue: Arc<StoreJobQueue>,
        record: &SessionRecord,
        owner: SessionOwner,
    ) -> Self {
        let lease =
            SessionLease { id: record.id.clone(), owner, cwd: encode_directory(&record.cwd) };
        Self { queue, lease: Mutex::new(Arc::new(lease)) }
    }

    /// Commits the queued writes, and runs `read` with a snapshot and this session's row.
    async fn read_session<T: Send + 'static>(
        &self,
        read: impl FnOnce(&StoreDatabase, SessionRow) -> DatabaseResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.commit_changes(Vec::new()).await?;
        let id = lock_mutex(&self.lease).id.clone();
        let read_row = move |db: &StoreDatabase| read(db, SessionRow::load_by_id(db, &id)?);
        self.queue.read_snapshot(ReaderPriorityClass::Client, read_row).await
    }

    fn enqueue_action(
        &self,
        action: JournalWriteAction,
        result_sender: Option<WriteResultSender<()>>,
    ) {
        let write = JournalWrite::new(self.advance_lease(&action), action);
        self.queue.enqueue_write(write, result_sender);
    }

    /// Returns the lease for `action`, and applies its change of directory to the next lease.
    fn advance_lease(&self, action: &JournalWriteAction) -> Arc<SessionLease> {
        let mut next_lease = lock_mutex(&self.lease);
        let current_lease = next_lease.clone();
        if let JournalWriteAction::Change(changes) = action {
            for change in changes {
                if let StoredSessionChange::Directories { cwd, .. } = change {
                    Arc::make_mut(&mut next_lease).cwd = encode_directory(cwd);
                }
            }
        }
        current_lease
    }
}

impl Drop for SessionJournal {
    fn drop(&mut self) {
        self.enqueue_action(JournalWriteAction::Release, None);
    }
}
