//! Determines the lifecycle mode of a stdio server, and completes the connection in that mode.

use std::time::Duration;

use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, DiscoverRequest, DiscoverRequestParams, InitializeRequest,
    ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage, ServerResult,
};
use rmcp::service::{ClientServiceExt, serve_directly};
use rmcp::transport::Transport;
use rmcp::{ClientHandler, ErrorData};

use super::lifecycle::McpLifecycleMode;
use super::stdio::McpStdioTransport;
use crate::mcp::error::{McpError, McpServerFailure};
use crate::mcp::handler::{McpClientService, McpNotificationHandler};
use crate::util::timeout::run_with_timeout;

/// How long to wait for an unknown server's response to `server/discover` before sending `initialize`.
const PROBE_TIMEOUT: Duration = Duration::from_millis(50);

/// The probe timeout for a server that is expected to be stateless, and may be slow to start.
const KNOWN_SERVER_PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The IDs of the negotiator's requests, which are far above those that rmcp assigns.
const PROBE_ID: i64 = 1_000_000_001;
const INITIALIZE_ID: i64 = 1_000_000_002;

/// The transport of a stdio server before its lifecycle mode is known.
pub struct McpVersionNegotiator {
    transport: McpStdioTransport,
    /// Whether the server has responded to the probe as a stateless server, even after the timeout.
    is_stateless: bool,
    /// Whether the probe was sent and has no response yet.
    is_probe_pending: bool,
}

impl McpVersionNegotiator {
    pub fn new(transport: McpStdioTransport) -> Self {
        Self { transport, is_stateless: false, is_probe_pending: false }
    }

    /// Connects to the server. Returns the connection, and the `expected_mode` for its next start.
    ///
    /// A server that ignores the probe is indistinguishable from one that is still starting. So
    /// `initialize` follows after a short timeout, and its response decides: a stateless server
    /// rejects it.
    pub async fn negotiate_protocol(
        mut self,
        handler: McpNotificationHandler,
        expected_mode: Option<McpLifecycleMode>,
    ) -> Result<(McpClientService, McpLifecycleMode), McpError> {
        match expected_mode {
            None => self.send_probe(&handler, PROBE_TIMEOUT).await?,
            Some(McpLifecycleMode::Stateless) => {
                self.send_probe(&handler, KNOWN_SERVER_PROBE_TIMEOUT).await?;
            }
            Some(McpLifecycleMode::Handshake) => {}
        }
        if self.is_stateless {
            return self.start_stateless_service(handler).await;
        }
        let request = ClientRequest::InitializeRequest(InitializeRequest::new(handler.get_info()));
        self.send_request(request, INITIALIZE_ID).await?;
        match self.receive_response(INITIALIZE_ID).await? {
            Ok(result) => self.finish_handshake(handler, result).await,
            Err(_) if self.is_stateless => self.start_stateless_service(handler).await,
            Err(initialize_error) => {
                // A stateless server may reject `initialize` before it responds to the probe.
                let attempt = self.start_stateless_service(handler);
                match run_with_timeout(KNOWN_SERVER_PROBE_TIMEOUT, attempt).await {
                    Ok(Ok(connection)) => Ok(connection),
                    _ => Err(initialize_error.into()),
                }
            }
        }
    }

    /// Sends `server/discover`, and waits up to `timeout` for its response.
    async fn send_probe(
        &mut self,
        handler: &McpNotificationHandler,
        timeout: Duration,
    ) -> Result<(), McpError> {
        let info = handler.get_info();
        let mut probe = DiscoverRequest::new(DiscoverRequestParams::default());
        probe.extensions.insert(RequestMetaObject::with_client_context(
            ProtocolVersion::LATEST,
            info.client_info,
            info.capabilities,
        ));
        self.send_request(ClientRequest::DiscoverRequest(probe), PROBE_ID).await?;
        self.is_probe_pending = true;
        match run_with_timeout(timeout, self.receive_response(PROBE_ID)).await {
            Ok(Err(error)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn start_stateless_service(
        mut self,
        handler: McpNotificationHandler,
    ) -> Result<(McpClientService, McpLifecycleMode), McpError> {
        // rmcp would reject a late response to the probe as an invalid response to its own request.
        if self.is_probe_pending {
            let _ = self.receive_response(PROBE_ID).await?;
        }
        let mode = McpLifecycleMode::Stateless;
        Ok((handler.serve_with_lifecycle(self.transport, mode.to_rmcp_mode()).await?, mode))
    }

    async fn finish_handshake(
        self,
        handler: McpNotificationHandler,
        result: ServerResult,
    ) -> Result<(McpClientService, McpLifecycleMode), McpError> {
        let ServerResult::InitializeResult(result) = result else {
            return Err(McpServerFailure::InvalidInitializeResult.into());
        };
        let version = &result.protocol_version;
        if !ProtocolVersion::KNOWN_VERSIONS.contains(version) {
            return Err(McpServerFailure::UnknownProtocolVersion(version.to_string()).into());
        }
        let service = serve_directly(handler, self.transport, Some(result.into()));
        service.notify_initialized().await.map_err(|_| McpError::Closed)?;
        let next_mode = if self.is_stateless {
            McpLifecycleMode::Stateless
        } else {
            McpLifecycleMode::Handshake
        };
        Ok((service, next_mode))
    }

    async fn send_request(&mut self, request: ClientRequest, id: i64) -> Result<(), McpError> {
        let message = ClientJsonRpcMessage::request(request, RequestId::Number(id));
        self.transport.send(message).await.map_err(|_| McpError::Closed)
    }

    /// Reads messages up to the response to request `id`, and records any response to the probe.
    /// The outer result is an error if the transport closes first.
    async fn receive_response(
        &mut self,
        id: i64,
    ) -> Result<Result<ServerResult, ErrorData>, McpError> {
        loop {
            let message = self.transport.receive().await.ok_or(McpError::Closed)?;
            let (response_id, result) = match message {
                ServerJsonRpcMessage::Response(response) => {
                    (Some(response.id), Ok(response.result))
                }
                ServerJsonRpcMessage::Error(response) => (response.id, Err(response.error)),
                _ => continue,
            };
            // Some servers quote a numeric ID.
            let response_id = response_id.and_then(|id| id.to_string().parse().ok());
            if response_id == Some(PROBE_ID) {
                self.is_probe_pending = false;
            }
            if let Ok(ServerResult::DiscoverResult(discovery)) = &result
                && discovery.supported_versions.contains(&ProtocolVersion::LATEST)
            {
                self.is_stateless = true;
            }
            if response_id == Some(id) {
                return Ok(result);
            }
        }
    }
}
