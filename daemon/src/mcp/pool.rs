//! The daemon-wide registry of servers, and the caches that its sessions share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config::McpServerConfig;
use super::config_hash::{McpConfigHash, McpSharingKeys};
use super::instance::McpServerInstance;
use super::server::{McpServerGroup, PooledMcpServer};
use super::tool_set::{McpTool, McpToolSet};
use crate::settings::McpScope;
use crate::util::sync::{lock_mutex, offload_task_if_large};

/// How long a `daemon`-scoped server keeps running after its last session has released it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The number of groups without a server whose cached tool lists are retained.
const MAX_UNUSED_GROUPS: usize = 256;

/// All MCP servers of the daemon.
#[derive(Default)]
pub struct McpPool {
    /// Every server, oldest first. Dangling references are removed before the vector grows.
    servers: Mutex<Vec<Weak<PooledMcpServer>>>,
    /// The `daemon`-scoped servers, by process key.
    daemon_servers: Mutex<HashMap<McpConfigHash, Arc<PooledMcpServer>>>,
    groups: Mutex<McpServerGroupCache>,
    tool_sets: AsyncMutex<HashMap<McpConfigHash, Weak<McpToolSet>>>,
    tasks: TaskTracker,
    closed: CancellationToken,
}

/// The server groups by list key. Unused groups are evicted in least recently used order.
#[derive(Default)]
struct McpServerGroupCache {
    entries: HashMap<McpConfigHash, CachedMcpServerGroup>,
    use_count: u64,
}

#[derive(Default)]
struct CachedMcpServerGroup {
    group: Arc<McpServerGroup>,
    /// The cache's `use_count` at the last lookup of this group.
    last_use: u64,
}

impl McpPool {
    /// Stops all remaining servers, and waits until they have exited.
    pub async fn stop_servers(&self) {
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn list_servers(&self) -> Vec<Arc<PooledMcpServer>> {
        lock_mutex(&self.servers).iter().filter_map(Weak::upgrade).collect()
    }

    /// Registers a new server without starting it.
    pub(super) fn create_server(
        &self,
        config: &Arc<McpServerConfig>,
        keys: McpSharingKeys,
    ) -> Arc<PooledMcpServer> {
        let group = lock_mutex(&self.groups).get_or_insert_group(keys.list);
        let server = Arc::new(PooledMcpServer::new(
            config.clone(),
            keys,
            group,
            self.tasks.clone(),
            self.closed.clone(),
        ));
        let mut servers = lock_mutex(&self.servers);
        if servers.len() == servers.capacity() {
            servers.retain(|server| server.strong_count() > 0);
            // Doubling the capacity amortises the scan.
            let live_count = servers.len();
            servers.reserve(live_count);
        }
        servers.push(Arc::downgrade(&server));
        server
    }

    /// Returns the `daemon`-scoped server with the process key of `keys`, creating it if necessary.
    pub(super) fn get_or_create_daemon_server(
        &self,
        config: &Arc<McpServerConfig>,
        keys: McpSharingKeys,
    ) -> Arc<PooledMcpServer> {
        let mut servers = lock_mutex(&self.daemon_servers);
        servers.entry(keys.process).or_insert_with(|| self.create_server(config, keys)).clone()
    }

    /// Returns the tool set that `key` identifies, which sessions with the same servers share.
    /// If none exists, calls `build_tools`, whose input has a size of `byte_count`.
    pub(super) async fn get_or_build_tool_set(
        &self,
        key: McpConfigHash,
        byte_count: usize,
        build_tools: impl FnOnce() -> Vec<McpTool> + Send + 'static,
    ) -> Arc<McpToolSet> {
        let mut tool_sets = self.tool_sets.lock().await;
        if let Some(tool_set) = tool_sets.get(&key).and_then(Weak::upgrade) {
            return tool_set;
        }
        let tools = offload_task_if_large(byte_count, build_tools).await;
        let tool_set = Arc::new(McpToolSet::new(tools, byte_count));
        tool_sets.retain(|_, tool_set| tool_set.strong_count() > 0);
        tool_sets.insert(key, Arc::downgrade(&tool_set));
        tool_set
    }

    /// Ends a session's use of `server`. Returns the instance that this stops, if any.
    pub(super) fn release_server(
        self: &Arc<Self>,
        server: &PooledMcpServer,
    ) -> Option<Arc<McpServerInstance>> {
        server.remove_user();
        match server.config.scope {
            McpScope::Session => server.close_server(),
            McpScope::Connection => None,
            McpScope::Daemon => {
                self.schedule_idle_removal(server);
                None
            }
        }
    }

    /// If `server` has no user, removes it after [`IDLE_TIMEOUT`] unless a session acquires it first.
    fn schedule_idle_removal(self: &Arc<Self>, server: &PooledMcpServer) {
        let state = server.get_state();
        if state.user_count > 0 {
            return;
        }
        let key = server.keys.process;
        let Some(idle_server) = lock_mutex(&self.daemon_servers).get(&key).map(Arc::downgrade)
        else {
            return;
        };
        // A session can be dropped after the runtime has shut down.
        let Ok(runtime) = Handle::try_current() else { return };
        let delay = if state.get_live_instance().is_some() { IDLE_TIMEOUT } else { Duration::ZERO };
        let acquire_count = state.acquire_count;
        let pool = self.clone();
        runtime.spawn(async move {
            tokio::time::sleep(delay).await;
            if let Some(server) = idle_server.upgrade()
                && server.get_state().acquire_count == acquire_count
            {
                lock_mutex(&pool.daemon_servers).remove(&key);
            }
        });
    }
}

impl McpServerGroupCache {
    fn get_or_insert_group(&mut self, key: McpConfigHash) -> Arc<McpServerGroup> {
        if !self.entries.contains_key(&key) {
            self.evict_unused_groups();
        }
        self.use_count += 1;
        let entry = self.entries.entry(key).or_default();
        entry.last_use = self.use_count;
        entry.group.clone()
    }

    /// Removes all but the [`MAX_UNUSED_GROUPS`] most recently used groups that have no server.
    fn evict_unused_groups(&mut self) {
        let mut unused: Vec<_> = self
            .entries
            .iter()
            .filter(|(_, entry)| Arc::strong_count(&entry.group) == 1)
            .map(|(key, entry)| (entry.last_use, *key))
            .collect();
        unused.sort_unstable();
        for (_, key) in unused.iter().rev().skip(MAX_UNUSED_GROUPS) {
            self.entries.remove(key);
        }
    }
}
