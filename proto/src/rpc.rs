//! Parses and writes JSON-RPC 2.0 frames.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::parse_json_lossy;
use crate::lines::MAX_FRAME_BYTES;

const INVALID_ID_MESSAGE: &str = "the id must be a string or a number";

/// A request id, stored as the original JSON text so that the response repeats it exactly.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct RpcId(Box<RawValue>);

/// A frame whose params or result are not parsed yet.
#[derive(Debug)]
pub enum RpcFrame<'a> {
    Request { id: RpcId, method: Cow<'a, str>, params: Option<&'a RawValue> },
    Notification { method: Cow<'a, str>, params: Option<&'a RawValue> },
    Response { id: RpcId, outcome: Result<&'a RawValue, RpcError> },
}

/// A line that is not a valid frame, as the id and error of the response that it requires.
#[derive(Debug)]
pub struct MalformedFrame {
    pub id: RpcId,
    pub error: RpcError,
}

/// The id and kind of a frame, which its first fields determine even if the rest is truncated or
/// invalid.
#[derive(Debug, Default)]
pub struct FrameHeader {
    pub id: Option<RpcId>,
    pub is_response: bool,
}

/// A JSON-RPC error. Its message never quotes the params, which may contain secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl RpcError {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const CANCELLED: i32 = -32800;
    pub const AUTH_REQUIRED: i32 = -32000;
    pub const NOT_FOUND: i32 = -32002;

    /// Replaces the line breaks in `message`, since ACP requires a single line.
    pub fn new(code: i32, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string().replace(['\r', '\n'], " "), data: None }
    }

    pub fn new_invalid_params(message: impl fmt::Display) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn new_internal(message: impl fmt::Display) -> Self {
        Self::new(Self::INTERNAL, message)
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // The official SDKs set the message to "Internal error", and put the cause in `data`.
        let cause =
            self.data.as_deref().and_then(|data| data.as_str().or(data["details"].as_str()));
        match cause {
            Some(cause) => write!(f, "{}: {cause}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl RpcId {
    pub fn new_null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn as_number(&self) -> Option<u64> {
        self.0.get().parse().ok()
    }

    fn from_raw(raw: &RawValue) -> Option<Self> {
        let is_valid =
            matches!(raw.get().as_bytes().first(), Some(b'"' | b'-' | b'n' | b'0'..=b'9'));
        is_valid.then(|| Self(raw.to_owned()))
    }
}

impl PartialEq for RpcId {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for RpcId {}

impl std::hash::Hash for RpcId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.get().hash(state);
    }
}

impl<'de> Deserialize<'de> for RpcId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom(INVALID_ID_MESSAGE))
    }
}

impl FrameHeader {
    pub fn from_prefix(bytes: &[u8]) -> Self {
        // A trailing number may be truncated, and could then equal the id of another request.
        let end = bytes.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1);
        let mut header = Self::default();
        // This fails for a truncated frame, but only after it has visited the first fields.
        let _ = serde_json::Deserializer::from_slice(trim_line_start(&bytes[..end]))
            .deserialize_map(&mut header);
        header
    }
}

impl<'a> RpcFrame<'a> {
    pub fn parse_line(line: &'a [u8]) -> Result<Self, MalformedFrame> {
        Self::parse_fields(trim_line_start(line))
            .or_else(|error| Self::from_invalid_line(line, error))
    }

    /// Classifies a frame that exceeded the size limit, from its `prefix`.
    pub fn from_oversized_line(prefix: &[u8]) -> Result<Self, MalformedFrame> {
        let cause = format!("the frame is longer than the limit of {} MiB", MAX_FRAME_BYTES >> 20);
        Self::from_invalid_line(prefix, RpcError::new(RpcError::INVALID_REQUEST, cause))
    }

    fn parse_fields(line: &'a [u8]) -> Result<Self, RpcError> {
        let invalid_request = |cause| RpcError::new(RpcError::INVALID_REQUEST, cause);
        let text = str::from_utf8(line)
            .map_err(|_| RpcError::new(RpcError::PARSE, "the frame is not UTF-8"))?;
        // serde would also deserialise the struct from an array.
        let fields = if text.starts_with('{') {
            serde_json::from_str::<RawFrameFields>(text).ok()
        } else {
            None
        };
        let Some(fields) = fields else {
            return Err(match serde_json::from_str::<IgnoredAny>(text) {
                Ok(_) => invalid_request("a frame must be one JSON-RPC 2.0 object"),
                Err(error) => {
                    RpcError::new(RpcError::PARSE, format!("the frame is not JSON: {error}"))
                }
            });
        };
        let id = fields
            .id
            .map(|id| RpcId::from_raw(id).ok_or_else(|| invalid_request(INVALID_ID_MESSAGE)))
            .transpose()?;
        if fields.jsonrpc.as_deref() != Some("2.0") {
            return Err(invalid_request("a frame must have \"jsonrpc\": \"2.0\""));
        }
        let params = fields.params;
        match (id, fields.method, fields.result, fields.error) {
            (Some(id), Some(method), ..) => Ok(Self::Request { id, method, params }),
            (None, Some(method), ..) => Ok(Self::Notification { method, params }),
            (Some(id), None, _, Some(error)) => {
                let error = parse_json_lossy(error.get().as_bytes());
                let error =
                    error.unwrap_or_else(|_| RpcError::new_internal("the error object is invalid"));
                Ok(Self::Response { id, outcome: Err(error) })
            }
            (Some(id), None, Some(result), None) => Ok(Self::Response { id, outcome: Ok(result) }),
            (_, None, ..) => {
                Err(invalid_request("a frame must have a method, or an id and a result or error"))
            }
        }
    }

    /// Converts the invalid line `bytes` to a failed response, or to an error to respond with.
    ///
    /// An invalid response fails the request that awaits it, and gets no response itself: its id
    /// was issued by this side, and the peer may have an open request with the same id.
    fn from_invalid_line(bytes: &[u8], error: RpcError) -> Result<Self, MalformedFrame> {
        match FrameHeader::from_prefix(bytes) {
            FrameHeader { id: Some(id), is_response: true } => {
                Ok(Self::Response { id, outcome: Err(error) })
            }
            FrameHeader { id: Some(id), .. } if error.code != RpcError::PARSE => {
                Err(MalformedFrame { id, error })
            }
            FrameHeader { .. } => Err(MalformedFrame { id: RpcId::new_null(), error }),
        }
    }
}

/// Returns `line` without a byte order mark or leading whitespace.
fn trim_line_start(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start()
}

/// Parses a response's result.
pub fn parse_result<T: DeserializeOwned>(raw: &RawValue) -> Result<T, RpcError> {
    parse_json_lossy(raw.get().as_bytes())
        .map_err(|_| RpcError::new_internal("the result does not match its schema"))
}

/// Appends a request to `output`, as one line.
pub fn write_request(output: &mut Vec<u8>, id: u64, method: &str, params: &impl Serialize) {
    write_line(output, &RpcCallFrame { jsonrpc: "2.0", id: Some(id), method, params });
}

/// Appends a notification to `output`, as one line.
pub fn write_notification(output: &mut Vec<u8>, method: &str, params: &impl Serialize) {
    write_line(output, &RpcCallFrame { jsonrpc: "2.0", id: None, method, params });
}

/// Appends a response to `output`, as one line.
pub fn write_response<T: Serialize>(
    output: &mut Vec<u8>,
    id: &RpcId,
    outcome: Result<&T, &RpcError>,
) {
    write_line(
        output,
        &RpcResponseFrame { jsonrpc: "2.0", id, result: outcome.ok(), error: outcome.err() },
    );
}

/// Appends an error response to `output`, as one line.
pub fn write_error(output: &mut Vec<u8>, id: &RpcId, error: &RpcError) {
    write_response::<()>(output, id, Err(error));
}

/// Appends `value` to `output` as one line of JSON.
///
/// If JSON cannot represent `value`, as for a non-Unicode path, `output` is unchanged: a reader
/// must never receive a partial line.
pub fn write_line(output: &mut Vec<u8>, value: &impl Serialize) {
    let start = output.len();
    match serde_json::to_writer(&mut *output, value) {
        Ok(()) => output.push(b'\n'),
        Err(_) => output.truncate(start),
    }
}

#[derive(Deserialize)]
struct RawFrameFields<'a> {
    #[serde(borrow)]
    jsonrpc: Option<Cow<'a, str>>,
    #[serde(borrow, default, deserialize_with = "deserialize_present_field")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "deserialize_present_field")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Deserialises a field to `Some` even if it is `null`, which distinguishes it from an absent one.
fn deserialize_present_field<'de, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

#[derive(Serialize)]
struct RpcCallFrame<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: &'a T,
}

#[derive(Serialize)]
struct RpcResponseFrame<'a, T> {
    jsonrpc: &'static str,
    id: &'a RpcId,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RpcError>,
}

impl<'de> de::Visitor<'de> for &mut FrameHeader {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a frame")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            self.is_response |= name == "result" || name == "error";
            match name.as_str() {
                "id" => self.id = Some(fields.next_value()?),
                "method" | "result" | "error" if self.id.is_some() => break,
                _ => {
                    fields.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_malformed_line(line: &[u8]) -> (String, i32) {
        let MalformedFrame { id, error } = RpcFrame::parse_line(line).unwrap_err();
        (id.0.get().to_owned(), error.code)
    }

    #[test]
    fn a_malformed_line_gets_the_matching_error_code_and_its_own_id() {
        assert_eq!(parse_malformed_line(b"{nope"), ("null".into(), RpcError::PARSE));
        assert_eq!(parse_malformed_line(b"\"\xff\""), ("null".into(), RpcError::PARSE));
        assert_eq!(
            parse_malformed_line(br#"["2.0",1,"m"]"#),
            ("null".into(), RpcError::INVALID_REQUEST)
        );
        assert_eq!(
            parse_malformed_line(br#"{"id":7,"method":"m"}"#),
            ("7".into(), RpcError::INVALID_REQUEST)
        );
        assert_eq!(
            parse_malformed_line(br#"{"id":"a","method":1}"#),
            ("\"a\"".into(), RpcError::INVALID_REQUEST)
        );
    }

    #[test]
    fn an_error_displays_the_cause_from_its_data_field() {
        let format_with_data = |data| {
            let error = format!(r#"{{"code":-32603,"message":"Internal error","data":{data}}}"#);
            serde_json::from_str::<RpcError>(&error).unwrap().to_string()
        };
        assert_eq!(format_with_data(r#"{"details":"read-only"}"#), "Internal error: read-only");
        assert_eq!(format_with_data(r#""read-only""#), "Internal error: read-only");
        assert_eq!(format_with_data("[1]"), "Internal error");
    }

    #[test]
    fn a_response_repeats_the_request_id_byte_for_byte() {
        for id_text in ["0", "\"0\"", "1.50", "123456789012345678901234567890"] {
            let line = format!(r#"{{"jsonrpc":"2.0","id":{id_text},"method":"m"}}"#);
            let Ok(RpcFrame::Request { id, .. }) = RpcFrame::parse_line(line.as_bytes()) else {
                panic!("{line} is a request");
            };
            let mut output = Vec::new();
            write_response(&mut output, &id, Ok(&true));
            assert_eq!(
                output,
                format!("{{\"jsonrpc\":\"2.0\",\"id\":{id_text},\"result\":true}}\n").as_bytes()
            );
        }
    }

    #[test]
    fn the_id_of_a_truncated_request_is_read_only_from_the_top_level() {
        assert_eq!(
            FrameHeader::from_prefix(br#"{"id":3,"params":{"a":"cu"#).id.unwrap().as_number(),
            Some(3)
        );
        assert_eq!(FrameHeader::from_prefix(br#"{"params":{"id":3,"a":"cu"#).id, None);
    }

    #[test]
    fn an_id_that_may_be_truncated_is_ignored() {
        assert_eq!(FrameHeader::from_prefix(br#"{"method":"m","id":12"#).id, None);
        assert_eq!(
            FrameHeader::from_prefix("\u{feff}{\"id\":12,".as_bytes()).id.unwrap().as_number(),
            Some(12)
        );
    }

    #[test]
    fn a_malformed_response_fails_its_request() {
        for line in [
            &br#"{"id":7,"result":{}}"#[..],
            br#"{"jsonrpc":"2.0","id":7,"error":null}"#,
            b"{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":\"\xff\"}",
        ] {
            let Ok(RpcFrame::Response { id, outcome: Err(_) }) = RpcFrame::parse_line(line) else {
                panic!("{} is not an error response", line.escape_ascii());
            };
            assert_eq!(id.as_number(), Some(7));
        }
    }
}
