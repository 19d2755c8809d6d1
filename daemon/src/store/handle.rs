//! The store's interface to the rest of the daemon.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use baleen_proto::home::BaleenHome;
use baleen_proto::stored::StoreQuery;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::claims::{self, ClaimedSession};
use super::error::StoreError;
use super::journal::SessionJournal;
use super::queue::{ReaderPriorityClass, StoreJobQueue};
use super::record::{SessionOwner, SessionRecord};
use super::reservations::{CostReservationOutcome, CostReservationRequest, CostReservations};
use super::tables::listing::{self, SessionFilter, SessionPage};
use super::{deletion, queries};
use crate::event::SessionId;

/// The number of sessions on one page of a client's list.
const CLIENT_PAGE_SIZE: u32 = 50;

/// The store of one Baleen home. The writer thread opens the database on first use.
pub struct SessionStore {
    queue: Arc<StoreJobQueue>,
    reservations: Arc<CostReservations>,
    cleanup_task: AbortOnDropHandle<()>,
}

impl SessionStore {
    /// Starts the writer thread, and a task that deletes sessions after `retain_days` without a turn.
    ///
    /// # Panics
    ///
    /// Panics if it is called outside a Tokio runtime.
    pub fn new(home: &BaleenHome, retain_days: Option<NonZeroU32>) -> Self {
        let queue = StoreJobQueue::start_writer(home);
        let cleanup_task = tokio::spawn(deletion::run_cleanup_loop(queue.clone(), retain_days));
        Self {
            reservations: CostReservations::new(queue.clone()),
            queue,
            cleanup_task: AbortOnDropHandle::new(cleanup_task),
        }
    }

    /// Queues the creation of a session. The next [`SessionJournal::commit_changes`] reports a failure.
    pub fn create_session(&self, record: SessionRecord, owner: SessionOwner) -> SessionJournal {
        SessionJournal::create_session(self.queue.clone(), record, owner)
    }

    /// Makes `owner` the owner of the stored session `id`, which must belong to `profile`.
    pub async fn claim_session(
        &self,
        id: &SessionId,
        profile: &str,
        owner: SessionOwner,
    ) -> Result<ClaimedSession, StoreError> {
        claims::claim_session(&self.queue, id.clone(), profile.into(), owner).await
    }

    /// Copies the session `id` of `profile` up to its last finished step, and claims the copy for
    /// `owner`. The source may be open in any client.
    pub async fn fork_session(
        &self,
        id: &SessionId,
        profile: &str,
        owner: SessionOwner,
    ) -> Result<ClaimedSession, StoreError> {
        claims::fork_session(&self.queue, id.clone(), profile.into(), owner).await
    }

    /// Returns a counter that increases whenever this daemon changes the store.
    pub fn get_revision(&self) -> usize {
        self.queue.state.get_revision()
    }

    /// Lists the sessions of `profile` in `cwd` or in all directories, without subagents.
    pub async fn list_sessions(
        &self,
        profile: &str,
        cwd: Option<PathBuf>,
        cursor: Option<String>,
    ) -> Result<SessionPage, StoreError> {
        self.read_client_page(SessionFilter {
            profile: Some(profile.into()),
            cwd,
            label: None,
            cursor,
            limit: CLIENT_PAGE_SIZE,
            includes_unprompted: true,
        })
        .await
    }

    /// Lists the sessions of `profile` that have a turn, and that were used under `label` if given.
    pub async fn list_continuable_sessions(
        &self,
        profile: &str,
        cwd: Option<PathBuf>,
        cursor: Option<String>,
        label: Option<String>,
    ) -> Result<SessionPage, StoreError> {
        self.read_client_page(SessionFilter {
            profile: Some(profile.into()),
            cwd,
            label,
            cursor,
            limit: CLIENT_PAGE_SIZE,
            includes_unprompted: false,
        })
        .await
    }

    /// Deletes the closed session `id` of `profile` and its subagents, and erases their text.
    pub async fn delete_session(&self, id: &SessionId, profile: &str) -> Result<(), StoreError> {
        deletion::delete_session(&self.queue, id.clone(), Some(profile.into())).await
    }

    /// Returns the US dollars spent in the current local day by `label`, or by all labels.
    #[cfg(test)]
    pub async fn get_daily_cost(&self, label: Option<&str>) -> Result<f64, StoreError> {
        let label = label.map(String::from);
        self.queue.run_job_on_writer(move |writer| writer.get_daily_cost(label.as_deref())).await
    }

    /// Reserves the cost of a model request under the daily caps. Calls `on_wait` if the decision
    /// must wait for the cost of other requests.
    pub async fn reserve_cost(
        &self,
        request: CostReservationRequest,
        on_wait: impl FnOnce(),
    ) -> Result<CostReservationOutcome, StoreError> {
        self.reservations.reserve_cost(request, on_wait).await
    }

    /// Runs an operator's `query`, and returns its result as JSON.
    pub async fn run_query(&self, query: StoreQuery) -> Result<Box<RawValue>, StoreError> {
        queries::run_query(&self.queue, query).await
    }

    /// Rejects further jobs, and waits until the writer thread has finished the queued ones.
    pub async fn flush_and_close(&self) {
        self.cleanup_task.abort();
        self.queue.close_queue();
        self.queue.wait_until_stopped().await;
    }

    async fn read_client_page(&self, filter: SessionFilter) -> Result<SessionPage, StoreError> {
        self.queue
            .read_snapshot(ReaderPriorityClass::Client, move |db| {
                listing::list_client_sessions(db, &filter)
            })
            .await
    }
}

impl Drop for SessionStore {
    fn drop(&mut self) {
        self.queue.close_queue();
    }
}
