//! `initialize` and `authenticate`: the capabilities and auth methods that the agent advertises.

use std::path::PathBuf;

use agent_client_protocol_schema::{ProtocolVersion, v1 as wire};
use baleen_proto::rpc::RpcError;
use serde::Serialize;

use super::adapter::AcpV1Adapter;
use crate::settings::{ClientProfile, ClientSettings};

const API_KEY_METHOD_ID: &str = "api-key";
const LOGIN_METHOD_ID: &str = "login";
const LOGIN_NAME: &str = "Log in";
const LOGIN_DESCRIPTION: &str = "Store a key for DeepSeek or another model server";

/// The result of `initialize`.
#[derive(Serialize)]
pub struct InitializeResult {
    #[serde(flatten)]
    standard: wire::InitializeResponse,
    #[serde(rename = "capabilities", skip_serializing_if = "Option::is_none")]
    legacy_capabilities: Option<LegacyAgentCapabilities>,
}

/// The capabilities in deepseek-agent-acp's format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LegacyAgentCapabilities {
    streaming: bool,
    tools: bool,
    session_cancellation: bool,
}

/// The value of `_meta.steering`.
#[derive(Serialize)]
struct SteeringCapability {
    supported: bool,
}

/// The value of `_meta["terminal-auth"]`, for clients that predate the `terminal` auth method.
#[derive(Serialize)]
struct LegacyTerminalAuth {
    command: PathBuf,
    args: Vec<String>,
    label: &'static str,
}

pub fn build_initialize_result(
    adapter: &AcpV1Adapter,
    settings: &ClientSettings,
) -> InitializeResult {
    let dialect = adapter.dialect;
    let agent_info = wire::Implementation::new("baleen", baleen_proto::VERSION).title("Baleen");
    let mut standard = wire::InitializeResponse::new(ProtocolVersion::V1).agent_info(agent_info);
    if dialect.advertises_capabilities {
        let steering = SteeringCapability { supported: dialect.supports_steering };
        standard = standard
            .agent_capabilities(build_capabilities(adapter.profile))
            .auth_methods(list_auth_methods(adapter, settings))
            .meta(build_meta("steering", &steering));
    }
    let legacy_capabilities =
        dialect.sends_legacy_capabilities.then_some(LegacyAgentCapabilities {
            streaming: true,
            tools: true,
            session_cancellation: true,
        });
    InitializeResult { standard, legacy_capabilities }
}

/// Handles `authenticate`: reloads the stored keys, and fails if the provider has none.
pub async fn check_credentials(method_id: &str, settings: &ClientSettings) -> Result<(), RpcError> {
    if ![API_KEY_METHOD_ID, LOGIN_METHOD_ID].contains(&method_id) {
        let message = format!("params.methodId is not an auth method; use `{API_KEY_METHOD_ID}`");
        return Err(RpcError::new_invalid_params(message));
    }
    settings.reload_stored_keys().await.map_err(RpcError::new_internal)?;
    match settings.choice.provider.describe_missing_key() {
        Some(message) => Err(RpcError::new(RpcError::AUTH_REQUIRED, message)),
        None => Ok(()),
    }
}

fn build_capabilities(profile: &ClientProfile) -> wire::AgentCapabilities {
    let system_prompt_modes = wire::SessionSystemPromptModeCapabilities::new()
        .override_(wire::SessionSystemPromptOverrideCapabilities::new());
    let mut session_capabilities = wire::SessionCapabilities::new()
        .close(wire::SessionCloseCapabilities::new())
        .system_prompt(wire::SessionSystemPromptCapabilities::new().mode(system_prompt_modes));
    if profile.is_interactive {
        session_capabilities = session_capabilities
            .list(wire::SessionListCapabilities::new())
            .resume(wire::SessionResumeCapabilities::new())
            .fork(wire::SessionForkCapabilities::new())
            .delete(wire::SessionDeleteCapabilities::new())
            .additional_directories(wire::SessionAdditionalDirectoriesCapabilities::new());
    }
    wire::AgentCapabilities::new()
        .load_session(profile.is_interactive)
        .prompt_capabilities(wire::PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(wire::McpCapabilities::new().http(true))
        .session_capabilities(session_capabilities)
}

/// Returns the interactive login, if the client can run it, followed by the API key method.
fn list_auth_methods(adapter: &AcpV1Adapter, settings: &ClientSettings) -> Vec<wire::AuthMethod> {
    let features = adapter.features;
    let legacy_meta =
        features.supports_legacy_terminal_auth.then(|| build_legacy_auth_meta(adapter, settings));
    let mut methods = Vec::new();
    // The type `terminal` may be advertised only to a client that has the capability.
    if features.supports_terminal_auth {
        let login = wire::AuthMethodTerminal::new(LOGIN_METHOD_ID, LOGIN_NAME)
            .description(LOGIN_DESCRIPTION)
            .args(vec!["--login".into()])
            .meta(legacy_meta);
        methods.push(wire::AuthMethod::Terminal(login));
    } else if let Some(legacy_meta) = legacy_meta {
        let login = wire::AuthMethodAgent::new(LOGIN_METHOD_ID, LOGIN_NAME)
            .description(LOGIN_DESCRIPTION)
            .meta(legacy_meta);
        methods.push(wire::AuthMethod::Agent(login));
    }
    let api_key = wire::AuthMethodAgent::new(API_KEY_METHOD_ID, "API key")
        .description("Run `baleen login` in a terminal, or set DEEPSEEK_API_KEY");
    methods.push(wire::AuthMethod::Agent(api_key));
    methods
}

fn build_legacy_auth_meta(adapter: &AcpV1Adapter, settings: &ClientSettings) -> wire::Meta {
    let arguments = settings.environment.flags.to_login_arguments();
    let auth = LegacyTerminalAuth {
        command: adapter.program_directory.join("baleen"),
        args: arguments.iter().map(|argument| argument.to_string_lossy().into()).collect(),
        label: "Baleen login",
    };
    build_meta("terminal-auth", &auth)
}

/// Returns a `_meta` object with one entry, or an empty one if `value` cannot be serialised.
fn build_meta(key: &str, value: &impl Serialize) -> wire::Meta {
    let mut meta = wire::Meta::new();
    if let Ok(value) = serde_json::to_value(value) {
        meta.insert(key.to_owned(), value);
    }
    meta
}
