//! The errors of the `subagent` tool. Their messages are addressed to the model.

use tokio::task::JoinError;

use crate::session::context::SessionLimitError;
use crate::store::StoreError;

/// The reason that a task could not be passed to a subagent. It becomes the tool's result.
#[derive(Debug, thiserror::Error)]
pub enum SubagentError {
    #[error("An id is 1 to 64 letters, digits, `_` or `-`. Leave it out to start a new subagent.")]
    InvalidName,
    #[error("The id {name} is another agent's. Leave out `id` or `agent`.")]
    AgentMismatch { name: String },
    #[error("Subagents nest at most {limit} deep. Do this yourself.")]
    DepthLimit { limit: usize },
    #[error("{limit} subagents are at work, which is the limit. Wait for one to finish.")]
    CountLimit { limit: usize },
    #[error(transparent)]
    SessionLimit(#[from] SessionLimitError),
    #[error("The subagent cannot be started: {0}")]
    Store(#[from] StoreError),
    #[error("There is no agent {agent_name:?}. Leave `agent` out, or name one of {known_names:?}.")]
    UnknownAgent { agent_name: String, known_names: Vec<String> },
    #[error("The agent {agent_name} could not be started: {cause}")]
    AgentStartup { agent_name: String, cause: String },
    #[error(transparent)]
    TaskPanic(#[from] JoinError),
}

/// The reason that an existing subagent cannot run a turn. It completes "The subagent failed: ".
#[derive(Debug, thiserror::Error)]
pub enum SubagentUnavailableError {
    #[error("it is still at work on another task")]
    Busy,
    #[error("its process has ended, so start a new one")]
    Exited,
}
