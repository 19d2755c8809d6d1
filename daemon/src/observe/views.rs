//! The read-only queries that the control socket and the status page share.

use std::sync::{Arc, Mutex};
use std::{fmt, io};

use baleen_proto::snapshot::{SnapshotSelection, StatusSnapshot};
use serde_json::value::{RawValue, to_raw_value};

use super::live::LiveDaemonState;
use super::log::read_tail;
use super::memory::ProcessMemoryCache;
use super::metrics::SessionGaugeCounts;
use super::snapshot::{ObserverDataSources, StatusSnapshotInputs};
use super::store_cache::StoreSummaryCache;
use crate::util::sync::run_blocking_task;

/// A query for the data of one view.
#[derive(Clone)]
pub enum StatusViewQuery {
    Status(SnapshotSelection),
    Session { id: String },
    Log { lines: usize },
}

/// The reason why a [`StatusViewQuery`] failed.
#[derive(Debug, thiserror::Error)]
pub enum StatusViewError {
    #[error("cannot read the log {0}")]
    ReadLog(#[from] io::Error),
    #[error("cannot serialise the response: {0}")]
    Serialize(#[from] serde_json::Error),
}

/// Runs view queries. All work that grows with the number of sessions runs off the runtime thread.
pub struct StatusViewService {
    pub sources: ObserverDataSources,
    live: Arc<LiveDaemonState>,
    server_memory: Mutex<ProcessMemoryCache>,
    store_cache: StoreSummaryCache,
}

impl StatusViewService {
    pub fn new(sources: ObserverDataSources, live: Arc<LiveDaemonState>) -> Self {
        Self {
            sources,
            live,
            server_memory: Mutex::default(),
            store_cache: StoreSummaryCache::default(),
        }
    }

    /// Returns the response to `query` as JSON, which is `null` for a session that is not live.
    pub async fn run_query(
        self: &Arc<Self>,
        query: StatusViewQuery,
    ) -> Result<Box<RawValue>, StatusViewError> {
        match query {
            StatusViewQuery::Status(selection) => {
                self.map_snapshot(selection, |snapshot, _| Ok(to_raw_value(&snapshot)?)).await
            }
            StatusViewQuery::Session { id } => {
                let live = self.live.clone();
                run_blocking_task(move || {
                    Ok(to_raw_value(&live.build_detail(&id, live.get_uptime()))?)
                })
                .await
            }
            StatusViewQuery::Log { lines } => {
                let path = self.sources.home.get_log_path();
                run_blocking_task(move || Ok(to_raw_value(&read_tail(&path, lines)?)?)).await
            }
        }
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub async fn encode_metrics(self: &Arc<Self>) -> Result<String, fmt::Error> {
        let live = self.live.clone();
        let no_rows = SnapshotSelection { limit: Some(0), ..SnapshotSelection::default() };
        self.map_snapshot(no_rows, move |snapshot, counts| {
            live.metrics.encode_text(&snapshot, &counts)
        })
        .await
    }

    /// Builds a snapshot and passes it to `encode`, both on a blocking thread.
    async fn map_snapshot<T: Send + 'static>(
        self: &Arc<Self>,
        selection: SnapshotSelection,
        encode: impl FnOnce(StatusSnapshot, SessionGaugeCounts) -> T + Send + 'static,
    ) -> T {
        let store = self.store_cache.get_summary(&self.sources.store).await;
        let task_count = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let service = self.clone();
        run_blocking_task(move || {
            let inputs = StatusSnapshotInputs {
                sources: &service.sources,
                live: &service.live,
                server_memory: &service.server_memory,
                store: &store,
                task_count,
            };
            let (snapshot, counts) = inputs.build_snapshot(&selection);
            encode(snapshot, counts)
        })
        .await
    }
}
