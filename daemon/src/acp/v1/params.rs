//! The params of client requests, and their parser.
//!
//! The schema crate's request types replace invalid fields with defaults, which would silently drop
//! a malformed MCP entry. These types reject it, and the error locates the field without quoting it.

use std::path::PathBuf;

use agent_client_protocol_schema::v1 as wire;
use baleen_proto::json::{parse_json_lossy, replace_lone_surrogates};
use baleen_proto::rpc::{RpcError, RpcId};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::content::ContentBlocks;
use crate::event::SessionId;

/// The maximum nesting depth of arrays and objects in params.
const MAX_DEPTH: usize = 100;

/// The reason that params cannot be parsed. It never contains a value, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum AcpParamsParseError {
    #[error("params must be an object")]
    NotAnObject,
    #[error("params nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{path} is missing")]
    MissingField { path: String },
    #[error("{path} has the wrong type or value")]
    InvalidField { path: String },
    #[error("cannot parse the request's params")]
    Invalid,
}

/// The params of `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeParams {
    /// Required, although the response is the same for every version.
    #[serde(rename = "protocolVersion")]
    _protocol_version: IgnoredAny,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub client_capabilities: wire::ClientCapabilities,
    #[serde(default, deserialize_with = "deserialize_or_none")]
    pub client_info: Option<ClientInfo>,
}

#[derive(Deserialize)]
pub struct ClientInfo {
    pub name: Option<String>,
}

/// The params of `authenticate`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthenticateParams {
    #[serde(default)]
    pub method_id: String,
}

/// The params of `session/new`, `session/load`, `session/resume` and `session/fork`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenSessionParams {
    pub session_id: Option<SessionId>,
    pub cwd: Option<PathBuf>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub additional_directories: Vec<PathBuf>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub mcp_servers: Vec<McpServerParams>,
    pub system_prompt: Option<SystemPromptParam>,
    #[serde(rename = "_meta", default, deserialize_with = "deserialize_null_as_default")]
    pub meta: OpenSessionMeta,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenSessionMeta {
    pub system_prompt: Option<MetaSystemPrompt>,
    #[serde(default, deserialize_with = "deserialize_or_none")]
    pub session_title: Option<String>,
}

/// The value of `systemPrompt`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum SystemPromptParam {
    /// Text to append, which is an extension of ACP.
    Text(String),
    Standard {
        mode: String,
        content: ContentBlocks,
    },
}

/// The value of `_meta.systemPrompt`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum MetaSystemPrompt {
    Replace(String),
    Append { append: Option<String> },
}

/// One entry of `mcpServers`, with the fields of both transports.
#[derive(Deserialize)]
pub struct McpServerParams {
    pub name: String,
    #[serde(rename = "type")]
    pub transport: Option<String>,
    pub command: Option<String>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub args: Vec<String>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub env: Vec<NameValuePair>,
    pub url: Option<String>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub headers: Vec<NameValuePair>,
}

/// An environment variable or an HTTP header.
#[derive(Deserialize)]
pub struct NameValuePair {
    pub name: String,
    pub value: String,
}

/// The params of `session/list`.
#[derive(Deserialize)]
pub struct ListSessionsParams {
    pub cwd: Option<PathBuf>,
    pub cursor: Option<String>,
    #[serde(rename = "_meta", default, deserialize_with = "deserialize_null_as_default")]
    pub meta: ListSessionsMeta,
}

#[derive(Default, Deserialize)]
pub struct ListSessionsMeta {
    #[serde(rename = "baleen/continuable", default)]
    pub is_continuable_only: bool,
}

/// The params of `session/cancel`, `session/close` and `session/delete`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionIdParams {
    pub session_id: SessionId,
}

/// The params of `$/cancel_request`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IncomingCancelRequestParams {
    pub request_id: RpcId,
}

/// The params of `session/prompt` and `_session/steering`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptParams {
    pub session_id: SessionId,
    pub prompt: ContentBlocks,
    #[serde(rename = "_meta", default, deserialize_with = "deserialize_null_as_default")]
    pub meta: PromptParamsMeta,
}

#[derive(Default, Deserialize)]
pub struct PromptParamsMeta {
    #[serde(default, deserialize_with = "deserialize_or_none")]
    pub traceparent: Option<String>,
}

/// The params of `session/set_config_option`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetConfigOptionParams {
    pub session_id: SessionId,
    pub config_id: String,
    pub value: String,
}

/// The params of `session/set_mode`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetModeParams {
    pub session_id: SessionId,
    pub mode_id: String,
}

impl From<AcpParamsParseError> for RpcError {
    fn from(error: AcpParamsParseError) -> Self {
        Self::new_invalid_params(error)
    }
}

/// Parses `params`, treating absent ones as an empty object.
pub fn parse_params<T: DeserializeOwned>(
    params: Option<&RawValue>,
) -> Result<T, AcpParamsParseError> {
    let json = params.map_or("{}", RawValue::get);
    if !json.starts_with('{') {
        return Err(AcpParamsParseError::NotAnObject);
    }
    if exceeds_max_depth(json) {
        return Err(AcpParamsParseError::TooDeep);
    }
    parse_json_lossy(json.as_bytes()).map_err(|_| locate_invalid_field::<T>(json))
}

/// Parses `json` again with path tracking, which is slow, and returns an error that names the
/// invalid field. serde's own message would quote the value.
fn locate_invalid_field<T: DeserializeOwned>(json: &str) -> AcpParamsParseError {
    let mut bytes = json.as_bytes().to_vec();
    replace_lone_surrogates(&mut bytes);
    let mut deserializer = serde_json::Deserializer::from_slice(&bytes);
    let Err(error) = serde_path_to_error::deserialize::<_, T>(&mut deserializer) else {
        return AcpParamsParseError::Invalid;
    };
    let path = format!("params.{}", error.path());
    let path = path.trim_end_matches('.');
    // serde_json exposes the name of a missing field only in its message.
    let message = error.inner().to_string();
    match message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
        Some((field, _)) => AcpParamsParseError::MissingField { path: format!("{path}.{field}") },
        None => AcpParamsParseError::InvalidField { path: path.into() },
    }
}

/// Returns whether the valid JSON text `json` nests deeper than [`MAX_DEPTH`].
///
/// serde's own recursion limit does not apply to the fields that it skips.
fn exceeds_max_depth(json: &str) -> bool {
    let mut rest = json.as_bytes();
    let mut depth = 0;
    while let Some((&byte, tail)) = rest.split_first() {
        rest = tail;
        match byte {
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => {
                while let Some(index) = memchr::memchr2(b'"', b'\\', rest) {
                    let is_escape = rest[index] == b'\\';
                    rest = &rest[index + 1 + usize::from(is_escape)..];
                    if !is_escape {
                        break;
                    }
                }
            }
            _ => {}
        }
    }
    false
}

fn deserialize_null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Deserialises an informational field, and yields `None` if it has another type.
///
/// A client may use any key of `_meta` for a purpose of its own.
fn deserialize_or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    <&RawValue>::deserialize(deserializer)
        .map(|value| parse_json_lossy(value.get().as_bytes()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_error_message(json: &str) -> Option<String> {
        let params = RawValue::from_string(json.into()).unwrap();
        parse_params::<OpenSessionParams>(Some(&params)).err().map(|error| error.to_string())
    }

    #[test]
    fn an_error_names_the_field_and_omits_its_value() {
        assert_eq!(
            get_error_message(r#"{"mcpServers":[{"name":"a","env":"sk-secret"}]}"#).unwrap(),
            "params.mcpServers[0].env has the wrong type or value"
        );
        assert_eq!(
            get_error_message(r#"{"mcpServers":[{}]}"#).unwrap(),
            "params.mcpServers[0].name is missing"
        );
    }

    #[test]
    fn the_depth_limit_ignores_brackets_in_strings() {
        let nest_arrays = |depth| format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(get_error_message(&nest_arrays(99)), None);
        assert_eq!(get_error_message(&nest_arrays(100)).unwrap(), "params nest more than 100 deep");
        assert_eq!(get_error_message(&format!(r#"{{"x":"\\\"{}"}}"#, "[".repeat(200))), None);
    }
}
