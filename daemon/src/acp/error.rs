//! Maps the session registry's errors to JSON-RPC errors.

use baleen_proto::rpc::RpcError;

use crate::session::registry::SessionRegistryError;
use crate::store::StoreError;

impl From<SessionRegistryError> for RpcError {
    fn from(error: SessionRegistryError) -> Self {
        match &error {
            SessionRegistryError::NotFound(session_id) => Self {
                data: Some(Box::new(serde_json::json!({"sessionId": session_id}))),
                ..Self::new(Self::NOT_FOUND, &error)
            },
            SessionRegistryError::InvalidRestoreParams(_)
            | SessionRegistryError::PromptRejected(_)
            | SessionRegistryError::SteeringRejected(_)
            | SessionRegistryError::Store(StoreError::BadRequest(_)) => {
                Self::new_invalid_params(error)
            }
            SessionRegistryError::ConnectionClosing => Self::new(Self::CANCELLED, error),
            SessionRegistryError::SessionLimit(_)
            | SessionRegistryError::TooManyPendingRequests
            | SessionRegistryError::ClosedDuringLoad
            | SessionRegistryError::Store(_) => Self::new_internal(error),
        }
    }
}
