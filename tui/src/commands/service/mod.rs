//! `baleen service`: installs the daemon as a systemd or launchd user service.

mod command;
mod definitions;

pub use self::command::ServiceArgs;
