//! The configuration of one server: a client's entry merged with the table of the same name.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;

use super::config_hash::{McpConfigHash, McpSharingKeys};
use super::error::McpServerConfigError;
use crate::process::{
    build_base_env, build_child_env, is_launch_specific, resolve_configured_program, set_variable,
};
use crate::settings::config::McpConfigTable;
use crate::settings::{ClientProfile, ClientSettings, McpScope, expand_path};

/// The upper bound of `timeout_ms`, at which multiples of the timeout cannot overflow.
const MAX_TIMEOUT_MS: u64 = 1 << 32;

/// The complete configuration of one server. It does not implement `Debug`, since it contains tokens.
pub struct McpServerConfig {
    pub name: String,
    pub scope: McpScope,
    pub transport: McpTransportConfig,
    /// The timeout of one call.
    pub timeout: Duration,
    pub filter: McpToolFilter,
    pub settings: Arc<ClientSettings>,
}

/// The parameters for connecting to a server.
pub enum McpTransportConfig {
    Stdio(McpStdioConfig),
    Http(McpHttpConfig),
    /// Every start of the server fails with this error.
    Invalid(McpServerConfigError),
}

/// The command that starts a stdio server.
pub struct McpStdioConfig {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// The declared variables. A later one overrides an earlier one of the same name.
    pub env: Vec<(String, String)>,
    /// Patterns for client variables to inherit although they are filtered by default.
    pub pass_env: Vec<String>,
}

/// The endpoint of a streamable HTTP server.
#[derive(Hash)]
pub struct McpHttpConfig {
    pub url: String,
    pub headers: Vec<(String, String)>,
}

/// Glob patterns that select the tools that the model gets. `deny` overrides `allow`.
#[derive(Default, Hash)]
pub struct McpToolFilter {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

impl McpServerConfig {
    /// Merges `transport` with the table `name`, if there is one, and registers the secrets of both
    /// with the client's redactor. The table can override `default_scope`.
    pub fn new(
        settings: &Arc<ClientSettings>,
        name: &str,
        mut transport: McpTransportConfig,
        default_scope: McpScope,
    ) -> Self {
        let empty_table = McpConfigTable::default();
        let table = settings
            .config
            .mcp
            .iter()
            .find_map(|(table_name, table)| is_same_name(table_name, name).then_some(table))
            .unwrap_or(&empty_table);
        // A disabled table still restricts a client's server of its name, but adds nothing to it.
        let merge_result = if is_enabled_for_profile(table, settings.profile, settings) {
            transport.merge_table(table, settings)
        } else {
            Ok(())
        };
        transport.register_secrets(settings);
        if let Err(error) = merge_result {
            transport = McpTransportConfig::Invalid(error);
        }
        let timeout = match table.timeout_ms {
            Some(timeout_ms) => Duration::from_millis(timeout_ms.get().min(MAX_TIMEOUT_MS)),
            None => settings.mcp_tool_timeout,
        };
        Self {
            name: name.trim().into(),
            scope: table.scope.unwrap_or(default_scope),
            transport,
            timeout,
            filter: McpToolFilter { allow: table.allow.clone(), deny: table.deny.clone() },
            settings: settings.clone(),
        }
    }

    /// Formats a sentence that has this server as its subject and continues with `predicate`.
    pub fn format_message(&self, predicate: impl ToString) -> String {
        let predicate = predicate.to_string();
        let period = if predicate.ends_with('.') || predicate.contains('\n') { "" } else { "." };
        format!("The MCP server `{}` {predicate}{period}", self.name)
    }

    /// Masks the secrets of the client and of the server's entry in `text`.
    pub fn redact_text(&self, text: &str) -> String {
        self.settings.redactor.redact_text(text).into_owned()
    }

    /// Builds the complete environment of the server's process.
    pub fn build_environment(&self, stdio: &McpStdioConfig) -> Vec<(OsString, OsString)> {
        let mut env = match self.scope {
            McpScope::Daemon => build_base_env(&self.settings, &stdio.pass_env),
            McpScope::Session | McpScope::Connection => {
                build_child_env(&self.settings, &stdio.pass_env)
            }
        };
        for (name, value) in &stdio.env {
            set_variable(&mut env, name.trim(), value);
        }
        env
    }

    /// Hashes every input that can affect the server's behaviour or identity.
    pub fn compute_sharing_keys(&self) -> McpSharingKeys {
        let client = &self.settings.environment;
        let key = match &self.transport {
            McpTransportConfig::Stdio(stdio) => {
                let McpStdioConfig { command, args, cwd, env: declared_env, .. } = stdio;
                let mut env = self.build_environment(stdio);
                let process = McpConfigHash::from_value((command, args, cwd, client.umask, &env));
                env.retain(|(name, _)| !is_launch_specific(name));
                let list = McpConfigHash::from_value((command, args, cwd, declared_env, &env));
                return McpSharingKeys { process, list };
            }
            McpTransportConfig::Http(endpoint) => {
                let network_variables = client.env.iter().filter(|(name, _)| {
                    let name = name.to_string_lossy().to_ascii_uppercase();
                    name.ends_with("_PROXY") || name.starts_with("SSL_CERT_")
                });
                McpConfigHash::from_value((endpoint, Vec::from_iter(network_variables)))
            }
            McpTransportConfig::Invalid(error) => McpConfigHash::from_value(error),
        };
        McpSharingKeys { process: key, list: key }
    }

    /// Returns the server's command if it is run with `args`. Empty `args` match any.
    pub fn get_command_for_args(&self, args: &[String]) -> Option<&Path> {
        match &self.transport {
            McpTransportConfig::Stdio(stdio) if args.is_empty() || stdio.args == args => {
                Some(&stdio.command)
            }
            _ => None,
        }
    }
}

impl McpTransportConfig {
    fn merge_table(
        &mut self,
        table: &McpConfigTable,
        settings: &ClientSettings,
    ) -> Result<(), McpServerConfigError> {
        match self {
            Self::Stdio(stdio) => stdio.merge_table(table, settings),
            Self::Http(endpoint) => endpoint.merge_table(table, settings)?,
            Self::Invalid(_) => {}
        }
        Ok(())
    }

    fn register_secrets(&self, settings: &ClientSettings) {
        let variables = match self {
            Self::Stdio(stdio) => &stdio.env,
            Self::Http(endpoint) => {
                settings.redactor.add_url_password(&endpoint.url);
                &endpoint.headers
            }
            Self::Invalid(_) => return,
        };
        for (name, value) in variables {
            settings.redactor.add_variable(name, value);
        }
    }
}

impl McpStdioConfig {
    /// Returns a config that declares no variables.
    pub fn new(command: PathBuf, args: Vec<String>, cwd: &Path) -> Self {
        Self { command, args, cwd: cwd.into(), env: Vec::new(), pass_env: Vec::new() }
    }

    /// Adds the `env`, `pass_env` and `cwd` of `table`, unless it defines a different server.
    fn merge_table(&mut self, table: &McpConfigTable, settings: &ClientSettings) {
        let config_directory = settings.get_config_directory();
        let has_other_command = table.command.as_ref().is_some_and(|command| {
            resolve_configured_program(command, settings, config_directory) != self.command
        });
        if table.url.is_some() || has_other_command {
            return;
        }
        self.env.splice(0..0, table.env.clone());
        self.pass_env = table.pass_env.clone();
        if let Some(cwd) = &table.cwd {
            self.cwd = expand_path(cwd, &settings.environment.env, config_directory);
        }
    }
}

impl McpHttpConfig {
    /// Adds the headers and the token of `table`, but only if its `url` is this endpoint's.
    fn merge_table(
        &mut self,
        table: &McpConfigTable,
        settings: &ClientSettings,
    ) -> Result<(), McpServerConfigError> {
        if table.url.as_deref().map(str::trim) != Some(self.url.trim()) {
            return Ok(());
        }
        let mut headers: Vec<_> = table
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), value.expose_secret().into()))
            .collect();
        if let Some(variable) = table.token_env.as_deref().map(str::trim) {
            let Some(token) = settings.environment.env.get_text(variable) else {
                return Err(McpServerConfigError::MissingToken { variable: variable.into() });
            };
            headers.push(("Authorization".into(), format!("Bearer {token}")));
        }
        self.headers.splice(0..0, headers);
        Ok(())
    }
}

/// Returns whether a client of `profile` gets the server and the credentials of `table`.
///
/// A harness agent follows instructions from a chat channel and requests no permission, so by
/// default it gets no server from the user's own config file.
pub fn is_enabled_for_profile(
    table: &McpConfigTable,
    profile: &ClientProfile,
    settings: &ClientSettings,
) -> bool {
    let has_config_flag = settings.environment.flags.config.is_some();
    match &table.profiles {
        Some(profiles) => profiles.contains(&profile),
        None => profile.mcp.includes_user_servers || has_config_flag || !table.defines_server(),
    }
}

/// Compares two server names, ignoring ASCII case and surrounding whitespace.
pub fn is_same_name(left: &str, right: &str) -> bool {
    left.trim().eq_ignore_ascii_case(right.trim())
}
