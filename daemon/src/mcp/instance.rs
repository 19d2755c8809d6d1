//! One run of a server: its process or HTTP session, from the start to the exit.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::client::{McpClient, McpToolCallRequest};
use super::config::{McpServerConfig, McpStdioConfig, McpTransportConfig};
use super::error::{McpError, McpServerFailure};
use super::handler::{McpClientService, McpNotificationHandler};
use super::instance_state::{McpInstancePhase, McpInstanceState, McpServerUnavailableReason};
use super::stderr::{McpServerStderr, McpStderrListener};
use super::tool_list::McpServerToolList;
use super::transport::http;
use super::transport::lifecycle::McpLifecycleMode;
use super::transport::process::McpServerProcess;
use super::worker::get_worker_runtime;
use crate::event::ToolOutput;
use crate::util::sync::lock_mutex;
use crate::util::timeout::run_with_timeout;

/// The timeout for connecting and for the first tool list. It allows `npx` or `docker` to download
/// the server first.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// The timeout for each later tool list.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

/// Limits the rate of list requests to a server that announces changes continuously.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(100);

/// The timeout for deleting an HTTP session.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a call whose connection closed waits for the instance to report the cause.
const FAILURE_REPORT_TIMEOUT: Duration = Duration::from_secs(4);

/// The results that instances with one list key cache for later instances.
#[derive(Default)]
pub struct McpDiscoveryCache {
    /// The list of an instance that had received no call, since a call can change the list.
    pub tool_list: Option<Arc<McpServerToolList>>,
    pub lifecycle_mode: Option<McpLifecycleMode>,
}

/// The handle of the task that runs a server once.
pub struct McpServerInstance {
    pub stderr: Arc<McpServerStderr>,
    /// The time at which it connects. Backoff can set this in the future.
    pub start_time: Instant,
    config: Arc<McpServerConfig>,
    discovery_cache: Arc<Mutex<McpDiscoveryCache>>,
    state: watch::Sender<McpInstanceState>,
    has_calls: AtomicBool,
    list_requested: Notify,
    stop_token: CancellationToken,
}

/// The resources that need an asynchronous shutdown when the instance ends.
#[derive(Default)]
struct McpInstanceResources {
    process: Option<McpServerProcess>,
    service_task: Option<JoinHandle<()>>,
}

impl McpServerInstance {
    /// Spawns a task in `tasks` that runs the server from `start_time` until it fails or
    /// `stop_token` is cancelled. `listener` receives its stderr.
    pub fn spawn_instance(
        config: Arc<McpServerConfig>,
        discovery_cache: Arc<Mutex<McpDiscoveryCache>>,
        start_time: Instant,
        tasks: &TaskTracker,
        stop_token: CancellationToken,
        listener: Option<&Arc<McpStderrListener>>,
    ) -> Arc<Self> {
        let instance = Arc::new(Self {
            stderr: Arc::new(McpServerStderr::new(config.clone())),
            start_time,
            config,
            discovery_cache,
            state: watch::Sender::new(McpInstanceState::new(start_time)),
            has_calls: AtomicBool::new(false),
            list_requested: Notify::new(),
            stop_token,
        });
        if let Some(listener) = listener {
            instance.stderr.add_listener(listener);
        }
        tasks.spawn_on(instance.clone().run_instance(), &get_worker_runtime());
        instance
    }

    pub fn get_state(&self) -> McpInstanceState {
        self.state.borrow().clone()
    }

    /// Returns whether the instance is starting or running, and has not been asked to stop.
    pub fn is_alive(&self) -> bool {
        !self.stop_token.is_cancelled() && !self.state.borrow().has_ended()
    }

    /// Waits until `condition` is true or `deadline` has passed, and returns the state at that time.
    pub async fn wait_for_state(
        &self,
        deadline: Instant,
        condition: impl FnMut(&McpInstanceState) -> bool,
    ) -> McpInstanceState {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let mut states = self.state.subscribe();
        let _ = run_with_timeout(timeout, async { states.wait_for(condition).await.is_ok() }).await;
        self.get_state()
    }

    /// Invalidates the tool list, which makes a running instance request it again.
    pub fn refresh_tool_list(&self) {
        self.state.send_modify(|state| {
            if !state.has_ended() {
                state.list_pending_since.get_or_insert_with(Instant::now);
                state.list_invalidation_count += 1;
            }
        });
        self.list_requested.notify_one();
    }

    /// Runs `request` on the worker thread. Dropping the future cancels the call.
    ///
    /// A failed call returns a failed output. The result is an error only if the connection ended.
    pub async fn call_tool(
        &self,
        client: Arc<McpClient>,
        request: McpToolCallRequest,
    ) -> Result<ToolOutput, McpServerUnavailableReason> {
        self.has_calls.store(true, Ordering::Relaxed);
        let config = self.config.clone();
        let task = AbortOnDropHandle::new(get_worker_runtime().spawn(async move {
            match client.call_tool(request).await {
                // The message is also built on the worker, since it can quote a long error.
                Err(McpError::Failed(failure)) => Ok(build_failed_output(&config, &failure)),
                result => result,
            }
        }));
        match task.await {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(McpError::Lost(loss))) => {
                self.state.send_modify(|state| state.connection_loss = Some(loss));
            }
            Ok(Err(_)) => {}
            Err(error) => {
                let failure = McpServerFailure::Transport { cause: error.to_string() };
                return Ok(build_failed_output(&self.config, &failure));
            }
        }
        let deadline = Instant::now() + FAILURE_REPORT_TIMEOUT;
        Err(self
            .wait_for_state(deadline, McpInstanceState::has_ended)
            .await
            .get_unavailable_reason())
    }

    /// Starts the instance's shutdown without waiting for it.
    pub fn request_stop(&self) {
        self.stop_token.cancel();
    }

    pub async fn wait_until_ended(&self) {
        let _ = self.state.subscribe().wait_for(McpInstanceState::has_ended).await;
    }

    /// Runs the server until it fails or is stopped, releases its resources, and publishes the result.
    async fn run_instance(self: Arc<Self>) {
        let mut resources = McpInstanceResources::default();
        let error =
            self.stop_token.run_until_cancelled(self.serve_until_error(&mut resources)).await;
        let cause = match error {
            Some(error) => Some(resources.describe_error(error).await),
            None => None,
        };
        resources.shut_down().await;
        let failure = cause.map(|cause| self.report_failure(&cause).into());
        self.state.send_modify(|state| {
            state.phase = McpInstancePhase::Ended { end_time: Instant::now(), failure };
            state.pid = None;
            state.list_pending_since = None;
        });
    }

    /// Logs `cause`, and returns it redacted and followed by the stderr tail.
    fn report_failure(&self, cause: &str) -> String {
        let cause = self.config.redact_text(cause);
        tracing::warn!("{}", self.config.format_message(&cause));
        let stderr_tail = self.stderr.get_tail().join("\n");
        if stderr_tail.is_empty() {
            return cause;
        }
        format!("{}. Its stderr ended with:\n{stderr_tail}", cause.trim_end_matches('.'))
    }

    /// Connects, and maintains the connection until it fails. Dropping the future closes the transport.
    async fn serve_until_error(self: &Arc<Self>, resources: &mut McpInstanceResources) -> McpError {
        if self.start_time > Instant::now() {
            sleep_until(self.start_time).await;
        }
        let connection = self.connect_transport(&mut resources.process);
        let service = match run_with_timeout(START_TIMEOUT, connection).await {
            Ok(Ok(service)) => service,
            Ok(Err(error)) => return error,
            Err(_) => return McpServerFailure::StartTimeout(START_TIMEOUT).into(),
        };
        let client = Arc::new(McpClient::new(&service, &self.config.transport));
        let close_token = CancellationToken::new();
        let service_ended = CancellationToken::new();
        resources.service_task =
            Some(tokio::spawn(run_service(service, close_token.clone(), service_ended.clone())));
        let _close_guard = close_token.drop_guard();
        let process_exit = async {
            match &mut resources.process {
                Some(process) => process.wait_for_exit().await,
                None => pending().await,
            }
        };
        let mut states = self.state.subscribe();
        let connection_loss = async {
            let state = states.wait_for(|state| state.connection_loss.is_some()).await.ok()?;
            state.connection_loss.clone()
        };
        tokio::select! {
            error = self.maintain_tool_list(&client) => error,
            never = client.subscribe_to_list_changes() => never,
            Some(loss) = connection_loss => McpError::Lost(loss),
            () = service_ended.cancelled() => McpError::Closed,
            () = process_exit => McpError::Closed,
        }
    }

    /// Connects to the server and caches its lifecycle mode. A stdio server is stored in `process`.
    async fn connect_transport(
        self: &Arc<Self>,
        process: &mut Option<McpServerProcess>,
    ) -> Result<McpClientService, McpError> {
        let weak_instance = Arc::downgrade(self);
        let handler = McpNotificationHandler::new(move || {
            if let Some(instance) = weak_instance.upgrade() {
                instance.refresh_tool_list();
            }
        });
        let cached_mode = lock_mutex(&self.discovery_cache).lifecycle_mode;
        let (service, mode) = match &self.config.transport {
            McpTransportConfig::Invalid(error) => return Err(error.clone().into()),
            McpTransportConfig::Http(endpoint) => {
                let env = &self.config.settings.environment.env;
                http::connect_endpoint(endpoint, env, &handler, cached_mode).await?
            }
            McpTransportConfig::Stdio(stdio) => {
                let handshake = Some(McpLifecycleMode::Handshake);
                match self.start_process(stdio, process, &handler, cached_mode).await {
                    // Some old servers exit if their first request is not `initialize`.
                    Err(McpError::Closed) if cached_mode != handshake => {
                        self.start_process(stdio, process, &handler, handshake).await?
                    }
                    result => result?,
                }
            }
        };
        lock_mutex(&self.discovery_cache).lifecycle_mode = Some(mode);
        Ok(service)
    }

    /// Replaces the process in `slot`, if any, with a new one, and negotiates the protocol with it.
    async fn start_process(
        &self,
        stdio: &McpStdioConfig,
        slot: &mut Option<McpServerProcess>,
        handler: &McpNotificationHandler,
        expected_mode: Option<McpLifecycleMode>,
    ) -> Result<(McpClientService, McpLifecycleMode), McpError> {
        if let Some(previous_process) = slot.take() {
            previous_process.stop_tree().await;
            self.stderr.clear_tail();
        }
        let (process, negotiator) =
            McpServerProcess::spawn_server(&self.config, stdio, self.stderr.clone()).await?;
        self.state.send_modify(|state| state.pid = Some(process.get_pid()));
        tokio::select! {
            result = negotiator.negotiate_protocol(handler.clone(), expected_mode) => result,
            () = slot.insert(process).wait_for_exit() => Err(McpError::Closed),
        }
    }

    /// Requests the tool list now and after each invalidation. If a later request fails while the
    /// connection remains usable, the previous list is retained.
    async fn maintain_tool_list(&self, client: &Arc<McpClient>) -> McpError {
        loop {
            let invalidation_count = self.state.borrow().list_invalidation_count;
            let is_first_list = self.state.borrow().tool_list.is_none();
            let timeout = if is_first_list { START_TIMEOUT } else { LIST_TIMEOUT };
            let result = run_with_timeout(timeout, client.list_tools()).await;
            let tool_list = match result.unwrap_or(Err(McpServerFailure::ListTimeout.into())) {
                Ok(tool_list) => Some(Arc::new(tool_list)),
                Err(McpError::Failed(_)) if !is_first_list => None,
                Err(error) => return error,
            };
            if tool_list.is_some() && !self.has_calls.load(Ordering::Relaxed) {
                lock_mutex(&self.discovery_cache).tool_list.clone_from(&tool_list);
            }
            self.state.send_modify(|state| {
                state.phase = McpInstancePhase::Running(client.clone());
                if tool_list.is_some() {
                    state.tool_list = tool_list;
                }
                if state.list_invalidation_count == invalidation_count {
                    state.list_pending_since = None;
                }
            });
            if !is_first_list {
                sleep(MIN_LIST_INTERVAL).await;
            }
            while self.state.borrow().list_invalidation_count == invalidation_count {
                self.list_requested.notified().await;
            }
        }
    }
}

impl McpInstanceResources {
    /// Formats `error`. If a process closed the connection, returns its exit status instead.
    async fn describe_error(&mut self, error: McpError) -> String {
        match (error, &mut self.process) {
            (McpError::Closed, Some(process)) => match process.get_exit_status().await {
                Some(status) => format!("exited ({status})"),
                None => "closed its output".into(),
            },
            (error, _) => error.to_string(),
        }
    }

    /// Stops the process tree, or waits for the HTTP session to be deleted.
    async fn shut_down(self) {
        if let Some(process) = self.process {
            process.stop_tree().await;
        } else if let Some(service_task) = self.service_task {
            let _ = run_with_timeout(SESSION_CLOSE_TIMEOUT, service_task).await;
        }
    }
}

/// Runs `service` until it ends or `close_token` is cancelled, and then cancels `ended_token`.
async fn run_service(
    service: McpClientService,
    close_token: CancellationToken,
    ended_token: CancellationToken,
) {
    let _ended_guard = ended_token.drop_guard();
    let service_token = service.cancellation_token();
    let mut service_exit = pin!(service.waiting());
    if close_token.run_until_cancelled(&mut service_exit).await.is_none() {
        service_token.cancel();
        let _ = service_exit.await;
    }
}

fn build_failed_output(config: &McpServerConfig, failure: &McpServerFailure) -> ToolOutput {
    ToolOutput::from_error(config.format_message(config.redact_text(&failure.to_string())))
}
