//! Connects to a server over streamable HTTP.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::select_ok;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Url, redirect};
use rmcp::service::ClientServiceExt;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::time::timeout;

use super::http_client::McpHttpClient;
use super::lifecycle::McpLifecycleMode;
use crate::http::build_private_client;
use crate::mcp::config::McpHttpConfig;
use crate::mcp::error::{McpError, McpServerConfigError, McpServerFailure};
use crate::mcp::handler::{McpClientService, McpNotificationHandler};
use crate::settings::ClientEnvVars;

/// How long to wait for an unknown server's response to `server/discover` before also trying
/// `initialize`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

const MAX_REDIRECTS: usize = 5;

/// The limit on concurrent requests. It is high, so that calls to a shared server are not queued.
const MAX_OPEN_REQUESTS: usize = 1024;

/// Connects to `endpoint` with the proxy settings of `env`, trying `expected_mode` first. Returns the
/// connection and the mode that succeeded.
pub async fn connect_endpoint(
    endpoint: &McpHttpConfig,
    env: &ClientEnvVars,
    handler: &McpNotificationHandler,
    expected_mode: Option<McpLifecycleMode>,
) -> Result<(McpClientService, McpLifecycleMode), McpError> {
    let url = parse_url(endpoint).ok_or(McpServerConfigError::InvalidUrl)?;
    let headers = parse_headers(endpoint).ok_or(McpServerConfigError::InvalidHeader)?;
    let transport_config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        .max_concurrent_requests(MAX_OPEN_REQUESTS)
        // rmcp would resend the call, and hide that the server has lost its state.
        .reinit_on_expired_session(false);
    let client =
        build_private_client(env, &url, |builder| builder.redirect(build_redirect_policy()))
            .await
            .map_err(McpServerFailure::HttpSetup)?;
    let connect_in_mode = |mode: McpLifecycleMode| {
        let transport = StreamableHttpClientTransport::with_client(
            McpHttpClient::new(client.clone()),
            transport_config.clone(),
        );
        let service = handler.clone().serve_with_lifecycle(transport, mode.to_rmcp_mode());
        Box::pin(async move { Ok::<_, McpError>((service.await?, mode)) })
    };

    let first_mode = expected_mode.unwrap_or(McpLifecycleMode::Stateless);
    let fallback_mode = match first_mode {
        McpLifecycleMode::Handshake => McpLifecycleMode::Stateless,
        McpLifecycleMode::Stateless => McpLifecycleMode::Handshake,
    };
    let first_timeout = if expected_mode.is_some() { Duration::MAX } else { PROBE_TIMEOUT };
    let mut first_attempt = connect_in_mode(first_mode);
    match timeout(first_timeout, &mut first_attempt).await {
        Ok(Err(McpError::Closed | McpError::Failed(_))) => connect_in_mode(fallback_mode).await,
        Ok(result) => result,
        Err(_) => Ok(select_ok([first_attempt, connect_in_mode(fallback_mode)]).await?.0),
    }
}

/// Returns the URL of `endpoint` if it is a valid `http` or `https` URL.
pub fn parse_url(endpoint: &McpHttpConfig) -> Option<Url> {
    Url::parse(endpoint.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Returns the headers of `endpoint`, marked as sensitive, or `None` if one is invalid.
fn parse_headers(endpoint: &McpHttpConfig) -> Option<HashMap<HeaderName, HeaderValue>> {
    let mut headers = HashMap::new();
    for (name, value) in &endpoint.headers {
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        headers.insert(name.trim().parse().ok()?, value);
    }
    Some(headers)
}

/// Returns a policy that follows redirects only within one origin, since the headers contain tokens.
/// Many servers redirect `/mcp` to `/mcp/`.
fn build_redirect_policy() -> redirect::Policy {
    redirect::Policy::custom(|attempt| match attempt.previous() {
        visited @ [first, ..]
            if visited.len() <= MAX_REDIRECTS && first.origin() == attempt.url().origin() =>
        {
            attempt.follow()
        }
        _ => attempt.stop(),
    })
}
