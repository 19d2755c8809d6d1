//! Results that bypass rmcp, which would build several trees of each.
//!
//! A request carries a reference to a [`McpPayloadSlot`] to the transport. The transport's decoder
//! parses the result from its text into that slot, and passes only a small stub on to rmcp.

use std::sync::{Arc, Mutex, Weak};

use rmcp::model::{ClientRequest, GetExtensions};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::error::McpServerFailure;
use crate::util::sync::lock_mutex;

/// The parsed `result` of a request.
pub trait McpResponsePayload: Sized + Send + 'static {
    fn parse_result(result: &RawValue) -> serde_json::Result<Self>;

    /// Returns the result that rmcp receives instead.
    fn build_stub(&self) -> Value {
        Map::new().into()
    }
}

/// A [`McpPayloadSlot`] of any type.
pub trait McpPayloadSink: Send + Sync {
    /// Parses and stores `result`, and returns its stub.
    fn store_result(&self, result: &RawValue) -> serde_json::Result<Value>;
}

/// The request extension that refers to a slot. It dangles once the request is abandoned.
pub type McpPayloadSinkReference = Weak<dyn McpPayloadSink>;

/// The destination of one request's payload.
pub struct McpPayloadSlot<T>(Mutex<Option<T>>);

impl<T: McpResponsePayload> McpPayloadSlot<T> {
    /// Returns a new slot that will receive the result of `request`.
    pub fn attach_to_request(request: &mut ClientRequest) -> Arc<Self> {
        let slot = Arc::new(Self(Mutex::new(None)));
        let reference: Weak<Self> = Arc::downgrade(&slot);
        request.extensions_mut().insert::<McpPayloadSinkReference>(reference);
        slot
    }

    /// Returns the payload. Call it after rmcp has returned the stub.
    pub fn take_payload(&self) -> Result<T, McpServerFailure> {
        lock_mutex(&self.0).take().ok_or(McpServerFailure::UnsolicitedResponse)
    }
}

impl<T: McpResponsePayload> McpPayloadSink for McpPayloadSlot<T> {
    fn store_result(&self, result: &RawValue) -> serde_json::Result<Value> {
        let payload = T::parse_result(result)?;
        let stub = payload.build_stub();
        *lock_mutex(&self.0) = Some(payload);
        Ok(stub)
    }
}
