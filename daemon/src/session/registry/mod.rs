//! The sessions of one connection, independent of any protocol version.
//!
//! A [`ProtocolAdapter`] translates a client's requests into the commands of [`SessionRegistry`],
//! and their results and [`SessionRegistryError`]s into its own wire format.
//!
//! A registered session is *active*, or *dormant* after a daemon restart or an operator's request.
//! A dormant session is only its [`SessionRestoreState`], and the next command for it reactivates it: a
//! harness never opens a replacement.

mod active;
mod adapter;
mod commands;
mod drain;
mod error;
mod prompt_runner;
mod restore_state;
mod session_registry;
mod table;

pub use self::active::ActiveSession;
pub use self::adapter::{PromptCompletion, ProtocolAdapter, SessionEventEncoder};
pub use self::commands::{
    ListSessionsCommand, OpenSessionCommand, OpenSessionTarget, PromptCommand, SteeringOutcome,
};
pub use self::drain::ShutdownDrainState;
pub use self::error::SessionRegistryError;
pub use self::restore_state::SessionRestoreState;
pub use self::session_registry::{SessionOpenProgress, SessionRegistry};
