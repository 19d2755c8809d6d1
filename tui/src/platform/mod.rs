//! Process groups and termination signals, behind one interface for Unix and Windows.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::{detach_process_group, listen_for_termination};
