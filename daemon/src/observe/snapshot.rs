//! Builds a status snapshot from the live state, the MCP pool, the model accounts and the store.

use std::sync::{Arc, Mutex};

use baleen_proto::home::BaleenHome;
use baleen_proto::snapshot::{
    AccountSnapshot, DaemonSnapshot, SnapshotSelection, StatusSnapshot, StatusWarning, WarningName,
};
use baleen_proto::stored::StoreSummary;

use super::live::LiveDaemonState;
use super::memory::ProcessMemoryCache;
use super::metrics::SessionGaugeCounts;
use super::store_cache::CachedStoreSummary;
use crate::mcp::{self, McpPool, McpServerStatus};
use crate::model::{AccountBalance, ModelClient, ProviderAccountStatus};
use crate::process;
use crate::store::SessionStore;
use crate::util::sync::lock_mutex;

const LOW_BALANCE_USD: f64 = 2.0;
const LOW_BALANCE_CNY: f64 = 15.0;

/// The services that the observer polls for the state that events do not report.
pub struct ObserverDataSources {
    pub home: BaleenHome,
    pub models: Arc<ModelClient>,
    pub pool: Arc<McpPool>,
    pub store: Arc<SessionStore>,
}

/// Everything that one snapshot is built from.
pub(super) struct StatusSnapshotInputs<'a> {
    pub sources: &'a ObserverDataSources,
    pub live: &'a LiveDaemonState,
    pub server_memory: &'a Mutex<ProcessMemoryCache>,
    pub store: &'a CachedStoreSummary,
    pub task_count: usize,
}

impl StatusSnapshotInputs<'_> {
    /// Builds the snapshot for `selection`. It blocks while it measures processes.
    pub fn build_snapshot(
        &self,
        selection: &SnapshotSelection,
    ) -> (StatusSnapshot, SessionGaugeCounts) {
        let limit = selection.limit.unwrap_or(usize::MAX);
        let uptime = self.live.get_uptime();
        let store_summary = &self.store.summary;
        let (mut snapshot, mut counts) = self.live.build_snapshot(selection, uptime);
        snapshot.daemon = DaemonSnapshot {
            pid: std::process::id(),
            version: baleen_proto::VERSION.into(),
            uptime_ms: uptime.as_millis() as u64,
            memory_bytes: process::measure_own_memory(),
            open_descriptors: process::count_own_descriptors(),
            live_tasks: self.task_count,
            store_bytes: store_summary.bytes,
        };
        snapshot.totals.cost_today = store_summary.today.cost;
        snapshot.recent_turns = self.store.recent_turns.iter().take(limit).cloned().collect();

        let accounts = self.sources.models.list_accounts();
        snapshot.accounts = accounts.iter().take(limit).map(build_account_row).collect();
        counts.queued_requests = accounts.iter().map(|account| account.queued_count).sum();
        let servers = self.list_mcp_servers();
        counts.mcp_processes = servers.iter().filter(|server| server.row.pid.is_some()).count();

        let warnings = accounts
            .iter()
            .filter_map(check_balance)
            .chain(mcp::build_warnings(&servers))
            .chain(check_store(store_summary));
        for warning in warnings {
            *counts.warnings.entry(warning.name).or_default() += 1;
            snapshot.warnings.push(warning);
        }
        snapshot.warnings.sort_by_key(|warning| warning.name);
        snapshot.warnings.truncate(limit);
        snapshot.mcp_servers = servers.into_iter().take(limit).map(|server| server.row).collect();
        (snapshot, counts)
    }

    /// Returns the pool's servers with their memory usage, sorted by name.
    fn list_mcp_servers(&self) -> Vec<McpServerStatus> {
        let mut servers = self.sources.pool.list_server_statuses();
        let mut memory = lock_mutex(self.server_memory);
        memory.refresh_entries(&servers.iter().filter_map(|server| server.row.pid).collect());
        for McpServerStatus { row, .. } in &mut servers {
            row.memory_bytes = row.pid.and_then(|pid| memory.get_bytes(pid));
        }
        servers.sort_by(|a, b| (&a.row.name, a.row.pid).cmp(&(&b.row.name, b.row.pid)));
        servers
    }
}

/// Returns the `store-trouble` or `large-store` warning, if one applies.
fn check_store(summary: &StoreSummary) -> Option<StatusWarning> {
    let message = summary.get_warning()?;
    let name =
        if summary.trouble.is_some() { WarningName::StoreTrouble } else { WarningName::LargeStore };
    Some(StatusWarning::new(name, "store", message))
}

/// Returns the `low-balance` warning if the balance of `account` is low in every currency.
fn check_balance(account: &ProviderAccountStatus) -> Option<StatusWarning> {
    if !account.balances.iter().all(is_balance_low) {
        return None;
    }
    let balance = format_balance(account)?;
    let message = format!(
        "The balance is only {balance}. A low balance reduces the request limit, so add credit."
    );
    Some(StatusWarning::new(WarningName::LowBalance, &account.provider, message))
}

fn is_balance_low(balance: &AccountBalance) -> bool {
    let threshold = if balance.currency == "CNY" { LOW_BALANCE_CNY } else { LOW_BALANCE_USD };
    balance.total.trim().parse().is_ok_and(|total: f64| total < threshold)
}

fn build_account_row(account: &ProviderAccountStatus) -> AccountSnapshot {
    AccountSnapshot {
        provider: account.provider.clone(),
        running: account.running_count,
        queued: account.queued_count,
        limit: account.concurrency_limit,
        balance: format_balance(account),
    }
}

/// Formats the balance in each currency, or returns `None` if no balance is known.
fn format_balance(account: &ProviderAccountStatus) -> Option<String> {
    account
        .balances
        .iter()
        .map(|balance| format!("{} {}", balance.total, balance.currency))
        .reduce(|list, amount| format!("{list}, {amount}"))
}
