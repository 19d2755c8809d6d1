//! The metadata of a stored session.
//!
//! The field names of the types that derive `Serialize` are part of the store's format.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::SessionId;
use crate::redact::SecretRedactor;

/// The stored attributes of a session, without its messages.
#[derive(Clone, Debug)]
pub struct SessionRecord {
    pub id: SessionId,
    /// The session that started this one as a subagent.
    pub parent: Option<SessionId>,
    pub profile: String,
    pub cwd: PathBuf,
    pub additional_directories: Vec<PathBuf>,
    pub title: Option<String>,
    pub options: StoredSessionOptions,
    /// The system prompt, which is `None` before the first turn. An empty one is not sent.
    pub system_prompt: Option<String>,
}

/// A session's model, and the options that the user selected. `None` selects the connection's setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSessionOptions {
    pub mode: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// The input for rebuilding the system prompt after `/clear` or a change of directories.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<ClientSystemPrompt>,
}

/// The client's part of the system prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientSystemPrompt {
    pub text: String,
    /// Whether `text` replaces the built-in prompt and the system prompt file. Otherwise it is appended.
    pub replaces: bool,
}

/// The server's token count for a request that contained a prefix of the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenCheckpoint {
    /// The length of the prefix, in messages.
    pub messages: usize,
    pub tokens: u64,
}

/// The client that has a session open.
#[derive(Clone)]
pub struct SessionOwner {
    pub label: String,
    /// The PID of the client's process.
    pub pid: u32,
    /// Finds the client's secrets in the text that is stored.
    pub redactor: Arc<SecretRedactor>,
}
