//! The stdio and streamable HTTP transports, and the negotiation of the protocol over each.

mod decoder;
pub mod http;
mod http_client;
pub mod lifecycle;
mod negotiation;
pub mod process;
mod stdio;
