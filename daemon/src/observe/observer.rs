//! The entry point of observability, which the server calls.

use std::sync::Arc;

use baleen_proto::snapshot::LiveQuery;
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::sync::CancellationToken;

use super::live::{LiveConnectionObserver, LiveDaemonState};
use super::log::flush_log;
use super::otlp::SpanExporterPool;
use super::page::{StatusPage, StatusPageError};
use super::snapshot::ObserverDataSources;
use super::views::{StatusViewError, StatusViewQuery, StatusViewService};
use crate::event::{ConnectionId, ConnectionObserver};
use crate::settings::config::HttpConfigTable;
use crate::settings::{ClientSettings, SettingsError};
use crate::util::sync::run_blocking_task;

/// The reason why an operator's query failed.
#[derive(Debug, thiserror::Error)]
pub enum LiveStateQueryError {
    #[error(transparent)]
    View(#[from] StatusViewError),
    #[error(transparent)]
    Page(#[from] Arc<StatusPageError>),
    #[error("cannot serialise the status page's URL: {0}")]
    Serialize(#[from] serde_json::Error),
}

/// Owns the daemon's live state, status page and trace exporters. A daemon has exactly one.
pub struct DaemonObserver {
    live: Arc<LiveDaemonState>,
    views: Arc<StatusViewService>,
    exporters: SpanExporterPool,
    page: StatusPage,
}

impl DaemonObserver {
    pub fn new(sources: ObserverDataSources) -> Arc<Self> {
        let live = Arc::new(LiveDaemonState::new());
        Arc::new(Self {
            views: Arc::new(StatusViewService::new(sources, live.clone())),
            live,
            exporters: SpanExporterPool::default(),
            page: StatusPage::default(),
        })
    }

    /// Registers an ACP connection, which stays listed until the returned observer is dropped.
    ///
    /// `write_stderr` receives lines for the client's stderr, such as the tracing settings.
    pub fn observe_connection(
        &self,
        id: ConnectionId,
        label: &str,
        settings: &Arc<ClientSettings>,
        write_stderr: &dyn Fn(&str),
    ) -> Arc<dyn ConnectionObserver> {
        let tracer = self.exporters.create_tracer(settings, write_stderr);
        Arc::new(LiveConnectionObserver::new(self.live.clone(), id, label, settings, tracer))
    }

    /// Runs an operator's `query`, and returns its response as JSON.
    pub async fn run_query(&self, query: LiveQuery) -> Result<Box<RawValue>, LiveStateQueryError> {
        let view_query = match query {
            LiveQuery::Status(selection) => StatusViewQuery::Status(selection),
            LiveQuery::Session { id } => StatusViewQuery::Session { id },
            LiveQuery::Log { lines } => StatusViewQuery::Log { lines },
            LiveQuery::Page => {
                let address = self.page.wait_for_address().await?;
                return Ok(to_raw_value(&address.to_url())?);
            }
            LiveQuery::PageOnce => {
                let address = self.page.wait_for_address().await?;
                return Ok(to_raw_value(&address.issue_one_time_url())?);
            }
        };
        Ok(self.views.run_query(view_query).await?)
    }

    /// Serves the status page until `shutdown` is cancelled.
    ///
    /// If the page cannot be served, every query for its URL returns the reason.
    pub async fn serve_page(
        self: Arc<Self>,
        config: Result<HttpConfigTable, SettingsError>,
        shutdown: CancellationToken,
    ) {
        self.page.serve_requests(self.views.clone(), config, shutdown).await;
    }

    /// Returns whether a browser has the status page open, which prevents the idle exit.
    pub fn has_page_viewers(&self) -> bool {
        self.page.has_viewers()
    }

    /// Exports the queued spans, within their timeouts, and then flushes the log.
    pub async fn flush_and_close(&self) {
        self.exporters.flush_and_close().await;
        run_blocking_task(flush_log).await;
    }
}
