//! Collects the secrets in a client's settings, for redaction.

use std::sync::Arc;

use baleen_proto::text::trim_invisible_characters;
use secrecy::ExposeSecret;

use super::config::ConfigFile;
use super::env::ClientEnvVars;
use super::provider::ModelProvider;
use crate::redact::SecretRedactor;

/// Returns a redactor for the secrets in `env`, `providers` and `config`. It runs for every new
/// connection, so it must be cheap.
pub fn build_redactor(
    env: &ClientEnvVars,
    providers: &[Arc<ModelProvider>],
    config: &ConfigFile,
) -> SecretRedactor {
    let redactor = SecretRedactor::default();

    for (name, value) in env.iter() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            redactor.add_variable(name, trim_invisible_characters(value));
        }
    }
    let server_variables = config.mcp.values().flat_map(|server| &server.env);
    let agent_variables = config.agents.values().flat_map(|agent| &agent.env);
    for (name, value) in server_variables.chain(agent_variables) {
        redactor.add_variable(name, trim_invisible_characters(value));
    }

    for provider in providers {
        if let Some(key) = provider.get_key() {
            redactor.add_secret(key.expose_secret());
        }
        redactor.add_url_password(provider.url.as_str());
    }
    for server in config.mcp.values() {
        if let Some(token) = server.token_env.as_ref().and_then(|name| env.get_text(name)) {
            redactor.add_secret(token);
        }
        if let Some(url) = &server.url {
            redactor.add_url_password(url);
        }
    }
    if let Some(url) = &config.tracing.endpoint {
        redactor.add_url_password(url);
    }

    let provider_headers = config.providers.values().flat_map(|provider| &provider.headers);
    let server_headers = config.mcp.values().flat_map(|server| &server.headers);
    for (_, value) in provider_headers.chain(server_headers).chain(&config.tracing.headers) {
        redactor.add_credential(value.expose_secret());
    }
    redactor
}
