//! `baleen sessions`: lists, prints, exports and deletes stored sessions.

mod command;
mod export;
mod list;

pub use self::command::SessionsArgs;
