//! The two ways in which a connection to a server starts.

use rmcp::model::ProtocolVersion;
use rmcp::service::ClientLifecycleMode;

/// The connection lifecycle of a group of protocol versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum McpLifecycleMode {
    /// Versions up to 2025-11-25, in which `initialize` starts a session.
    Handshake,
    /// Versions from 2026-07-28, which have `server/discover` and self-contained requests.
    Stateless,
}

impl McpLifecycleMode {
    pub fn to_rmcp_mode(self) -> ClientLifecycleMode {
        match self {
            Self::Handshake => ClientLifecycleMode::Initialize,
            Self::Stateless => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
            }
        }
    }
}
