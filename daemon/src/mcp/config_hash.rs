//! The keys that determine which servers can share a process or a tool list.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// A 128-bit hash that identifies a value without retaining its secrets. Each daemon has its own seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct McpConfigHash([u64; 2]);

/// The hashes of one server's config.
#[derive(Clone, Copy)]
pub struct McpSharingKeys {
    /// Equal for servers that can share one process.
    pub process: McpConfigHash,
    /// Equal for servers that differ at most in variables that identify a terminal or a launch.
    pub list: McpConfigHash,
}

impl McpConfigHash {
    pub fn from_value(value: impl Hash) -> Self {
        static SEEDS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        Self(SEEDS.each_ref().map(|seed| seed.hash_one(&value)))
    }
}
