//! Classifies the lines that a client sends. Parsing is pure, so it can run on a blocking thread.

use baleen_proto::envelope::{self, ClientEnvelope};
use baleen_proto::lines::BoundedLine;
use baleen_proto::rpc::{MalformedFrame, RpcError, RpcFrame, RpcId};
use serde_json::value::RawValue;

use super::v1::{AcpClientNotification, AcpClientRequest};
use crate::settings::ClientProfile;

/// One parsed line of a client's input.
pub enum IncomingAcpMessage {
    Request {
        id: RpcId,
        request: Box<AcpClientRequest>,
    },
    Notification(AcpClientNotification),
    /// The client's response to a request of the daemon.
    Response {
        id: RpcId,
        outcome: Result<Box<RawValue>, RpcError>,
    },
    /// A malformed frame or an invalid request, which gets `error` as its response.
    Invalid {
        id: RpcId,
        error: RpcError,
    },
    /// A blank line, or an envelope message or notification that is unknown or invalid.
    Ignored,
    /// The end of the client's input.
    End,
}

impl IncomingAcpMessage {
    /// Parses `line`, accepting only the methods and the content that `profile` supports.
    pub fn parse_line(line: BoundedLine, profile: &ClientProfile) -> Self {
        let frame = match &line {
            // The shim terminates every line, so it was killed while it wrote this one.
            BoundedLine::Unterminated(_) => return Self::End,
            BoundedLine::TooLong { head } => RpcFrame::from_oversized_line(head),
            BoundedLine::Complete(line) => match envelope::parse_envelope(line) {
                Some(Ok(ClientEnvelope::End)) => return Self::End,
                Some(Ok(ClientEnvelope::TooLong { head })) => {
                    RpcFrame::from_oversized_line(head.as_bytes())
                }
                Some(_) => return Self::Ignored,
                None if line.trim_ascii().is_empty() => return Self::Ignored,
                None => RpcFrame::parse_line(line),
            },
        };
        match frame {
            Ok(RpcFrame::Request { id, method, params }) => {
                match AcpClientRequest::from_method(&method, params, profile) {
                    Ok(request) => Self::Request { id, request: Box::new(request) },
                    Err(error) => Self::Invalid { id, error },
                }
            }
            Ok(RpcFrame::Notification { method, params }) => {
                AcpClientNotification::from_method(&method, params)
                    .map_or(Self::Ignored, Self::Notification)
            }
            Ok(RpcFrame::Response { id, outcome }) => {
                Self::Response { id, outcome: outcome.map(RawValue::to_owned) }
            }
            Err(MalformedFrame { id, error }) => Self::Invalid { id, error },
        }
    }
}

/// Returns the number of bytes that parsing `line` reads.
pub fn count_line_bytes(line: &BoundedLine) -> usize {
    match line {
        BoundedLine::Complete(bytes)
        | BoundedLine::Unterminated(bytes)
        | BoundedLine::TooLong { head: bytes } => bytes.len(),
    }
}
