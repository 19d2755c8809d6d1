//! Finds the daemon, starts it if necessary, and performs the handshake.

pub mod confinement;
mod dial;
mod error;
mod handshake;
mod hash;
mod launch;
mod peer;
mod platform;
pub mod service;
mod service_manager;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use self::dial::{
    DaemonConnection, DaemonStartPolicy, connect_socket, connect_to_daemon, spawn_standalone_daemon,
};
pub use self::error::{DaemonConnectError, DaemonLaunchError};
pub use self::handshake::{ControlAccessLevel, perform_handshake};
pub use self::launch::{READY_MESSAGE, build_daemon_command};
pub use self::peer::PeerCredentials;
pub use self::platform::DaemonAddress;
pub use crate::environment::get_daemon_program;
