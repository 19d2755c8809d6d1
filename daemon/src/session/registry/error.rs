//! The errors of registry commands.

use crate::event::SessionId;
use crate::session::context::SessionLimitError;
use crate::session::prompt::PromptRejectedError;
use crate::store::StoreError;
use crate::turn::SteeringError;

/// The maximum number of a client's requests, other than prompts, that await a response.
const MAX_PENDING_REQUESTS: usize = 16_384;

/// The reason that a command of the session registry failed.
#[derive(Debug, thiserror::Error)]
pub enum SessionRegistryError {
    #[error("session not found: there is no such session for this client")]
    NotFound(SessionId),
    /// The adapter rejected the params in a dormant session's restore state.
    #[error(transparent)]
    InvalidRestoreParams(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    PromptRejected(#[from] PromptRejectedError),
    #[error(transparent)]
    SteeringRejected(SteeringError),
    #[error(transparent)]
    SessionLimit(#[from] SessionLimitError),
    #[error("{MAX_PENDING_REQUESTS} requests are open already; wait for their responses")]
    TooManyPendingRequests,
    #[error("cannot open the session: the connection is closing")]
    ConnectionClosing,
    #[error("the session was closed while it was being loaded")]
    ClosedDuringLoad,
    #[error(transparent)]
    Store(StoreError),
}

impl SessionRegistryError {
    /// Converts the `error` of a store operation on the session `session_id`.
    pub fn from_store_error(error: StoreError, session_id: &SessionId) -> Self {
        match error {
            StoreError::NotFound => Self::NotFound(session_id.clone()),
            error => Self::Store(error),
        }
    }
}

/// Fails if `pending_count` requests leave no capacity for another.
pub fn check_pending_count(pending_count: usize) -> Result<(), SessionRegistryError> {
    if pending_count < MAX_PENDING_REQUESTS {
        Ok(())
    } else {
        Err(SessionRegistryError::TooManyPendingRequests)
    }
}
