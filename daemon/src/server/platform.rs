//! Selects the process and socket implementation of the target platform.

#[cfg(unix)]
pub use super::unix::*;
#[cfg(windows)]
pub use super::windows::*;
