//! The capabilities of a client that affect what the daemon sends.

use agent_client_protocol_schema::v1 as wire;

/// The features that a client advertised in `initialize`.
#[derive(Clone, Copy)]
pub struct AcpClientFeatures {
    pub reads_files: bool,
    pub writes_files: bool,
    pub has_terminals: bool,
    /// Whether the client can run an auth method of type `terminal`.
    pub supports_terminal_auth: bool,
    /// Whether the client can run a login from `_meta["terminal-auth"]`, which predates that type.
    pub supports_legacy_terminal_auth: bool,
    pub accepts_goose_notifications: bool,
    /// Whether stderr omits the settings summary, and the errors that are also in a response.
    pub is_quiet: bool,
}

impl AcpClientFeatures {
    pub fn from_capabilities(capabilities: &wire::ClientCapabilities) -> Self {
        let get_meta = |key: &str| capabilities.meta.as_ref()?.get(key);
        Self {
            reads_files: capabilities.fs.read_text_file,
            writes_files: capabilities.fs.write_text_file,
            has_terminals: capabilities.terminal,
            supports_terminal_auth: capabilities.auth.terminal,
            supports_legacy_terminal_auth: get_meta("terminal-auth")
                .is_some_and(|value| value == true),
            accepts_goose_notifications: get_meta("goose")
                .is_some_and(|goose| goose["customNotifications"] == true),
            is_quiet: get_meta("baleen/quiet").is_some_and(|value| value == true),
        }
    }
}
