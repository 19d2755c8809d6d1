//! The check of each configured server by `baleen doctor`.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::config::{McpServerConfig, is_enabled_for_profile};
use super::instance_state::{McpInstancePhase, McpInstanceState, McpServerUnavailableReason};
use super::pool::McpPool;
use super::resolve::{ResolvedMcpServers, is_duplicate, list_excluded_servers, resolve_servers};
use super::session::FIRST_LIST_TIMEOUT;
use crate::settings::{ClientProfile, ClientSettings, SettingKeyword};

/// The result of checking one server.
pub struct McpServerCheckResult {
    pub name: String,
    /// A summary of the server's tools, or the reason that the profile excludes it.
    pub outcome: Result<String, McpServerCheckError>,
}

/// A server did not list its tools.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct McpServerCheckError {
    /// A sentence that names the server and the cause.
    message: String,
}

/// Starts each server of `config.toml` and `ACP_MCP_COMMAND` in a temporary pool, lists its tools,
/// and stops it.
pub async fn check_servers(settings: &Arc<ClientSettings>) -> Vec<McpServerCheckResult> {
    let ResolvedMcpServers { mut configs, possible_duplicate } =
        resolve_servers(settings, Vec::new(), &settings.environment.cwd);
    if let Some(candidate) = possible_duplicate
        && !is_duplicate(candidate.clone(), configs.clone()).await
    {
        configs.push(candidate);
    }
    let pool = McpPool::default();
    let mut checks = join_all(configs.into_iter().map(|config| check_server(&pool, config))).await;
    pool.stop_servers().await;
    for (name, reason) in list_excluded_servers(settings) {
        checks.push(McpServerCheckResult { name: name.into(), outcome: Ok(reason) });
    }
    checks
}

async fn check_server(pool: &McpPool, config: Arc<McpServerConfig>) -> McpServerCheckResult {
    let outcome = summarize_tools(pool, &config)
        .await
        .map_err(|reason| McpServerCheckError { message: config.format_message(reason) });
    McpServerCheckResult { name: config.name.clone(), outcome }
}

/// Starts the server of `config`, and formats its tool count, protocol version and profiles.
async fn summarize_tools(
    pool: &McpPool,
    config: &Arc<McpServerConfig>,
) -> Result<String, McpServerUnavailableReason> {
    let server = pool.create_server(config, config.compute_sharing_keys());
    let instance = server.get_instance_for_call(None).ok_or(McpServerUnavailableReason::Stopped)?;
    let deadline = Instant::now() + FIRST_LIST_TIMEOUT;
    let state = instance.wait_for_state(deadline, McpInstanceState::is_tool_list_fetch_idle).await;
    let (McpInstancePhase::Running(client), Some(list)) = (&state.phase, &state.tool_list) else {
        return Err(state.get_unavailable_reason());
    };
    let profiles = describe_profiles(&config.settings, &config.name);
    Ok(format!("{} tools, MCP {}{profiles}", list.tools.len(), client.get_protocol_version()))
}

/// Returns a suffix that names the profiles that get the configured server `name`, unless all do.
fn describe_profiles(settings: &ClientSettings, name: &str) -> String {
    let Some(table) = settings.config.mcp.get(name).filter(|table| table.defines_server()) else {
        return String::new();
    };
    let all_profiles = <&ClientProfile>::ALL;
    let enabled_names: Vec<_> = all_profiles
        .iter()
        .filter(|profile| is_enabled_for_profile(table, profile, settings))
        .map(|profile| profile.name)
        .collect();
    if enabled_names.len() == all_profiles.len() {
        return String::new();
    }
    format!("; only for `profiles` {}", enabled_names.join(", "))
}
