//! Classifies the lines that a client sends through the shim.
//!
//! The daemon must respond to exactly the lines that are classified as requests here.

use crate::envelope::{ClientEnvelope, ENVELOPE_PREFIX, write_envelope};
use crate::lines::BoundedLine;
use crate::rpc::{MalformedFrame, RpcFrame, RpcId};

/// The notifications that cancel an earlier request.
const CANCELLATION_METHODS: [&str; 2] = ["session/cancel", "$/cancel_request"];

/// The kind of a line from the client, which determines whether the shim retains it.
#[derive(Debug)]
pub enum OutgoingLineKind {
    /// A line to which the daemon responds with this id, possibly with an error.
    Request(RpcId),
    /// A notification that cancels an earlier request.
    Cancellation,
    Other,
}

impl OutgoingLineKind {
    /// Returns the kind of `line`, and the bytes to send to the daemon for it.
    pub fn classify_line(line: BoundedLine) -> (Self, Vec<u8>) {
        match line {
            BoundedLine::Complete(mut line) | BoundedLine::Unterminated(mut line) => {
                // The line is invalid JSON either way, and must not be parsed as an envelope message.
                if line.first() == Some(&ENVELOPE_PREFIX) {
                    line[0] = b'?';
                }
                let kind = if line.trim_ascii().is_empty() {
                    Self::Other
                } else {
                    Self::from_frame(RpcFrame::parse_line(&line))
                };
                line.push(b'\n');
                (kind, line)
            }
            BoundedLine::TooLong { head } => {
                let head = String::from_utf8_lossy(&head).into_owned();
                let kind = Self::from_frame(RpcFrame::from_oversized_line(head.as_bytes()));
                let mut line = Vec::new();
                write_envelope(&mut line, &ClientEnvelope::TooLong { head });
                (kind, line)
            }
        }
    }

    fn from_frame(frame: Result<RpcFrame, MalformedFrame>) -> Self {
        match frame {
            Ok(RpcFrame::Request { id, .. }) | Err(MalformedFrame { id, .. }) => Self::Request(id),
            Ok(RpcFrame::Notification { method, .. })
                if CANCELLATION_METHODS.contains(&&*method) =>
            {
                Self::Cancellation
            }
            Ok(RpcFrame::Notification { .. } | RpcFrame::Response { .. }) => Self::Other,
        }
    }
}
