//! `baleen top`: the live view.
//!
//! [`poller`] queries the daemon on a background thread, [`state`] holds the responses and the
//! user's selections, [`keys`] changes that state, and [`view`] draws it.

mod command;
mod keys;
mod messages;
mod poller;
mod scroll;
mod state;
mod terminal_guard;
#[cfg(test)]
mod tests;
mod view;

pub use self::command::TopArgs;
