//! The daemon's side of the handshake: reading the hello, and accepting or refusing the client.

use std::io;

use baleen_proto::envelope::{
    ClientEnvelope, DaemonEnvelope, HelloMessage, PROTOCOL_VERSION, parse_envelope, write_envelope,
};
use baleen_proto::lines::{BoundedLine, LineSplitter};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};

use crate::util::sync::offload_task_if_large;

/// The limit is high because a hello contains the restore state of all of its client's sessions.
const MAX_HELLO_BYTES: usize = 256 << 20;

/// Peer attributes read from the OS at accept time, before the hello.
#[derive(Clone, Copy, Default)]
pub struct SocketPeerInfo {
    /// The name of a confinement attribute in which the peer differs from the daemon.
    pub confinement_difference: Option<&'static str>,
    /// A lower bound on the percentage of the daemon's descriptor limit that was in use.
    pub descriptor_percent: u64,
}

/// The peer is in another sandbox than the daemon.
#[derive(Debug, thiserror::Error)]
#[error("the daemon and this client differ in their {attribute}")]
pub struct ConfinementMismatch {
    attribute: &'static str,
}

/// Why the daemon refuses a connection. The message is sent to the client.
#[derive(Debug, thiserror::Error)]
pub enum ClientHandshakeError {
    #[error("the client belongs to another user than the daemon")]
    ForeignUser,
    #[error(
        "the daemon is running out of file descriptors; close some clients, or raise the hard \
         limit (`ulimit -Hn`) and run `baleen restart`"
    )]
    DescriptorsExhausted,
    #[error(
        "the daemon is at its cap of {0} clients; raise `connections` under [limits], and run \
         `baleen restart`"
    )]
    TooManyConnections(usize),
    #[error(transparent)]
    Confined(#[from] ConfinementMismatch),
    #[error("the hello is longer than {} MiB", MAX_HELLO_BYTES >> 20)]
    HelloTooLong,
    #[error("the first line must be a hello")]
    InvalidHello,
}

impl SocketPeerInfo {
    /// Fails if work that the daemon does for this peer would run outside the peer's sandbox.
    pub fn check_confinement(self) -> Result<(), ConfinementMismatch> {
        match self.confinement_difference {
            Some(attribute) => Err(ConfinementMismatch { attribute }),
            None => Ok(()),
        }
    }
}

/// Reads the hello. Returns `None` if the client disconnects before it has sent a complete line.
pub async fn read_hello(
    input: &mut (impl AsyncBufRead + Unpin),
) -> Option<Result<Box<HelloMessage>, ClientHandshakeError>> {
    let line = match LineSplitter::new(MAX_HELLO_BYTES).read_line_async(input).await.ok()?? {
        BoundedLine::Complete(line) => line,
        BoundedLine::TooLong { .. } => return Some(Err(ClientHandshakeError::HelloTooLong)),
        BoundedLine::Unterminated(_) => return None,
    };
    match offload_task_if_large(line.len(), move || parse_envelope(&line)).await {
        Some(Ok(ClientEnvelope::Hello(hello))) => Some(Ok(hello)),
        _ => Some(Err(ClientHandshakeError::InvalidHello)),
    }
}

/// Accepts the hello of `peer`.
pub async fn send_welcome(output: impl AsyncWrite + Unpin, peer: SocketPeerInfo) -> io::Result<()> {
    let welcome = DaemonEnvelope::Welcome {
        protocol: PROTOCOL_VERSION,
        version: baleen_proto::VERSION.into(),
        pid: std::process::id(),
        confined: peer.confinement_difference.is_some(),
    };
    send_envelope(output, &welcome).await
}

/// Logs `error` and sends it to the client. The line fits into the buffer of a new connection, so
/// this does not wait for the client to read.
pub async fn reject_connection(output: impl AsyncWrite + Unpin, error: ClientHandshakeError) {
    tracing::warn!("refused a client: {error}");
    let refusal = DaemonEnvelope::Refused {
        reason: error.to_string(),
        confined: matches!(error, ClientHandshakeError::Confined(_)),
    };
    let _ = send_envelope(output, &refusal).await;
}

async fn send_envelope(
    mut output: impl AsyncWrite + Unpin,
    envelope: &DaemonEnvelope,
) -> io::Result<()> {
    let mut line = Vec::new();
    write_envelope(&mut line, envelope);
    output.write_all(&line).await?;
    output.flush().await
}
