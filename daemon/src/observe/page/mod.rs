//! Serves the status page, its JSON API and the metrics endpoint on a loopback port.

mod address;
mod api;
mod auth;
mod error;
mod server;

pub use self::error::StatusPageError;
pub use self::server::StatusPage;
