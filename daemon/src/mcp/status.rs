//! The pool's rows and warnings in the status snapshot.

use std::collections::{BTreeMap, HashMap};

use baleen_proto::snapshot::{McpServerSnapshot, StatusWarning, WarningName};
use tokio::time::Instant;

use super::config::McpTransportConfig;
use super::config_hash::McpConfigHash;
use super::instance::McpServerInstance;
use super::instance_state::McpInstancePhase;
use super::pool::McpPool;
use super::server::{MIN_STABLE_UPTIME, PooledMcpServer, PooledMcpServerState};
use super::transport::http::parse_url;
use crate::settings::{McpScope, SettingKeyword};

/// The number of consecutive crashes that raises the `crash-loop` warning.
const CRASH_LOOP_THRESHOLD: u32 = 3;

/// The status of one process or HTTP session.
pub struct McpServerStatus {
    /// The row of the snapshot. The caller sets its `memory_bytes`, since measuring that blocks.
    pub row: McpServerSnapshot,
    /// The number of consecutive crashes, including that of the latest instance.
    crash_count: u32,
    /// Equal for processes that `scope = "daemon"` would replace with one.
    sharing_key: Option<McpConfigHash>,
}

impl McpPool {
    /// Returns the status of each process or HTTP session.
    ///
    /// A session that has not called its server counts as a user of the unused process that would
    /// receive its call. If there is none, all such sessions share one `idle` row.
    pub fn list_server_statuses(&self) -> Vec<McpServerStatus> {
        let mut servers: Vec<_> =
            self.list_servers().into_iter().map(|server| (server.get_state(), server)).collect();
        servers.sort_by_key(|(state, _)| state.instance.is_none());
        let mut statuses: Vec<McpServerStatus> = Vec::new();
        let mut unused_row_indexes = HashMap::new();
        for (state, server) in &servers {
            if state.instance.is_none() || state.get_unused_instance().is_some() {
                let key = (server.keys.list, &server.config.name);
                let index = *unused_row_indexes.entry(key).or_insert(statuses.len());
                if state.instance.is_none()
                    && let Some(status) = statuses.get_mut(index)
                {
                    status.row.users += state.user_count;
                    continue;
                }
            }
            statuses.push(McpServerStatus::from_server(server, state));
        }
        statuses
    }
}

/// Returns the `crash-loop` and `sharable-server` warnings. Set each row's `memory_bytes` first.
pub fn build_warnings(statuses: &[McpServerStatus]) -> Vec<StatusWarning> {
    let mut crash_loops = BTreeMap::new();
    let mut sizes_by_key = BTreeMap::<_, Vec<_>>::new();
    for status in statuses {
        let name = &status.row.name;
        if status.crash_count >= CRASH_LOOP_THRESHOLD {
            crash_loops.insert(name, status);
        }
        if let Some(sharing_key) = status.sharing_key {
            sizes_by_key.entry((name, sharing_key)).or_default().push(status.row.memory_bytes);
        }
    }
    let mut warnings: Vec<_> = crash_loops.into_values().map(build_crash_loop_warning).collect();
    for ((name, _), sizes) in sizes_by_key {
        if sizes.len() > 1 {
            warnings.push(build_sharing_warning(name, &sizes));
        }
    }
    warnings
}

fn build_crash_loop_warning(
    McpServerStatus { row, crash_count, .. }: &McpServerStatus,
) -> StatusWarning {
    let last_line = row.stderr.last().map(|line| format!(": {line}")).unwrap_or_default();
    let message = format!("The MCP server failed {crash_count} times in a row{last_line}");
    StatusWarning::new(WarningName::CrashLoop, &row.name, message)
}

/// Returns the warning for identical processes of server `name`, whose memory in bytes is `sizes`.
fn build_sharing_warning(name: &str, sizes: &[Option<u64>]) -> StatusWarning {
    let saving = match sizes[1..].iter().copied().sum::<Option<u64>>() {
        Some(saved_bytes) => format!("{} MiB", saved_bytes.div_ceil(1 << 20)),
        None => "memory".into(),
    };
    let message = format!(
        "{} identical copies run. If the server keeps no state for a client, scope = \"daemon\" \
         under [mcp.{name}] in config.toml would save {saving}.",
        sizes.len()
    );
    StatusWarning::new(WarningName::SharableServer, name, message)
}

impl McpServerStatus {
    fn from_server(server: &PooledMcpServer, state: &PooledMcpServerState) -> Self {
        let config = &server.config;
        let row = McpServerSnapshot {
            name: config.name.clone(),
            command: format_command(&config.transport),
            scope: config.scope.as_str().into(),
            state: "idle".into(),
            users: state.user_count,
            restarts: state.restart_count,
            ..McpServerSnapshot::default()
        };
        let mut status = Self { row, crash_count: 0, sharing_key: None };
        if let Some(instance) = &state.instance {
            status.add_instance(server, instance, state.crash_count);
        }
        status
    }

    /// Sets the fields that describe `instance`, which was started after `earlier_crash_count` crashes.
    fn add_instance(
        &mut self,
        server: &PooledMcpServer,
        instance: &McpServerInstance,
        earlier_crash_count: u32,
    ) {
        let state = instance.get_state();
        let stable_time = instance.start_time + MIN_STABLE_UPTIME;
        let (state_name, crash_count) = match state.phase {
            McpInstancePhase::Starting => ("starting", earlier_crash_count),
            McpInstancePhase::Running(_) if Instant::now() < stable_time => {
                ("running", earlier_crash_count)
            }
            McpInstancePhase::Running(_) => ("running", 0),
            McpInstancePhase::Ended { failure: None, .. } => ("stopped", 0),
            McpInstancePhase::Ended { end_time, .. } if end_time < stable_time => {
                ("failed", earlier_crash_count + 1)
            }
            McpInstancePhase::Ended { .. } => ("failed", 0),
        };
        self.crash_count = crash_count;
        self.row.state = state_name.into();
        self.row.pid = state.pid;
        self.row.stderr = instance.stderr.get_tail();
        // A server that could not be started has no stderr, so the row shows the error instead.
        if self.row.stderr.is_empty()
            && matches!(state.phase, McpInstancePhase::Ended { failure: Some(_), .. })
        {
            self.row.stderr.push(server.config.format_message(state.get_unavailable_reason()));
        }
        if state.pid.is_some() && server.config.scope != McpScope::Daemon {
            self.sharing_key = Some(server.keys.list);
        }
    }
}

/// Returns the program of a stdio server, or only the origin of a URL, whose path can be a token.
fn format_command(transport: &McpTransportConfig) -> String {
    match transport {
        McpTransportConfig::Stdio(stdio) => stdio.command.display().to_string(),
        McpTransportConfig::Http(endpoint) => {
            parse_url(endpoint).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
        }
        McpTransportConfig::Invalid(_) => String::new(),
    }
}
