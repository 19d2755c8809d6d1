//! The servers of one session: its tool set for each turn, and its calls.

use std::path::Path;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;

use super::client::{McpClient, McpToolCallRequest};
use super::config::McpServerConfig;
use super::config_hash::McpConfigHash;
use super::connection::ConnectionMcpServers;
use super::instance::McpServerInstance;
use super::instance_state::{McpInstancePhase, McpInstanceState, McpServerUnavailableReason};
use super::resolve::{ClientMcpServerEntry, ResolvedMcpServers, is_duplicate, resolve_servers};
use super::server::PooledMcpServer;
use super::stderr::McpStderrListener;
use super::tool_names::{McpToolSource, ToolNamingPolicy, assign_tool_names};
use super::tool_set::{McpTool, McpToolSet};
use crate::conversation::message::ToolArguments;
use crate::event::{DisplayContent, EventEmitter, SessionEvent, ToolOutput, TurnWaitReason};
use crate::util::sync::{lock_mutex, offload_task_if_large};

/// How long a turn waits for a tool list if an older one is available.
const LIST_REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a turn waits for a tool list if none is available.
pub const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(30);

/// The note for the model that precedes the first result of a restarted server.
const RESTART_NOTE: &str = "was started afresh, and has lost any state from earlier calls";

/// The servers of one session and its subagents. Dropping it releases them.
pub struct SessionMcpServers {
    connection: ConnectionMcpServers,
    members: Vec<SessionMcpServer>,
    /// A server that the first turn adds as `deferred_member`, unless it duplicates one of `members`.
    possible_duplicate: Option<Arc<McpServerConfig>>,
    deferred_member: OnceCell<Option<SessionMcpServer>>,
    is_restored: bool,
    is_released: AtomicBool,
}

/// The identity of a tool call in its turn.
pub struct McpCallContext<'a> {
    /// The ID of the model's tool call.
    pub id: &'a str,
    pub events: &'a EventEmitter,
    pub traceparent: Option<String>,
}

/// One session's use of a server that other sessions may share.
struct SessionMcpServer {
    server: Arc<PooledMcpServer>,
    /// This session's name, timeout and tool filter for the server.
    config: Arc<McpServerConfig>,
    /// The instance whose tool list the first turn waits for.
    listing_instance: Mutex<Option<Arc<McpServerInstance>>>,
    /// The instance whose state the history reflects. It dangles if another daemon ran that instance.
    last_called_instance: Mutex<Option<Weak<McpServerInstance>>>,
}

impl ConnectionMcpServers {
    /// Acquires the servers of a session in `cwd` whose client listed `entries`, without waiting.
    ///
    /// `is_restored` specifies that the session had servers earlier, whose state is lost.
    pub fn open_session(
        &self,
        entries: Vec<ClientMcpServerEntry>,
        cwd: &Path,
        is_restored: bool,
    ) -> SessionMcpServers {
        let ResolvedMcpServers { configs, possible_duplicate } =
            resolve_servers(&self.settings, entries, cwd);
        let mut servers = SessionMcpServers {
            connection: self.clone(),
            members: Vec::new(),
            possible_duplicate,
            deferred_member: OnceCell::new(),
            is_restored,
            is_released: AtomicBool::new(false),
        };
        servers.members =
            configs.into_iter().map(|config| servers.acquire_member(config)).collect();
        servers
    }
}

impl SessionMcpServers {
    /// Returns the tools for a turn. While the caller retains the `Arc` and the tools do not change,
    /// later calls return the same one.
    ///
    /// Only the first call waits for missing or stale lists. It emits a notice for each server that
    /// fails or times out.
    pub async fn get_tool_set(&self, events: &EventEmitter) -> Arc<McpToolSet> {
        self.deferred_member.get_or_init(|| self.acquire_deferred_member()).await;
        let mut lists = Vec::new();
        for member in self.iter_members() {
            if lock_mutex(&member.listing_instance).is_some() {
                self.wait_for_prefetched_tool_list(member, events).await;
            } else {
                self.update_tool_list(member, events).await;
            }
            if let Some(list) = member.server.get_tool_list() {
                lists.push((member.config.clone(), list));
            }
        }
        let naming = if self.connection.settings.profile.mcp.uses_bare_tool_names {
            ToolNamingPolicy::BareUnlessAmbiguous
        } else {
            ToolNamingPolicy::Prefixed
        };
        let inputs: Vec<_> = lists
            .iter()
            .map(|(config, list)| (&config.name, &config.filter, list.digest))
            .collect();
        let key = McpConfigHash::from_value((naming, inputs));
        let byte_count = lists.iter().map(|(_, list)| list.byte_count).sum();
        let build_tools = move || {
            let sources = lists.iter().map(|(config, list)| McpToolSource {
                server_name: &config.name,
                filter: &config.filter,
                list,
            });
            assign_tool_names(&Vec::from_iter(sources), naming)
        };
        self.connection.pool.get_or_build_tool_set(key, byte_count, build_tools).await
    }

    /// Calls `tool`, and emits its progress. Dropping the future cancels the call.
    pub async fn call_tool(
        &self,
        tool: &McpTool,
        arguments: &Arc<ToolArguments>,
        context: McpCallContext<'_>,
    ) -> ToolOutput {
        let Some(member) = self.iter_members().find(|member| member.config.name == tool.server)
        else {
            return ToolOutput::from_error(format!("There is no MCP server `{}`.", tool.server));
        };
        match self.call_member(member, tool, arguments, context).await {
            Ok(output) => output,
            Err(reason) => ToolOutput::from_error(member.config.format_message(reason)),
        }
    }

    /// Releases the servers, and waits until the `session`-scoped ones have exited.
    pub async fn release_servers_and_wait(&self) {
        for instance in self.release_servers() {
            instance.wait_until_ended().await;
        }
    }

    /// Releases the servers once, and returns the instances that this stops.
    fn release_servers(&self) -> Vec<Arc<McpServerInstance>> {
        if self.is_released.swap(true, Ordering::Relaxed) {
            return Vec::new();
        }
        self.iter_members()
            .filter_map(|member| self.connection.pool.release_server(&member.server))
            .collect()
    }

    /// Returns the client's stderr if its profile receives the servers' stderr.
    fn get_stderr_listener(&self) -> Option<&Arc<McpStderrListener>> {
        let connection = &self.connection;
        connection.settings.profile.mcp.forwards_stderr.then_some(&connection.client_stderr)
    }

    fn iter_members(&self) -> impl Iterator<Item = &SessionMcpServer> {
        self.members.iter().chain(self.deferred_member.get().and_then(Option::as_ref))
    }

    fn acquire_member(&self, config: Arc<McpServerConfig>) -> SessionMcpServer {
        let server = self.connection.acquire_server(&config);
        SessionMcpServer {
            listing_instance: Mutex::new(server.prefetch_tool_list(self.get_stderr_listener())),
            last_called_instance: Mutex::new(self.is_restored.then(Weak::new)),
            server,
            config,
        }
    }

    async fn acquire_deferred_member(&self) -> Option<SessionMcpServer> {
        let config = self.possible_duplicate.clone()?;
        let others = self.members.iter().map(|member| member.config.clone()).collect();
        if is_duplicate(config.clone(), others).await || self.is_released.load(Ordering::Relaxed) {
            return None;
        }
        Some(self.acquire_member(config))
    }

    /// Waits for the list that was prefetched for `member`, and reports a failure or a timeout.
    async fn wait_for_prefetched_tool_list(
        &self,
        member: &SessionMcpServer,
        events: &EventEmitter,
    ) {
        while let Some(instance) = { lock_mutex(&member.listing_instance).clone() } {
            let has_older_list = member.server.get_tool_list().is_some();
            let timeout = if has_older_list { LIST_REFRESH_TIMEOUT } else { FIRST_LIST_TIMEOUT };
            let state = member.wait_for_tool_list(&instance, timeout, events).await;
            let mut next_instance = None;
            let problem = match &state.phase {
                // The instance belonged to another session, which has closed.
                McpInstancePhase::Ended { failure: None, .. } => {
                    next_instance = member.server.prefetch_tool_list(self.get_stderr_listener());
                    None
                }
                McpInstancePhase::Ended { failure, .. } if state.tool_list.is_none() => {
                    failure.as_deref()
                }
                _ if state.is_tool_list_fetch_idle() => None,
                _ if has_older_list => {
                    Some("did not list its tools in time, so its previous list is used")
                }
                _ => Some("did not start in time, so its tools are unavailable until it does"),
            };
            *lock_mutex(&member.listing_instance) = next_instance;
            if let Some(problem) = problem {
                self.emit_notice(&member.config.format_message(problem), events);
            }
        }
    }

    /// Emits `notice`, and also writes it to the client's stderr, since no user reads a harness
    /// agent's messages and some profiles omit notices.
    fn emit_notice(&self, notice: &str, events: &EventEmitter) {
        events.emit_event(SessionEvent::Notice(notice));
        for line in notice.lines() {
            (self.connection.client_stderr)(&format!("[warning] {line}"));
        }
    }

    /// Waits for a pending refresh of the list of `member`, and starts one for a later turn if due.
    async fn update_tool_list(&self, member: &SessionMcpServer, events: &EventEmitter) {
        let Some(instance) = member.server.get_state().get_live_instance() else {
            // A server without tools receives no call that would restart it.
            if member.server.get_tool_list().is_none() {
                member.server.prefetch_tool_list(self.get_stderr_listener());
            }
            return;
        };
        if instance.get_state().tool_list.is_none() {
            return;
        }
        let state = member.wait_for_tool_list(&instance, LIST_REFRESH_TIMEOUT, events).await;
        if state.is_tool_list_fetch_idle()
            && state.tool_list.is_some_and(|list| list.ttl.is_some() && list.is_stale())
        {
            instance.refresh_tool_list();
        }
    }

    async fn call_member(
        &self,
        member: &SessionMcpServer,
        tool: &McpTool,
        arguments: &Arc<ToolArguments>,
        McpCallContext { id, events, traceparent }: McpCallContext<'_>,
    ) -> Result<ToolOutput, McpServerUnavailableReason> {
        let (instance, client) = self.wait_until_running(member).await?;
        let weak_instance = Arc::downgrade(&instance);
        lock_mutex(&member.last_called_instance).get_or_insert_with(|| weak_instance.clone());

        let (progress, mut progress_updates) = watch::channel(String::new());
        let request = McpToolCallRequest {
            tool_name: tool.name.clone(),
            arguments: Arc::clone(arguments),
            traceparent,
            timeout: member.config.timeout,
            progress,
        };
        let mut call = pin!(instance.call_tool(client, request));
        let mut output = loop {
            tokio::select! {
                biased;
                result = &mut call => break result?,
                Ok(()) = progress_updates.changed() => {
                    let line = progress_updates.borrow_and_update().clone();
                    if !events.is_congested() {
                        events.emit_event(SessionEvent::ToolProgress { id, display: &[DisplayContent::Text(line)] });
                    }
                }
            }
        };

        let previous = lock_mutex(&member.last_called_instance).replace(weak_instance.clone());
        if previous.is_some_and(|previous| !previous.ptr_eq(&weak_instance)) {
            let note = member.config.format_message(RESTART_NOTE);
            let text = output.text;
            output.text =
                offload_task_if_large(text.len(), move || format!("[{note}]\n{text}")).await;
        }
        Ok(output)
    }

    /// Starts the server of `member` if necessary, and waits through any backoff until it accepts calls.
    async fn wait_until_running(
        &self,
        member: &SessionMcpServer,
    ) -> Result<(Arc<McpServerInstance>, Arc<McpClient>), McpServerUnavailableReason> {
        // An instance whose pipes have closed is about to end, and would fail the call.
        if let Some(instance) = member.server.get_state().get_live_instance()
            && let McpInstancePhase::Running(client) = instance.get_state().phase
            && client.is_closed()
        {
            instance.wait_until_ended().await;
        }
        let instance = member
            .server
            .get_instance_for_call(self.get_stderr_listener())
            .ok_or(McpServerUnavailableReason::Stopped)?;
        let timeout = member.config.timeout.max(FIRST_LIST_TIMEOUT);
        let deadline = instance.start_time.max(Instant::now()) + timeout;
        match instance.wait_for_state(deadline, McpInstanceState::has_started).await {
            McpInstanceState { phase: McpInstancePhase::Running(client), .. } => {
                Ok((instance, client))
            }
            state => Err(state.get_unavailable_reason()),
        }
    }
}

impl Drop for SessionMcpServers {
    fn drop(&mut self) {
        self.release_servers();
    }
}

impl SessionMcpServer {
    /// Returns the state of `instance` once its list is settled or has been pending for `timeout`.
    async fn wait_for_tool_list(
        &self,
        instance: &McpServerInstance,
        timeout: Duration,
        events: &EventEmitter,
    ) -> McpInstanceState {
        let state = instance.get_state();
        match state.list_pending_since.map(|pending_since| pending_since + timeout) {
            Some(deadline) if deadline > Instant::now() => {
                events.emit_event(SessionEvent::Waiting(TurnWaitReason::ToolList {
                    server: &self.config.name,
                }));
                instance.wait_for_state(deadline, McpInstanceState::is_tool_list_fetch_idle).await
            }
            _ => state,
        }
    }
}
