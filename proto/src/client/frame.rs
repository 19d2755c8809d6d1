//! Parses one line of an agent's output.

use std::any::Any;

use agent_client_protocol_schema::v1::{
    self as acp, CLIENT_METHOD_NAMES, PROTOCOL_LEVEL_METHOD_NAMES,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::error::AcpClientError;
use crate::json::replace_lone_surrogates;
use crate::rpc::{self, RpcError, RpcFrame, RpcId};

/// One line of the agent's output, parsed into owned values.
pub enum ParsedFrame {
    Update(Box<acp::SessionNotification>),
    PermissionRequest(RpcId, Box<acp::RequestPermissionRequest>),
    RequestCancelled(RpcId),
    /// The result's type is erased because a parse task can outlast the wait for its request.
    Response {
        request_id: u64,
        result: Result<Box<dyn Any + Send>, AcpClientError>,
    },
    /// An error response without an id, for a frame that the agent could not parse.
    Error(RpcError),
    /// A request from the agent, and the error to respond with.
    InvalidRequest(RpcId, RpcError),
    Ignored,
}

/// Parses `line`, in time proportional to its length. A response to `pending_id` is parsed as a `T`.
pub fn parse_frame<T: DeserializeOwned + Send + 'static>(
    mut line: Vec<u8>,
    pending_id: u64,
) -> ParsedFrame {
    replace_lone_surrogates(&mut line);
    match RpcFrame::parse_line(&line) {
        Ok(RpcFrame::Response { id, outcome }) if id.as_number() == Some(pending_id) => {
            let result = match outcome.map(|result| parse_payload::<T>(Some(result))) {
                Ok(Some(response)) => Ok(Box::new(response) as Box<dyn Any + Send>),
                Ok(None) => Err(AcpClientError::InvalidResponse),
                Err(error) => Err(error.into()),
            };
            ParsedFrame::Response { request_id: pending_id, result }
        }
        Ok(RpcFrame::Response { id, outcome: Err(error) }) if id == RpcId::new_null() => {
            ParsedFrame::Error(error)
        }
        Ok(RpcFrame::Notification { method, params })
            if method == CLIENT_METHOD_NAMES.session_update =>
        {
            parse_payload(params).map_or(ParsedFrame::Ignored, ParsedFrame::Update)
        }
        Ok(RpcFrame::Notification { method, params })
            if method == PROTOCOL_LEVEL_METHOD_NAMES.cancel_request =>
        {
            match parse_payload(params) {
                Some(CancelRequestParams { request_id }) => {
                    ParsedFrame::RequestCancelled(request_id)
                }
                None => ParsedFrame::Ignored,
            }
        }
        Ok(RpcFrame::Request { id, method, params })
            if method == CLIENT_METHOD_NAMES.session_request_permission =>
        {
            match parse_payload(params) {
                Some(request) => ParsedFrame::PermissionRequest(id, request),
                None => {
                    let message = "the permission request does not match its schema";
                    ParsedFrame::InvalidRequest(id, RpcError::new_invalid_params(message))
                }
            }
        }
        Ok(RpcFrame::Request { id, .. }) => {
            let code = RpcError::METHOD_NOT_FOUND;
            ParsedFrame::InvalidRequest(id, RpcError::new(code, "this client has no such method"))
        }
        // Some agents print a banner or a log line between their frames.
        Ok(_) | Err(_) => ParsedFrame::Ignored,
    }
}

/// The params of `$/cancel_request`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CancelRequestParams {
    request_id: RpcId,
}

fn parse_payload<T: DeserializeOwned>(payload: Option<&RawValue>) -> Option<T> {
    rpc::parse_result(payload?).ok()
}
