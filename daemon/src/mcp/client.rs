//! Requests over an established connection, with either transport.

use std::collections::HashSet;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ElicitResult, ElicitationAction,
    ErrorCode, InputRequest, InputRequiredResult, ListToolsRequest, PaginatedRequestParams,
    ProgressToken, RequestMetaObject, ServerResult, SubscriptionFilter,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::time::sleep;

use super::config::McpTransportConfig;
use super::content::McpCallResult;
use super::error::{
    ConnectionLossCause, MAX_MESSAGE_BYTES, McpError, McpServerFailure, is_session_expired,
};
use super::handler::{McpClientService, McpNotificationHandler, ToolProgressSender};
use super::payload::McpPayloadSlot;
use super::tool_list::{MAX_TOOLS, McpServerTool, McpServerToolList, ToolListPage};
use crate::conversation::message::ToolArguments;
use crate::event::ToolOutput;
use crate::util::timeout::{run_with_timeout, wait_for_expiry};

const MAX_PAGES: usize = 1000;

/// Progress restarts a call's timeout, up to a total duration of this multiple of the timeout.
const MAX_TIMEOUT_FACTOR: u32 = 10;

/// The maximum number of requests for one call, which a server extends with input-required results.
const MAX_ROUNDS: usize = 16;

/// The delay before the next round if the server requested no input, and only deferred its result.
const ROUND_DELAY: Duration = Duration::from_millis(100);

/// The delay before a closed subscription is reopened. Proxies close idle streams.
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(10);

/// Sends requests to one running server.
pub struct McpClient {
    peer: Peer<RoleClient>,
    handler: McpNotificationHandler,
    is_http: bool,
}

/// The parameters of one tool call.
pub struct McpToolCallRequest {
    pub tool_name: String,
    /// Shared with the caller, so that only the worker thread copies the arguments.
    pub arguments: Arc<ToolArguments>,
    pub traceparent: Option<String>,
    /// The maximum time without a response or a progress notification.
    pub timeout: Duration,
    pub progress: ToolProgressSender,
}

/// A `tools/call` request that awaits its response. Dropping it before then cancels the request.
struct PendingMcpCall<'a> {
    /// `None` once the response has arrived.
    handle: Option<RequestHandle<RoleClient>>,
    progress_token: ProgressToken,
    handler: &'a McpNotificationHandler,
}

impl McpClient {
    pub fn new(service: &McpClientService, transport: &McpTransportConfig) -> Self {
        Self {
            peer: service.peer().clone(),
            handler: service.service().clone(),
            is_http: matches!(transport, McpTransportConfig::Http(_)),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    /// Returns the negotiated protocol version.
    pub fn get_protocol_version(&self) -> String {
        self.peer.peer_info().map(|info| info.protocol_version.to_string()).unwrap_or_default()
    }

    /// Requests all pages of the server's tool list.
    pub async fn list_tools(&self) -> Result<McpServerToolList, McpError> {
        let mut tools = Vec::new();
        let mut ttl = None;
        let mut byte_count = 0;
        let mut cursor = None;
        let mut seen_cursors = HashSet::new();
        for _ in 0..MAX_PAGES {
            let Some(page) = self.request_page(cursor).await? else {
                return Ok(McpServerToolList::new(tools, ttl));
            };
            let page_ttl = page.ttl_ms.map(|ttl_ms| Duration::from_millis(ttl_ms as u64));
            ttl = ttl.into_iter().chain(page_ttl).min();
            // Some servers end a list with an empty cursor, and restart the list when they receive it.
            cursor = page.next_cursor.filter(|cursor| seen_cursors.insert(cursor.clone()));
            byte_count += page.tools.iter().map(McpServerTool::count_bytes).sum::<usize>();
            byte_count += cursor.as_ref().map_or(0, String::len);
            tools.extend(page.tools);
            if tools.len() > MAX_TOOLS || byte_count > MAX_MESSAGE_BYTES {
                break;
            }
            if cursor.is_none() {
                return Ok(McpServerToolList::new(tools, ttl));
            }
        }
        Err(McpServerFailure::ListTooLarge { max_tools: MAX_TOOLS, max_pages: MAX_PAGES }.into())
    }

    /// Subscribes to changes of the tool list if the server is stateless, since such a server sends
    /// no notification otherwise. The future never completes.
    pub async fn subscribe_to_list_changes<T>(&self) -> T {
        let needs_subscription = self.peer.peer_info().is_some_and(|info| {
            let tools = info.capabilities.tools.as_ref();
            !info.protocol_version.has_initialize()
                && tools.is_some_and(|tools| tools.list_changed == Some(true))
        });
        let build_filter = || SubscriptionFilter::builder().tools_list_changed().build();
        let mut is_resubscription = false;
        while needs_subscription && let Ok(mut changes) = self.peer.listen(build_filter()).await {
            if is_resubscription {
                // The list may have changed between the two subscriptions.
                self.handler.report_list_change();
            }
            is_resubscription = true;
            while let Ok(Some(_)) = changes.next().await {
                self.handler.report_list_change();
            }
            sleep(RESUBSCRIBE_DELAY).await;
        }
        pending().await
    }

    /// Calls a tool, and returns its output. Dropping the future cancels the call.
    pub async fn call_tool(&self, call: McpToolCallRequest) -> Result<ToolOutput, McpError> {
        let McpToolCallRequest { tool_name, arguments, traceparent, timeout, progress } = call;
        let mut meta = RequestMetaObject::new();
        if let Some(traceparent) = traceparent {
            meta.set_traceparent(traceparent);
        }
        let mut round_params = CallToolRequestParams::new(tool_name);
        let total_timeout = timeout * MAX_TIMEOUT_FACTOR;
        let mut total_expiry = pin!(wait_for_expiry(total_timeout));
        for _ in 0..MAX_ROUNDS {
            let params = round_params.clone().with_arguments(ToolArguments::clone(&arguments));
            let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
            let slot = McpPayloadSlot::attach_to_request(&mut request);
            let options = PeerRequestOptions::no_options().with_meta(meta.clone());
            let send_result = self.peer.send_request_with_option(request, options).await;
            let handle = send_result.map_err(|error| self.convert_error(error))?;
            let mut pending_call = PendingMcpCall::new(handle, &self.handler, progress.clone());
            tokio::select! {
                biased;
                stub = pending_call.receive_response() => {
                    stub.map_err(|error| self.convert_error(error))?;
                }
                () = wait_for_idle_timeout(&progress, timeout) => {
                    return Err(McpServerFailure::CallTimeout(timeout).into());
                }
                () = &mut total_expiry => {
                    return Err(McpServerFailure::CallTimeout(total_timeout).into());
                }
            }
            match slot.take_payload()? {
                McpCallResult::Complete(output) => return Ok(output),
                McpCallResult::InputRequired(result) => {
                    prepare_next_round(&mut round_params, result).await?;
                }
            }
        }
        Err(McpServerFailure::TooManyRounds(MAX_ROUNDS).into())
    }

    /// Requests the page at `cursor`. Returns `None` if the server has no further tools.
    async fn request_page(&self, cursor: Option<String>) -> Result<Option<ToolListPage>, McpError> {
        // An empty cursor is valid, but some servers end a list with one and then reject it.
        let is_cursor_empty = cursor.as_ref().is_some_and(String::is_empty);
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let mut request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
        let slot = McpPayloadSlot::<ToolListPage>::attach_to_request(&mut request);
        let stub = match self.peer.send_request(request).await {
            Ok(stub) => stub,
            Err(ServiceError::McpError(error))
                if is_cursor_empty || error.code == ErrorCode::METHOD_NOT_FOUND =>
            {
                return Ok(None);
            }
            Err(error) => return Err(self.convert_error(error)),
        };
        let mut page = slot.take_payload()?;
        page.remove_rejected_tools(&stub);
        Ok(Some(page))
    }

    fn convert_error(&self, error: ServiceError) -> McpError {
        match error {
            ServiceError::McpError(error) if self.is_http && is_session_expired(&error) => {
                ConnectionLossCause::SessionExpired.into()
            }
            error => error.into(),
        }
    }
}

impl<'a> PendingMcpCall<'a> {
    fn new(
        handle: RequestHandle<RoleClient>,
        handler: &'a McpNotificationHandler,
        progress: ToolProgressSender,
    ) -> Self {
        let progress_token = handle.progress_token.clone();
        handler.register_call(progress_token.clone(), progress);
        Self { handle: Some(handle), progress_token, handler }
    }

    async fn receive_response(&mut self) -> Result<ServerResult, ServiceError> {
        let handle = self.handle.as_mut().ok_or(ServiceError::TransportClosed)?;
        let response = (&mut handle.rx).await;
        self.handle = None;
        response.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

impl Drop for PendingMcpCall<'_> {
    fn drop(&mut self) {
        self.handler.unregister_call(&self.progress_token);
        if let Some(handle) = self.handle.take() {
            tokio::spawn(handle.cancel(None));
        }
    }
}

/// Completes once `progress` has not changed for `timeout`.
async fn wait_for_idle_timeout(progress: &ToolProgressSender, timeout: Duration) {
    let mut updates = progress.subscribe();
    while run_with_timeout(timeout, updates.changed()).await.is_ok() {}
}

/// Updates `params` with the responses to an input-required `result`. Baleen cannot show a server's
/// form to the user, so it declines every elicitation.
async fn prepare_next_round(
    params: &mut CallToolRequestParams,
    result: InputRequiredResult,
) -> Result<(), McpServerFailure> {
    let requests = result.input_requests.unwrap_or_default();
    params.request_state = result.request_state;
    params.input_responses = None;
    if requests.is_empty() {
        if params.request_state.is_none() {
            return Err(McpServerFailure::EmptyInputRequest);
        }
        sleep(ROUND_DELAY).await;
    }
    for (name, request) in requests {
        let InputRequest::Elicitation(_) = request else {
            return Err(McpServerFailure::UnsupportedInputRequest);
        };
        let response = serde_json::to_value(ElicitResult::new(ElicitationAction::Decline))
            .expect("an elicitation result has only string keys");
        params.input_responses.get_or_insert_default().insert(name, response);
    }
    Ok(())
}
