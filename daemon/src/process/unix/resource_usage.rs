//! Measures memory and descriptor usage. Every function here blocks.

use rustix::process::{self, Pid};

use super::{descendants, process_table};

/// Returns the bytes of memory used by process `pid` and its descendants, with each shared page
/// divided among the processes that map it.
pub fn measure_tree_memory(pid: u32) -> Option<u64> {
    let root = Pid::from_raw(pid.try_into().ok()?)?;
    descendants::list_tree_processes(vec![root])
        .iter()
        .filter_map(|process| process_table::get_proportional_bytes(process.pid))
        .reduce(|total, bytes| total + bytes)
}

/// Returns the resident size of the calling process, in bytes.
pub fn measure_own_memory() -> Option<u64> {
    process_table::get_resident_bytes(process::getpid())
}

/// Returns the number of file descriptors that the calling process has open.
pub fn count_own_descriptors() -> Option<usize> {
    // The directory listing itself uses one descriptor.
    Some(std::fs::read_dir("/dev/fd").ok()?.count().saturating_sub(1))
}
