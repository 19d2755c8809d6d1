//! Claiming and forking stored sessions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::database::StoreDatabase;
use super::error::{DatabaseResult, StoreError};
use super::journal::SessionJournal;
use super::queue::{ReaderPriorityClass, StoreJobQueue};
use super::record::{SessionOwner, SessionRecord};
use super::sql::get_unix_time_ms;
use super::tables::session_row::SessionRow;
use super::tables::{messages, sessions};
use crate::event::{SessionId, UsageCost};

/// A stored session with the journal of its new owner.
pub struct ClaimedSession {
    pub journal: SessionJournal,
    pub record: SessionRecord,
    /// The totals of the session and its subagents.
    pub usage_cost: UsageCost,
}

/// A snapshot of the session that is being forked. The session itself may append and retract
/// messages while they are copied.
struct SessionForkSource {
    id: SessionId,
    row: SessionRow,
    retracted_numbers: BTreeSet<u32>,
}

/// Makes `owner` the owner of the session `id` of `profile`, and ends its interrupted turn, if any.
pub async fn claim_session(
    queue: &Arc<StoreJobQueue>,
    id: SessionId,
    profile: String,
    owner: SessionOwner,
) -> Result<ClaimedSession, StoreError> {
    let journal_queue = queue.clone();
    let job = queue.run_job_on_writer(move |writer| {
        writer.retry_failed_writes(&id)?;
        let (record, usage_cost) = writer.run_transaction(|db| {
            sessions::assign_owner(db, &id, &profile, &owner)?;
            sessions::load_record(db, &id)
        })?;
        // Creating the journal in the job releases the session if the caller has been cancelled.
        let journal = SessionJournal::from_claim(journal_queue, &record, owner);
        Ok(ClaimedSession { journal, record, usage_cost })
    });
    job.await
}

/// Copies the session `source_id` of `profile` in small transactions, and claims the copy for `owner`.
pub async fn fork_session(
    queue: &Arc<StoreJobQueue>,
    source_id: SessionId,
    profile: String,
    owner: SessionOwner,
) -> Result<ClaimedSession, StoreError> {
    let fork_id = SessionId::generate_random();
    let journal = create_fork(queue, source_id.clone(), profile, fork_id.clone(), owner).await?;
    let source = queue
        .read_snapshot(ReaderPriorityClass::Client, move |db| {
            SessionForkSource::load_by_id(db, source_id)
        })
        .await?;
    let source = Arc::new(source);
    let mut next_number = Some(0);
    while let Some(start_number) = next_number {
        let source = source.clone();
        let fork_id = fork_id.clone();
        next_number =
            queue.run_transaction(move |db| source.copy_batch(db, &fork_id, start_number)).await?;
    }
    let (record, usage_cost) = queue
        .run_job_on_writer(move |writer| sessions::load_record(writer.get_database()?, &fork_id))
        .await?;
    Ok(ClaimedSession { journal, record, usage_cost })
}

/// Creates the session `fork_id` without messages, and returns its journal.
async fn create_fork(
    queue: &Arc<StoreJobQueue>,
    source_id: SessionId,
    profile: String,
    fork_id: SessionId,
    owner: SessionOwner,
) -> Result<SessionJournal, StoreError> {
    let journal_queue = queue.clone();
    let job = queue.run_job_on_writer(move |writer| {
        writer.retry_failed_writes(&source_id)?;
        let (record, _) = writer.run_transaction(|db| {
            let source_key = sessions::find_session(db, &source_id, Some(&profile))?.key;
            sessions::insert_fork(db, source_key, &fork_id, &owner)?;
            sessions::load_record(db, &fork_id)
        })?;
        Ok(SessionJournal::from_claim(journal_queue, &record, owner))
    });
    job.await
}

impl SessionForkSource {
    fn load_by_id(db: &StoreDatabase, id: SessionId) -> DatabaseResult<Self> {
        let row = SessionRow::load_by_id(db, &id)?;
        let retracted_numbers = messages::list_retracted_message_numbers(db, row.key)?;
        Ok(Self { id, row, retracted_numbers })
    }

    /// Copies one batch of messages from `start_number` on to `fork_id`. Returns the start of the
    /// next batch, or completes the fork and returns `None`.
    fn copy_batch(
        &self,
        db: &StoreDatabase,
        fork_id: &SessionId,
        start_number: u32,
    ) -> DatabaseResult<Option<u32>> {
        // Both keys change if the store is replaced between two batches. Loading the source also
        // fails if it has been deleted, in which case its messages are being erased.
        let fork_key = SessionRow::load_by_id(db, fork_id)?.key;
        let source_key = SessionRow::load_by_id(db, &self.id)?.key;
        let message_count = self.row.message_count;
        let end_number = messages::find_batch_end(db, source_key, start_number..message_count)?;
        messages::copy_messages(db, source_key, fork_key, start_number..end_number)?;
        for &number in self.retracted_numbers.range(start_number..end_number) {
            messages::set_retracted_flag(db, fork_key, number..number + 1, true)?;
        }
        if end_number < message_count {
            return Ok(Some(end_number));
        }
        sessions::copy_title(db, source_key, fork_key)?;
        self.row.clone().copy_state_to_fork(db, fork_key, get_unix_time_ms())?;
        Ok(None)
    }
}
