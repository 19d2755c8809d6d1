//! The atomic writes that a journal sends to the writer thread.

use std::sync::Arc;

use super::change::StoredSessionChange;
use super::database::StoreDatabase;
use super::error::DatabaseResult;
use super::record::{SessionOwner, SessionRecord};
use super::sql::{encode_directory, get_unix_time_ms};
use super::tables::ledger::{self, LedgerKey};
use super::tables::sessions;
use crate::event::{SessionId, UsageCost};

/// One atomic write to one session.
pub struct JournalWrite {
    lease: Arc<SessionLease>,
    /// The time at which the write was queued.
    timestamp_ms: i64,
    action: JournalWriteAction,
}

/// An owner's claim on a session.
#[derive(Clone)]
pub struct SessionLease {
    pub id: SessionId,
    pub owner: SessionOwner,
    /// The session's encoded directory before the write, for ledger entries that outlive its row.
    pub cwd: String,
}

/// The effect of a [`JournalWrite`].
pub enum JournalWriteAction {
    Create(Box<SessionRecord>),
    Change(Vec<StoredSessionChange>),
    Release,
    /// Adds model calls to the ledger without accessing their session.
    RecordCalls(Vec<OrphanedLedgerEntry>),
}

/// A model call whose session was deleted or changed owners before the call was stored.
#[derive(Clone)]
pub struct OrphanedLedgerEntry {
    provider: String,
    model: String,
    cwd: String,
    usage_cost: UsageCost,
}

impl JournalWrite {
    pub fn new(lease: Arc<SessionLease>, action: JournalWriteAction) -> Self {
        Self { lease, timestamp_ms: get_unix_time_ms(), action }
    }

    pub fn get_session_id(&self) -> &SessionId {
        &self.lease.id
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.action, JournalWriteAction::Change(changes) if changes.is_empty())
    }

    /// Returns whether this is the last write of its journal.
    pub fn is_release(&self) -> bool {
        matches!(self.action, JournalWriteAction::Release)
    }

    /// Estimates the size of this write in memory, in bytes.
    pub fn estimate_size(&self) -> usize {
        let heap_bytes = match &self.action {
            JournalWriteAction::Create(_) => size_of::<SessionRecord>(),
            JournalWriteAction::Change(changes) => {
                let text_bytes: usize =
                    changes.iter().map(StoredSessionChange::count_text_bytes).sum();
                size_of_val(changes.as_slice()) + text_bytes
            }
            JournalWriteAction::Release => 0,
            JournalWriteAction::RecordCalls(calls) => size_of_val(calls.as_slice()),
        };
        size_of::<Self>() + heap_bytes
    }

    /// Executes this write in the open transaction of `db`.
    pub fn apply_to_database(&self, db: &StoreDatabase) -> DatabaseResult<()> {
        let SessionLease { id, owner, .. } = &*self.lease;
        match &self.action {
            JournalWriteAction::Create(record) => {
                sessions::insert_session(db, record, owner, self.timestamp_ms)
            }
            JournalWriteAction::Change(changes) => {
                let mut row = sessions::load_owned_session(db, id)?;
                for change in changes {
                    row.apply_change(db, change, &owner.redactor, self.timestamp_ms)?;
                }
                row.save_history_state(db)
            }
            JournalWriteAction::Release => {
                let row = sessions::load_owned_session(db, id)?;
                sessions::release_session(db, row, self.timestamp_ms)
            }
            JournalWriteAction::RecordCalls(calls) => {
                for OrphanedLedgerEntry { provider, model, cwd, usage_cost } in calls {
                    let key = LedgerKey { label: &owner.label, provider, model, cwd };
                    ledger::record_call(db, key, ledger::build_call_totals(*usage_cost))?;
                }
                Ok(())
            }
        }
    }

    /// Returns a write that only adds this write's model calls to the ledger, if it has any.
    pub fn to_ledger_write(&self) -> Option<Self> {
        let calls = match &self.action {
            JournalWriteAction::Change(changes) => collect_model_calls(changes, &self.lease.cwd),
            JournalWriteAction::RecordCalls(calls) => calls.clone(),
            JournalWriteAction::Create(_) | JournalWriteAction::Release => return None,
        };
        (!calls.is_empty())
            .then(|| Self::new(self.lease.clone(), JournalWriteAction::RecordCalls(calls)))
    }
}

/// Returns the model calls in `changes`, which apply to a session whose directory is `initial_cwd`.
fn collect_model_calls(
    changes: &[StoredSessionChange],
    initial_cwd: &str,
) -> Vec<OrphanedLedgerEntry> {
    let mut current_cwd = initial_cwd.to_owned();
    let mut calls = Vec::new();
    for change in changes {
        match change {
            StoredSessionChange::Directories { cwd, .. } => current_cwd = encode_directory(cwd),
            StoredSessionChange::ModelCall { provider, model, usage_cost } => {
                calls.push(OrphanedLedgerEntry {
                    provider: provider.clone(),
                    model: model.clone(),
                    cwd: current_cwd.clone(),
                    usage_cost: *usage_cost,
                })
            }
            _ => {}
        }
    }
    calls
}
