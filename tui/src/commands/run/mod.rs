//! `baleen run`: runs one turn as an ACP client.

mod command;
mod report;

pub use self::command::RunArgs;
