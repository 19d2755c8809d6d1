//! The current state of every connection and session, derived from their events.
//!
//! Events are applied on the runtime thread, under one lock for each session. Snapshots are built on
//! another thread and hold each lock only briefly, so a token never waits for a whole snapshot.
//!
//! Unless documented otherwise, a `Duration` that denotes a point in time is the daemon's uptime.

mod events;
mod limits;
mod model_call;
mod models;
mod observers;
mod ordering;
mod rate_counter;
mod recent_turns;
mod session;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod timeline;
mod tool_call;
mod turn;
mod warnings;

pub use self::observers::LiveConnectionObserver;
pub use self::state::LiveDaemonState;
