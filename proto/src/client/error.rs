//! The errors of the ACP client.

use agent_client_protocol_schema::ProtocolVersion;

use crate::lines::MAX_FRAME_BYTES;
use crate::rpc::RpcError;

/// Why a request to an agent produced no result.
#[derive(Debug, thiserror::Error)]
pub enum AcpClientError {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error("the agent went away before it answered")]
    Disconnected,
    #[error("the agent's answer is not of the shape that ACP describes")]
    InvalidResponse,
    #[error("the agent sent a frame of more than {} MiB", MAX_FRAME_BYTES >> 20)]
    FrameTooLong,
    #[error("the agent speaks version {0} of ACP, and Baleen speaks version 1")]
    UnsupportedVersion(ProtocolVersion),
    #[error("the request holds a path that is not Unicode, which ACP cannot carry")]
    NonUnicodePath,
}
