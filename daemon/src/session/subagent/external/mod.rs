//! A subagent that is another ACP agent, configured in `[agents.NAME]`. Baleen is its ACP client.

mod agent;
mod backend;
mod calls;
mod process;
mod turn;

pub use self::backend::ExternalSubagent;
