//! A small ACP client, for any agent that is reachable over a pair of byte streams.
//!
//! The client has no background task: it performs I/O only while [`AcpClient::receive_message`] is
//! awaited. Messages therefore arrive in the order in which the agent sent them, and a caller that
//! stops receiving applies backpressure to the agent instead of filling a queue.

mod connection;
mod error;
mod frame;
mod request;

pub use self::connection::{AcpAgentMessage, AcpClient, PendingAcpResponse};
pub use self::error::AcpClientError;
pub use self::request::AcpRequest;
