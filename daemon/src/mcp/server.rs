//! A server in the pool, which starts an instance on demand and restarts it with backoff.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config::McpServerConfig;
use super::config_hash::McpSharingKeys;
use super::instance::{McpDiscoveryCache, McpServerInstance};
use super::instance_state::McpInstancePhase;
use super::stderr::McpStderrListener;
use super::tool_list::McpServerToolList;
use crate::util::sync::lock_mutex;

/// The delays between consecutive crashes and the following restarts.
const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();

/// A failure after at least this uptime does not count as a crash, and resets the backoff.
pub const MIN_STABLE_UPTIME: Duration = Duration::from_secs(60);

/// The state that all servers with one list key share.
#[derive(Default)]
pub struct McpServerGroup {
    discovery_cache: Arc<Mutex<McpDiscoveryCache>>,
    /// The last server that was started only to request its tool list.
    discovery_server: Mutex<Weak<PooledMcpServer>>,
}

/// A server that one or more sessions use. Dropping it stops its instance.
pub struct PooledMcpServer {
    pub config: Arc<McpServerConfig>,
    pub keys: McpSharingKeys,
    group: Arc<McpServerGroup>,
    state: Mutex<PooledMcpServerState>,
    tasks: TaskTracker,
    /// Cancelled when the daemon shuts down.
    pool_closed: CancellationToken,
}

/// The current instance and the counters of a [`PooledMcpServer`].
#[derive(Clone, Default)]
pub struct PooledMcpServerState {
    /// The latest instance, which may have ended.
    pub instance: Option<Arc<McpServerInstance>>,
    /// The number of sessions that currently use the server.
    pub user_count: usize,
    /// The number of sessions that have ever used the server.
    pub acquire_count: u64,
    pub call_count: u64,
    pub restart_count: u32,
    /// The number of consecutive crashes before `instance`.
    pub crash_count: u32,
    is_closed: bool,
}

impl PooledMcpServer {
    pub fn new(
        config: Arc<McpServerConfig>,
        keys: McpSharingKeys,
        group: Arc<McpServerGroup>,
        tasks: TaskTracker,
        pool_closed: CancellationToken,
    ) -> Self {
        Self { config, keys, group, state: Mutex::default(), tasks, pool_closed }
    }

    pub fn get_state(&self) -> PooledMcpServerState {
        lock_mutex(&self.state).clone()
    }

    pub fn add_user(&self) {
        let mut state = lock_mutex(&self.state);
        state.user_count += 1;
        state.acquire_count += 1;
    }

    pub fn remove_user(&self) {
        lock_mutex(&self.state).user_count -= 1;
    }

    /// Returns the tool list of this server's instance, or else the one that its group has cached.
    pub fn get_tool_list(&self) -> Option<Arc<McpServerToolList>> {
        let instance = self.get_state().instance;
        let own_list = instance.and_then(|instance| instance.get_state().tool_list);
        own_list.or_else(|| self.group.get_tool_list())
    }

    /// Ensures that a fresh tool list exists or is being requested. Returns the instance that
    /// provides it, or `None` if the cached list is fresh or the server is closed.
    pub fn prefetch_tool_list(
        self: &Arc<Self>,
        listener: Option<&Arc<McpStderrListener>>,
    ) -> Option<Arc<McpServerInstance>> {
        if let Some(instance) = self.get_state().get_live_instance() {
            if let Some(listener) = listener {
                instance.stderr.add_listener(listener);
            }
            return Some(instance);
        }
        if self.group.get_tool_list().is_some_and(|tool_list| !tool_list.is_stale()) {
            return None;
        }
        if let Some(discovery_server) = self.group.get_discovery_server()
            && let Some(instance) = discovery_server.get_state().get_unused_instance()
        {
            if instance.get_state().is_tool_list_fetch_idle() {
                instance.refresh_tool_list();
            }
            return Some(instance);
        }
        *lock_mutex(&self.group.discovery_server) = Arc::downgrade(self);
        self.start_instance(None, listener)
    }

    /// Returns the instance for a call: the live one, an unused one of the group, or a new one.
    /// Returns `None` if the server is closed.
    pub fn get_instance_for_call(
        &self,
        listener: Option<&Arc<McpStderrListener>>,
    ) -> Option<Arc<McpServerInstance>> {
        let instance = match self.get_state().get_live_instance() {
            Some(instance) => instance,
            None => self.start_instance(self.take_unused_instance(), listener)?,
        };
        lock_mutex(&self.state).call_count += 1;
        if let Some(listener) = listener {
            instance.stderr.add_listener(listener);
        }
        Some(instance)
    }

    /// Closes the server and requests its instance to stop. Returns that instance to wait for.
    pub fn close_server(&self) -> Option<Arc<McpServerInstance>> {
        let mut state = lock_mutex(&self.state);
        state.is_closed = true;
        let instance = state.instance.clone()?;
        instance.request_stop();
        Some(instance)
    }

    /// Takes the unused instance of the group's discovery server, if it has this server's process key.
    fn take_unused_instance(&self) -> Option<Arc<McpServerInstance>> {
        let discovery_server = self.group.get_discovery_server()?;
        if discovery_server.keys.process != self.keys.process {
            return None;
        }
        let mut state = lock_mutex(&discovery_server.state);
        state.get_unused_instance()?.stderr.clear_listeners();
        state.instance.take()
    }

    /// Replaces the ended instance, if any, with `unused_instance` or else with a new one.
    fn start_instance(
        &self,
        unused_instance: Option<Arc<McpServerInstance>>,
        listener: Option<&Arc<McpStderrListener>>,
    ) -> Option<Arc<McpServerInstance>> {
        let mut state = lock_mutex(&self.state);
        if state.is_closed || self.pool_closed.is_cancelled() {
            if let Some(instance) = unused_instance {
                instance.request_stop();
            }
            return None;
        }
        let mut start_time = Instant::now();
        if let Some(previous) = &state.instance
            && let McpInstancePhase::Ended { end_time, .. } = previous.get_state().phase
        {
            let has_crashed = end_time < previous.start_time + MIN_STABLE_UPTIME;
            state.crash_count = if has_crashed { state.crash_count + 1 } else { 0 };
            state.restart_count += 1;
            start_time = start_time.max(end_time + get_restart_delay(state.crash_count));
        }
        let instance = unused_instance.unwrap_or_else(|| {
            McpServerInstance::spawn_instance(
                self.config.clone(),
                self.group.discovery_cache.clone(),
                start_time,
                &self.tasks,
                self.pool_closed.child_token(),
                listener,
            )
        });
        Some(state.instance.insert(instance).clone())
    }
}

impl Drop for PooledMcpServer {
    fn drop(&mut self) {
        self.close_server();
    }
}

impl PooledMcpServerState {
    /// Returns the instance if it is starting or running.
    pub fn get_live_instance(&self) -> Option<Arc<McpServerInstance>> {
        self.instance.clone().filter(|instance| instance.is_alive())
    }

    /// Returns the live instance if the server has received no call.
    pub fn get_unused_instance(&self) -> Option<Arc<McpServerInstance>> {
        if self.call_count == 0 { self.get_live_instance() } else { None }
    }
}

impl McpServerGroup {
    fn get_tool_list(&self) -> Option<Arc<McpServerToolList>> {
        lock_mutex(&self.discovery_cache).tool_list.clone()
    }

    fn get_discovery_server(&self) -> Option<Arc<PooledMcpServer>> {
        lock_mutex(&self.discovery_server).upgrade()
    }
}

/// Returns the delay before the restart that follows `crash_count` consecutive crashes.
fn get_restart_delay(crash_count: u32) -> Duration {
    RESTART_BACKOFF.build().take(crash_count as usize).last().unwrap_or(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_restart_delay_doubles_up_to_its_limit() {
        let delays_ms = [0, 1, 2, 5, 10, 10_000].map(|count| get_restart_delay(count).as_millis());
        assert_eq!(delays_ms, [0, 100, 200, 1600, 30_000, 30_000]);
    }
}
