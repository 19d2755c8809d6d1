//! Requests from a session to its user: permission, editor buffers and terminals.

mod broker;
mod client;
mod request;

pub use self::broker::InteractionBroker;
pub use self::client::{
    CommandExit, SessionClient, TerminalCommand, TerminalHandle, TerminalOutput,
};
pub use self::request::{PermissionRequest, PermissionResponse};
