//! Child processes on Unix.

mod descendants;
mod group;
mod helper;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod process_table;
mod resource_usage;
mod watcher;

pub use self::group::ProcessGroup;
pub use self::helper::{build_worker_command, lower_process_priority, prepare_worker_process};
pub use self::resource_usage::{count_own_descriptors, measure_own_memory, measure_tree_memory};
pub use self::watcher::watch_children;
