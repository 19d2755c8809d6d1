//! Caches the memory usage of the MCP servers' process trees.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::process::measure_tree_memory;

const MEASUREMENT_TTL: Duration = Duration::from_secs(3);

/// A process that one refresh does not reach within this time is measured by the next one.
const REFRESH_TIME_LIMIT: Duration = Duration::from_millis(100);

/// The latest measurement of each process tree, by the pid of its root.
///
/// Measuring a tree takes milliseconds, which is too long to repeat for every frame of a view.
#[derive(Default)]
pub struct ProcessMemoryCache(HashMap<u32, MemoryMeasurement>);

struct MemoryMeasurement {
    measured_at: Instant,
    bytes: Option<u64>,
}

impl ProcessMemoryCache {
    /// Evicts every entry but `pids`, and measures the expired ones, oldest first. It blocks.
    pub fn refresh_entries(&mut self, pids: &HashSet<u32>) {
        let start = Instant::now();
        self.0.retain(|pid, _| pids.contains(pid));
        let mut expired = Vec::new();
        for pid in pids {
            let measured_at = self.0.get(pid).map(|measurement| measurement.measured_at);
            if measured_at.is_none_or(|time| time + MEASUREMENT_TTL < start) {
                expired.push((measured_at, *pid));
            }
        }
        expired.sort_unstable();
        for (_, pid) in expired {
            if start.elapsed() >= REFRESH_TIME_LIMIT {
                break;
            }
            let bytes = measure_tree_memory(pid);
            self.0.insert(pid, MemoryMeasurement { measured_at: start, bytes });
        }
    }

    /// Returns the cached memory usage of the process tree of `pid`.
    pub fn get_bytes(&self, pid: u32) -> Option<u64> {
        self.0.get(&pid)?.bytes
    }
}
