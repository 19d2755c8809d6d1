//! The daemon process: startup, accepting clients, control requests, upgrades and shutdown.

mod accept;
mod control;
mod daemon;
mod doctor;
mod handshake;
mod lifecycle;
mod listener;
mod path_monitor;
mod platform;
mod run_mode;
mod startup;
#[cfg(unix)]
mod unix;
mod upgrade;
#[cfg(windows)]
mod windows;

pub use self::daemon::get_current_build;
pub use self::run_mode::DaemonRunMode;
pub use self::startup::run_daemon;
