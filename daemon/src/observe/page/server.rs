//! The HTTP server of the status page.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Html;
use axum::routing::get;
use baleen_proto::home::BaleenHome;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::address::StatusPageAddress;
use super::api::PageApiState;
use super::auth;
use super::error::StatusPageError;
use crate::observe::views::StatusViewService;
use crate::settings::SettingsError;
use crate::settings::config::HttpConfigTable;
use crate::util::sync::run_blocking_task;

const CSS_CONTENT_TYPE: &str = "text/css; charset=utf-8";
const JS_CONTENT_TYPE: &str = "text/javascript; charset=utf-8";

/// The path, content type and content of each static file. They hold no data, so need no token.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/style.css", CSS_CONTENT_TYPE, include_str!("assets/style.css")),
    ("/views.css", CSS_CONTENT_TYPE, include_str!("assets/views.css")),
    ("/components.js", JS_CONTENT_TYPE, include_str!("assets/components.js")),
    ("/detail.js", JS_CONTENT_TYPE, include_str!("assets/detail.js")),
    ("/dom.js", JS_CONTENT_TYPE, include_str!("assets/dom.js")),
    ("/format.js", JS_CONTENT_TYPE, include_str!("assets/format.js")),
    ("/lists.js", JS_CONTENT_TYPE, include_str!("assets/lists.js")),
    ("/main.js", JS_CONTENT_TYPE, include_str!("assets/main.js")),
    ("/summary.js", JS_CONTENT_TYPE, include_str!("assets/summary.js")),
];

/// The state of the status page's server.
#[derive(Default)]
pub struct StatusPage {
    /// Set once the server has bound its port, or has failed to.
    address: SetOnce<Result<Arc<StatusPageAddress>, Arc<StatusPageError>>>,
    /// Holds one token for each open event stream.
    viewers: TaskTracker,
}

impl StatusPage {
    /// Binds the port that `config` selects, and serves requests until `shutdown` is cancelled.
    pub async fn serve_requests(
        &self,
        views: Arc<StatusViewService>,
        config: Result<HttpConfigTable, SettingsError>,
        shutdown: CancellationToken,
    ) {
        let (listener, address) = match bind_listener(views.sources.home.clone(), config).await {
            Ok(bound) => bound,
            Err(error) => {
                if matches!(error, StatusPageError::PortUnavailable { .. } | StatusPageError::Io(_))
                {
                    tracing::warn!("{error}");
                }
                let _ = self.address.set(Err(Arc::new(error)));
                return;
            }
        };
        let _ = self.address.set(Ok(address.clone()));
        let api = PageApiState { views, viewers: self.viewers.clone(), shutdown: shutdown.clone() };
        // `serve` never completes by itself, and a graceful shutdown would wait for slow browsers.
        let server = axum::serve(listener, build_router(api, address));
        shutdown.run_until_cancelled(server.into_future()).await;
    }

    /// Waits until the server has started, and returns its address or the reason why it has none.
    pub async fn wait_for_address(&self) -> Result<Arc<StatusPageAddress>, Arc<StatusPageError>> {
        self.address.wait().await.clone()
    }

    /// Returns whether any event stream is open.
    pub fn has_viewers(&self) -> bool {
        !self.viewers.is_empty()
    }
}

async fn bind_listener(
    home: BaleenHome,
    config: Result<HttpConfigTable, SettingsError>,
) -> Result<(TcpListener, Arc<StatusPageAddress>), StatusPageError> {
    let config = config.map_err(StatusPageError::InvalidConfig)?;
    if !config.enabled {
        return Err(StatusPageError::Disabled);
    }
    let (listener, address) =
        run_blocking_task(move || StatusPageAddress::bind_listener(&home, config.port)).await?;
    Ok((TcpListener::from_std(listener)?, Arc::new(address)))
}

fn build_router(api: PageApiState, address: Arc<StatusPageAddress>) -> Router {
    // `route_layer` applies only to the routes that precede it.
    let mut router = api
        .into_router()
        .route("/", get(Html(include_str!("assets/index.html"))))
        .route_layer(from_fn_with_state(address.clone(), auth::require_token))
        .route("/enter/{one_time_token}", get(auth::redeem_one_time_token).with_state(address))
        .route("/healthz", get("ok\n"));
    for &(path, content_type, content) in ASSETS {
        router = router.route(path, get(([(CONTENT_TYPE, content_type)], content)));
    }
    router.layer(from_fn(auth::require_same_origin))
}
