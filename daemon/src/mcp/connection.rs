//! One client connection's access to the pool, and its `connection`-scoped servers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::config::McpServerConfig;
use super::config_hash::McpConfigHash;
use super::pool::McpPool;
use super::resolve::list_excluded_servers;
use super::server::PooledMcpServer;
use super::stderr::McpStderrListener;
use crate::settings::{ClientSettings, McpScope};
use crate::util::sync::lock_mutex;

/// One connection's handle to the pool. Clones share their servers.
#[derive(Clone)]
pub struct ConnectionMcpServers {
    pub(super) pool: Arc<McpPool>,
    pub(super) settings: Arc<ClientSettings>,
    pub(super) client_stderr: Arc<McpStderrListener>,
    /// The `connection`-scoped servers, by process key.
    connection_scoped: Arc<Mutex<HashMap<McpConfigHash, Arc<PooledMcpServer>>>>,
}

impl McpPool {
    /// Returns the handle of a new connection. `client_stderr` writes a line to the client's stderr.
    pub fn open_connection(
        self: &Arc<Self>,
        settings: Arc<ClientSettings>,
        client_stderr: Arc<McpStderrListener>,
    ) -> ConnectionMcpServers {
        for (name, reason) in list_excluded_servers(&settings) {
            let message = format!("[mcp.{name}] is {reason}");
            tracing::info!("{message}");
            client_stderr(&format!("[config] {message}"));
        }
        ConnectionMcpServers {
            pool: self.clone(),
            settings,
            client_stderr,
            connection_scoped: Arc::default(),
        }
    }
}

impl ConnectionMcpServers {
    /// Stops the `connection`-scoped servers, and waits until they have exited.
    pub async fn stop_servers(&self) {
        let instances: Vec<_> = lock_mutex(&self.connection_scoped)
            .drain()
            .filter_map(|(_, server)| server.close_server())
            .collect();
        for instance in instances {
            instance.wait_until_ended().await;
        }
    }

    /// Returns the server for `config` according to its scope, and counts the caller as a user.
    pub(super) fn acquire_server(&self, config: &Arc<McpServerConfig>) -> Arc<PooledMcpServer> {
        let keys = config.compute_sharing_keys();
        let server = match config.scope {
            McpScope::Session => self.pool.create_server(config, keys),
            McpScope::Connection => {
                let mut servers = lock_mutex(&self.connection_scoped);
                // A client that changes an entry for each session must not accumulate processes.
                servers.retain(|key, server| {
                    *key == keys.process
                        || server.config.name != config.name
                        || server.get_state().user_count > 0
                });
                let entry = servers.entry(keys.process);
                entry.or_insert_with(|| self.pool.create_server(config, keys)).clone()
            }
            McpScope::Daemon => self.pool.get_or_create_daemon_server(config, keys),
        };
        server.add_user();
        server
    }
}
