//! Subagents, which run the tasks of a session's `subagent` tool.
//!
//! An *internal* subagent is a child session. An *external* one is another ACP agent in a child
//! process.

mod error;
mod external;
mod internal;
pub(super) mod launcher;
mod notice;
pub(super) mod set;
