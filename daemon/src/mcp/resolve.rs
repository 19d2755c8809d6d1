//! Determines a session's servers from the client's list, `config.toml` and `ACP_MCP_COMMAND`.

use std::path::Path;
use std::sync::Arc;

use super::config::{
    McpHttpConfig, McpServerConfig, McpStdioConfig, McpTransportConfig, is_enabled_for_profile,
    is_same_name,
};
use super::error::McpServerConfigError;
use crate::process::{find_program, resolve_configured_program};
use crate::settings::config::McpConfigTable;
use crate::settings::{ClientSettings, McpScope};
use crate::util::sync::run_blocking_task;

/// A server in the list that a client sends for a session.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientMcpServerEntry {
    pub name: String,
    pub transport: ClientMcpServerTransport,
}

/// The connection parameters of a [`ClientMcpServerEntry`].
#[derive(Clone, PartialEq, Eq)]
pub enum ClientMcpServerTransport {
    Stdio { command: String, args: Vec<String>, env: Vec<(String, String)> },
    Http { url: String, headers: Vec<(String, String)> },
}

/// The servers of a session. Their names are unique.
pub struct ResolvedMcpServers {
    pub configs: Vec<Arc<McpServerConfig>>,
    /// The server of `ACP_MCP_COMMAND`, if only [`is_duplicate`] can determine whether it is
    /// among `configs`.
    pub possible_duplicate: Option<Arc<McpServerConfig>>,
}

/// Returns the servers of a session in `cwd` whose client listed `entries`. It does no I/O.
pub fn resolve_servers(
    settings: &Arc<ClientSettings>,
    entries: Vec<ClientMcpServerEntry>,
    cwd: &Path,
) -> ResolvedMcpServers {
    let default_scope = settings.profile.mcp.default_scope;
    let mut configs = Vec::new();
    for ClientMcpServerEntry { name, transport } in entries {
        configs.push(McpServerConfig::new(
            settings,
            &name,
            transport.into_config(cwd),
            default_scope,
        ));
    }
    for (name, table) in &settings.config.mcp {
        if !configs.iter().any(|config| is_same_name(&config.name, name))
            && is_enabled_for_profile(table, settings.profile, settings)
            && let Some(transport) = build_table_transport(settings, table, cwd)
        {
            configs.push(McpServerConfig::new(settings, name, transport, default_scope));
        }
    }
    let mut needs_file_comparison = false;
    if let Some([command, args @ ..]) = settings.mcp_command.as_deref() {
        let client_cwd = &settings.environment.cwd;
        let command = resolve_configured_program(command, settings, client_cwd);
        let other_commands: Vec<_> =
            configs.iter().filter_map(|config| config.get_command_for_args(args)).collect();
        if !other_commands.contains(&command.as_path()) {
            needs_file_comparison = !other_commands.is_empty();
            let name = command.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let transport =
                McpTransportConfig::Stdio(McpStdioConfig::new(command, args.into(), client_cwd));
            configs.push(McpServerConfig::new(settings, &name, transport, McpScope::Connection));
        }
    }
    deduplicate_names(&mut configs);
    let mut configs: Vec<_> = configs.into_iter().map(Arc::new).collect();
    let possible_duplicate = if needs_file_comparison { configs.pop() } else { None };
    ResolvedMcpServers { configs, possible_duplicate }
}

/// Returns whether one of `others` runs the same executable file as `candidate`, by another path.
pub async fn is_duplicate(
    candidate: Arc<McpServerConfig>,
    others: Vec<Arc<McpServerConfig>>,
) -> bool {
    run_blocking_task(move || {
        let McpTransportConfig::Stdio(stdio) = &candidate.transport else { return false };
        let client = &candidate.settings.environment;
        let find_file = |command: &Path| {
            let search_path = client.env.get_os_str("PATH");
            find_program(command.as_ref(), search_path, &client.cwd).ok()?.canonicalize().ok()
        };
        let Some(file) = find_file(&stdio.command) else { return false };
        let commands = others.iter().filter_map(|other| other.get_command_for_args(&stdio.args));
        commands.filter_map(find_file).any(|other_file| other_file == file)
    })
    .await
}

/// Returns the name of each configured server that the client's profile does not get, with the
/// reason and the fix.
pub fn list_excluded_servers(settings: &ClientSettings) -> impl Iterator<Item = (&str, String)> {
    let profile = settings.profile.name;
    let tables = settings.config.mcp.iter();
    tables
        .filter(|(_, table)| {
            table.defines_server() && !is_enabled_for_profile(table, settings.profile, settings)
        })
        .map(move |(name, _)| {
            let reason = format!(
                "not enabled for profile {profile}; to enable it, add \"{profile}\" to its \
                 `profiles` list in {}",
                settings.config_path.display()
            );
            (name.as_str(), reason)
        })
}

impl ClientMcpServerTransport {
    fn into_config(self, cwd: &Path) -> McpTransportConfig {
        match self {
            Self::Stdio { command, args, env } => McpTransportConfig::Stdio(McpStdioConfig {
                env,
                ..McpStdioConfig::new(command.trim().into(), args, cwd)
            }),
            Self::Http { url, headers } => McpTransportConfig::Http(McpHttpConfig { url, headers }),
        }
    }
}

/// Returns the transport that `table` defines, or `None` if it only configures a client's server.
fn build_table_transport(
    settings: &ClientSettings,
    table: &McpConfigTable,
    cwd: &Path,
) -> Option<McpTransportConfig> {
    Some(match (&table.command, &table.url) {
        (None, None) => return None,
        (Some(command), None) => {
            let command =
                resolve_configured_program(command, settings, settings.get_config_directory());
            McpTransportConfig::Stdio(McpStdioConfig::new(command, table.args.clone(), cwd))
        }
        (None, Some(url)) => {
            McpTransportConfig::Http(McpHttpConfig { url: url.clone(), headers: Vec::new() })
        }
        (Some(_), Some(_)) => McpTransportConfig::Invalid(McpServerConfigError::CommandAndUrl),
    })
}

/// Appends its position to each name that an earlier config has, since calls select a server by name.
fn deduplicate_names(configs: &mut [McpServerConfig]) {
    for index in 1..configs.len() {
        while configs[..index].iter().any(|earlier| earlier.name == configs[index].name) {
            configs[index].name += &format!("-{}", index + 1);
        }
    }
}
