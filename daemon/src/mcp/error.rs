//! The errors of communication with a server.
//!
//! Each message is the predicate of a sentence that starts with the server's name; see
//! [`McpServerConfig::format_message`](super::config::ServerConfig::format_message). The model receives
//! these messages as tool results.

use std::io;
use std::time::Duration;

use rmcp::model::ErrorCode;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ErrorData, ServiceError};
use serde_json::Value;

use crate::http::{HttpConfigError, describe_error};

/// The maximum size of one message from a server.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The code of the error response with which a transport replaces an unreadable response.
pub const DECODE_ERROR_CODE: ErrorCode = ErrorCode(i32::MIN);

const TOKEN_HINT: &str = "Supply a valid token: add the header `Authorization: Bearer TOKEN` to \
    the server's entry in the client, or give its [mcp.NAME] table in config.toml the `url` and a \
    `token_env` that names a variable with the token.";

pub type HttpError = StreamableHttpError<reqwest::Error>;

/// The error of a request, classified by its effect on the connection.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    /// The transport has closed. Only the instance can determine the cause, such as an exit status.
    #[error("closed the connection")]
    Closed,
    /// The connection is unusable, so the instance must end.
    #[error(transparent)]
    Lost(#[from] ConnectionLossCause),
    /// The request failed. An established connection remains usable.
    #[error(transparent)]
    Failed(#[from] McpServerFailure),
}

/// The reason that an HTTP connection is unusable.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectionLossCause {
    #[error("has ended its session. The next call opens a new one.")]
    SessionExpired,
    #[error("refused access (HTTP 401). {TOKEN_HINT}")]
    Unauthorized,
    #[error("cannot be reached: {cause}")]
    Unreachable { cause: String },
}

/// The reason that a server's start or one request failed.
#[derive(Debug, thiserror::Error)]
pub enum McpServerFailure {
    #[error(transparent)]
    InvalidConfig(#[from] McpServerConfigError),
    #[error("could not be started: {0}")]
    Spawn(io::Error),
    #[error("cannot be reached: {0}")]
    HttpSetup(HttpConfigError),
    #[error("did not start in {} s", .0.as_secs())]
    StartTimeout(Duration),
    #[error("does not support a known revision of MCP: {0}")]
    Negotiation(Box<ClientInitializeError>),
    #[error("uses an unknown revision of MCP, {0}")]
    UnknownProtocolVersion(String),
    #[error("sent an invalid response to `initialize`")]
    InvalidInitializeResult,
    /// A token that is forbidden to call one tool may be allowed to call the others.
    #[error("refused access (HTTP 403). {TOKEN_HINT}")]
    Forbidden,
    #[error("returned error {code}: {message}{}", format_error_data(data.as_ref()))]
    ErrorResponse { code: i32, message: String, data: Option<Value> },
    /// The transport could not decode the response.
    #[error("{message}")]
    InvalidResponse { message: String },
    #[error("sent a response before it had the request")]
    UnsolicitedResponse,
    #[error("did not list its tools")]
    ListTimeout,
    #[error("lists more than {max_tools} tools, {max_pages} pages or {} MiB", MAX_MESSAGE_BYTES >> 20)]
    ListTooLarge { max_tools: usize, max_pages: usize },
    #[error(
        "timed out after {} ms, and the call was cancelled, though it may have taken effect. \
         MCP_TOOL_TIMEOUT_MS, or the server's `timeout_ms` in config.toml, sets the limit.",
        .0.as_millis()
    )]
    CallTimeout(Duration),
    #[error("still asked for more input after {0} rounds")]
    TooManyRounds(usize),
    #[error("needs roots or sampling, which Baleen does not offer")]
    UnsupportedInputRequest,
    #[error("asked for more input, but not for which")]
    EmptyInputRequest,
    /// Any other error of rmcp or the HTTP client.
    #[error("failed: {cause}")]
    Transport { cause: String },
}

/// An error in a server's entry or table.
#[derive(Clone, Debug, Hash, thiserror::Error)]
pub enum McpServerConfigError {
    #[error("has both a command and a url in config.toml; remove one")]
    CommandAndUrl,
    #[error("needs a token in {variable}, which the client's environment lacks")]
    MissingToken { variable: String },
    #[error("has no http or https URL")]
    InvalidUrl,
    #[error("has a header with characters that HTTP does not allow")]
    InvalidHeader,
}

impl From<McpServerConfigError> for McpError {
    fn from(error: McpServerConfigError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => error.into(),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed => Self::Closed,
            error => McpServerFailure::Transport { cause: error.to_string() }.into(),
        }
    }
}

impl From<ErrorData> for McpError {
    fn from(ErrorData { code, message, data }: ErrorData) -> Self {
        let message = message.into_owned();
        if code == DECODE_ERROR_CODE {
            return McpServerFailure::InvalidResponse { message }.into();
        }
        McpServerFailure::ErrorResponse { code: code.0, message, data }.into()
    }
}

impl From<ClientInitializeError> for McpError {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::ConnectionClosed(_) => Self::Closed,
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::JsonRpcError(error) => error.into(),
            error => McpServerFailure::Negotiation(error.into()).into(),
        }
    }
}

impl From<DynamicTransportError> for McpError {
    fn from(error: DynamicTransportError) -> Self {
        match error.error.downcast_ref::<HttpError>() {
            // The only error of the stdio transport is a broken pipe.
            None | Some(HttpError::TransportChannelClosed) => Self::Closed,
            Some(HttpError::AuthRequired(_)) => ConnectionLossCause::Unauthorized.into(),
            Some(HttpError::InsufficientScope(_)) => McpServerFailure::Forbidden.into(),
            Some(HttpError::SessionExpired) => ConnectionLossCause::SessionExpired.into(),
            Some(HttpError::Client(error)) if error.is_connect() => {
                ConnectionLossCause::Unreachable { cause: describe_error(error) }.into()
            }
            Some(HttpError::Client(error)) => {
                McpServerFailure::Transport { cause: describe_error(error) }.into()
            }
            Some(error) => McpServerFailure::Transport { cause: error.to_string() }.into(),
        }
    }
}

/// Returns whether `error` reports an unknown HTTP session. The specification requires status 404,
/// but servers built with the official SDKs may send status 400 with this error.
pub fn is_session_expired(error: &ErrorData) -> bool {
    matches!(error.code, ErrorCode(-32000) | ErrorCode::INVALID_REQUEST)
        && error.message.contains("No valid session ID")
}

fn format_error_data(data: Option<&Value>) -> String {
    data.map(|data| format!(" {data}")).unwrap_or_default()
}
