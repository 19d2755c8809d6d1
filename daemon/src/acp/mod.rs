//! The agent side of the Agent Client Protocol (ACP).
//!
//! A [`AcpConnection`] reads one client's frames and owns its session registry. `transport` writes
//! JSON-RPC frames, and `restore` carries a client's state to the next daemon. Only the adapter in
//! `v1` knows the methods and the schema of a protocol version.

mod connection;
mod error;
mod incoming;
mod restore;
mod transport;
mod v1;

pub use self::connection::{AcpConnection, ConnectionObserverFactory, ConnectionShutdownTokens};
pub use self::incoming::IncomingAcpMessage;
