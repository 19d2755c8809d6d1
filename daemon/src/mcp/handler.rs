//! Baleen's identity as an MCP client, and its handling of notifications from a server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    ClientCapabilities, ClientConfig, Implementation, ProgressNotificationParam, ProgressToken,
    ProtocolVersion,
};
use rmcp::service::{NotificationContext, RunningService};
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::watch;

use crate::util::sync::lock_mutex;

/// An established connection. Its rmcp task reads the transport.
pub type McpClientService = RunningService<RoleClient, McpNotificationHandler>;

/// The channel of a call's latest progress, formatted as one line.
pub type ToolProgressSender = watch::Sender<String>;

/// Dispatches the notifications of one connection. Clones share their state.
#[derive(Clone)]
pub struct McpNotificationHandler {
    on_list_changed: Arc<dyn Fn() + Send + Sync>,
    progress_senders: Arc<Mutex<HashMap<ProgressToken, ToolProgressSender>>>,
}

impl McpNotificationHandler {
    /// Returns a handler that calls `on_list_changed` when the server's tools may have changed.
    pub fn new(on_list_changed: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_list_changed: Arc::new(on_list_changed), progress_senders: Arc::default() }
    }

    pub fn report_list_change(&self) {
        (self.on_list_changed)();
    }

    /// Forwards the progress notifications for `token` to `sender`.
    pub fn register_call(&self, token: ProgressToken, sender: ToolProgressSender) {
        lock_mutex(&self.progress_senders).insert(token, sender);
    }

    pub fn unregister_call(&self, token: &ProgressToken) {
        lock_mutex(&self.progress_senders).remove(token);
    }
}

impl ClientHandler for McpNotificationHandler {
    fn get_info(&self) -> ClientConfig {
        let implementation = Implementation::new("baleen", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), implementation)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_progress(
        &self,
        params: ProgressNotificationParam,
        _context: NotificationContext<RoleClient>,
    ) {
        if let Some(sender) = lock_mutex(&self.progress_senders).get(&params.progress_token) {
            let total = params.total.map(|total| format!(" of {total}")).unwrap_or_default();
            let message = params.message.map(|text| format!(": {text:.1000}")).unwrap_or_default();
            sender.send_replace(format!("{}{total}{message}", params.progress));
        }
    }

    async fn on_tool_list_changed(&self, _context: NotificationContext<RoleClient>) {
        self.report_list_change();
    }
}
