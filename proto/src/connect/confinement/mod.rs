//! Detects and compares the sandboxes of processes, from attributes that the operating system exposes.
//!
//! A client's tools run in the sandbox of its daemon. A daemon therefore serves only clients with
//! the same confinement, and a client that is more confined than its host never starts the shared
//! daemon.

mod attribute;
mod comparison;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(windows)]
mod windows;

pub use self::comparison::{ProcessConfinement, SHARE_SANDBOX, detect_sandbox};
