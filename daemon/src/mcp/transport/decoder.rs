//! Converts each message of a server, from either transport, into a small valid one for rmcp.
//!
//! Invalid Unicode becomes U+FFFD, and an unreadable response becomes an error response to its request.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use baleen_proto::json::replace_lone_surrogates;
use regex::bytes::Regex;
use rmcp::ErrorData;
use rmcp::model::{
    ClientJsonRpcMessage, ErrorCode, GetExtensions, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::mcp::error::{DECODE_ERROR_CODE, MAX_MESSAGE_BYTES};
use crate::mcp::json::{MAX_TREE_BYTES, parse_bounded_json};
use crate::mcp::payload::McpPayloadSinkReference;
use crate::util::sync::lock_mutex;
use crate::util::truncate::{MAX_RESULT_BYTES, truncate_middle};

/// The number of bytes at each end of an unreadable message that are searched for its id.
pub const ID_SEARCH_BYTES: usize = 256;

/// The reason that a message is unreadable. Each text follows the server's name.
#[derive(Debug, thiserror::Error)]
pub enum McpDecodeError {
    #[error("sent a message of more than {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("sent an invalid response: {:.300}", .0.to_string())]
    Invalid(#[from] serde_json::Error),
}

/// The decoder of one transport. Clones share their state.
#[derive(Clone, Default)]
pub struct McpMessageDecoder {
    /// The requests that await a payload, by the text of their id: some servers quote a numeric id.
    pending: Arc<Mutex<HashMap<String, (RequestId, McpPayloadSinkReference)>>>,
}

/// Any JSON-RPC message, with its members as unparsed text.
#[derive(Deserialize)]
struct RawMcpMessage<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RawRpcError<'a> {
    code: i32,
    #[serde(default)]
    message: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

impl McpMessageDecoder {
    /// Registers the payload slot of an outgoing `message`, and returns its id if it is a request.
    pub fn register_request(&self, message: &ClientJsonRpcMessage) -> Option<RequestId> {
        let ClientJsonRpcMessage::Request(request) = message else { return None };
        if let Some(sink) = request.request.extensions().get::<McpPayloadSinkReference>() {
            let mut pending = lock_mutex(&self.pending);
            pending.retain(|_, (_, sink)| sink.strong_count() > 0);
            pending.insert(request.id.to_string(), (request.id.clone(), sink.clone()));
        }
        Some(request.id.clone())
    }

    /// Decodes `bytes`, or returns `None` if they concern no request, as a line of log output does.
    ///
    /// `default_id` is the request that a response without a readable id belongs to, if known.
    pub fn decode_message(
        &self,
        bytes: Vec<u8>,
        default_id: Option<&RequestId>,
    ) -> Option<ServerJsonRpcMessage> {
        let text = repair_unicode(bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        // serde would also accept an array as a struct.
        let parse_result = if text.starts_with('{') {
            serde_json::from_str::<RawMcpMessage>(text)
        } else {
            Err(serde_json::Error::custom("expected a JSON object"))
        };
        let envelope = match parse_result {
            Ok(envelope) => envelope,
            Err(error) => return self.reject_message(text.as_bytes(), default_id, error.into()),
        };
        if envelope.method.is_some() {
            return envelope.decode_method_call().ok();
        }
        if envelope.jsonrpc.is_none() && envelope.result.or(envelope.error).is_none() {
            return None;
        }
        let id =
            envelope.id.and_then(|id| serde_json::from_value(parse_bounded_json(id).ok()?).ok());
        let id = id.or_else(|| default_id.cloned())?;
        let response = self.decode_response(id.clone(), &envelope);
        Some(response.unwrap_or_else(|error| McpDecodeError::from(error).into_response(id)))
    }

    /// Returns the error response that replaces unreadable `bytes`, if they look like a response.
    /// Only the [`ID_SEARCH_BYTES`] at each end are used.
    pub fn reject_message(
        &self,
        bytes: &[u8],
        default_id: Option<&RequestId>,
        error: McpDecodeError,
    ) -> Option<ServerJsonRpcMessage> {
        let id = match identify_response(bytes)? {
            RpcResponseId::Known(number) => RequestId::Number(number),
            RpcResponseId::Unknown => self.infer_request_id(default_id)?,
        };
        Some(error.into_response(id))
    }

    /// Returns `default_id`, or else the id of the only request that awaits a payload.
    pub fn infer_request_id(&self, default_id: Option<&RequestId>) -> Option<RequestId> {
        if default_id.is_some() {
            return default_id.cloned();
        }
        let pending = lock_mutex(&self.pending);
        let mut requests = pending.values().filter(|(_, sink)| sink.strong_count() > 0);
        match (requests.next(), requests.next()) {
            (Some((id, _)), None) => Some(id.clone()),
            _ => None,
        }
    }

    fn decode_response(
        &self,
        id: RequestId,
        envelope: &RawMcpMessage,
    ) -> serde_json::Result<ServerJsonRpcMessage> {
        let (id, sink) = match lock_mutex(&self.pending).remove(&id.to_string()) {
            Some((request_id, sink)) => (request_id, sink.upgrade()),
            None => (id, None),
        };
        if let Some(error) = envelope.error {
            return Ok(ServerJsonRpcMessage::error(parse_error(error)?, Some(id)));
        }
        let result = envelope.result.ok_or_else(|| serde_json::Error::missing_field("result"))?;
        let result = match sink {
            Some(sink) => sink.store_result(result)?,
            None => parse_bounded_json(result)?,
        };
        Ok(ServerJsonRpcMessage::response(serde_json::from_value(result)?, id))
    }
}

impl McpDecodeError {
    /// Returns the error response to request `id` that replaces the unreadable message.
    pub fn into_response(self, id: RequestId) -> ServerJsonRpcMessage {
        let error = ErrorData::new(DECODE_ERROR_CODE, self.to_string(), None);
        ServerJsonRpcMessage::error(error, Some(id))
    }
}

impl RawMcpMessage<'_> {
    /// Decodes a request or a notification.
    fn decode_method_call(&self) -> serde_json::Result<ServerJsonRpcMessage> {
        let mut message = json!({"jsonrpc": "2.0", "method": self.method});
        for (name, value) in [("id", self.id), ("params", self.params)] {
            if let Some(value) = value {
                message[name] = parse_bounded_json(value)?;
            }
        }
        serde_json::from_value(message)
    }
}

/// Replaces invalid UTF-8 and unpaired surrogate escapes in `bytes` with U+FFFD.
fn repair_unicode(mut bytes: Vec<u8>) -> String {
    replace_lone_surrogates(&mut bytes);
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Parses an error object. A long `message` or `data` is reduced to the text at its two ends.
fn parse_error(error: &RawValue) -> serde_json::Result<ErrorData> {
    let RawRpcError { code, message, data } = serde_json::from_str(error.get())?;
    let data = match data.map(RawValue::get) {
        Some(text) if text.len() > MAX_TREE_BYTES => {
            Some(truncate_middle(text, MAX_RESULT_BYTES / 2, "").into())
        }
        Some(text) => Some(serde_json::from_str::<Value>(text)?),
        None => None,
    };
    Ok(ErrorData::new(ErrorCode(code), truncate_middle(&message, MAX_TREE_BYTES, ""), data))
}

#[derive(Debug, PartialEq)]
enum RpcResponseId {
    Known(i64),
    Unknown,
}

/// Returns the id of invalid JSON that begins like a response. The id precedes or follows the payload.
fn identify_response(bytes: &[u8]) -> Option<RpcResponseId> {
    const ID: &str = r#""id"\s*:\s*"?([0-9]+)"?"#;
    const VERSION: &str = r#""jsonrpc"\s*:\s*"2\.0""#;
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let head =
            format!(r#"(?-u)^[\s\[]*\{{\s*(?:(?:{ID}|{VERSION})\s*,\s*)*"(?:result|error)""#);
        let tail = format!(r#"(?-u),\s*{ID}\s*(?:,\s*{VERSION}\s*)?\}}\s*$"#);
        [head, tail].map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
    });
    let [head_pattern, tail_pattern] = &*PATTERNS;
    let head = &bytes[..bytes.len().min(ID_SEARCH_BYTES)];
    let tail = &bytes[bytes.len().saturating_sub(ID_SEARCH_BYTES)..];
    let digits =
        head_pattern.captures(head)?.get(1).or_else(|| tail_pattern.captures(tail)?.get(1));
    let number = digits.and_then(|digits| str::from_utf8(digits.as_bytes()).ok()?.parse().ok());
    Some(number.map_or(RpcResponseId::Unknown, RpcResponseId::Known))
}

#[cfg(test)]
mod tests {
    use super::RpcResponseId::{Known, Unknown};
    use super::*;

    #[test]
    fn the_id_of_an_invalid_response_is_found_at_either_end() {
        for (text, expected) in [
            (r#"{"jsonrpc": "2.0", "id": 7, "result": {"a": 1, "id": 8}"#, Some(Known(7))),
            (r#"{"result":{"id":8,"a":NaN},"jsonrpc":"2.0","id":7}"#, Some(Known(7))),
            (r#"{"error":{"message":"a"b"},"id":"7","jsonrpc":"2.0"}"#, Some(Known(7))),
            (r#"{"result":{"content":["#, Some(Unknown)),
            (r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":NaN}"#, None),
            (r#"sending {"jsonrpc":"2.0","id":7,"result":{}}"#, None),
        ] {
            assert_eq!(identify_response(text.as_bytes()), expected, "{text}");
        }
    }
}
