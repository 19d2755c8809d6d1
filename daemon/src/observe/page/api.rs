//! The read-only endpoints, which run the same queries as the control socket.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use baleen_proto::snapshot::SnapshotSelection;
use baleen_proto::stored::StoreQuery;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::observe::views::{StatusViewQuery, StatusViewService};
use crate::store::StoreError;

const FRAME_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_LOG_LINES: usize = 500;
const OPEN_METRICS_CONTENT_TYPE: &str =
    "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The state that all endpoints share.
#[derive(Clone)]
pub struct PageApiState {
    pub views: Arc<StatusViewService>,
    /// Each event stream holds one of its tokens while it is open.
    pub viewers: TaskTracker,
    pub shutdown: CancellationToken,
}

/// The query parameters besides those of a [`SnapshotSelection`].
#[derive(Deserialize)]
struct ViewQueryParams {
    /// The id of the live session whose detail to stream.
    session: Option<String>,
    /// The number of log lines to return.
    lines: Option<usize>,
    /// The index of the first transcript message to return.
    from: Option<u64>,
}

impl PageApiState {
    pub fn into_router(self) -> Router {
        Router::new()
            .route("/api/status", get(get_status))
            .route("/api/sessions/{id}", get(get_session))
            .route("/api/transcripts/{id}", get(get_transcript))
            .route("/api/log", get(get_log))
            .route("/api/events", get(stream_events))
            .route("/metrics", get(get_metrics))
            .with_state(self)
    }

    async fn respond_to_query(&self, query: StatusViewQuery) -> Response {
        match self.views.run_query(query).await {
            Ok(json) if json.get() == "null" => {
                (StatusCode::NOT_FOUND, "no live session has this id").into_response()
            }
            Ok(json) => build_json_response(json),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}

async fn get_status(
    State(api): State<PageApiState>,
    Query(selection): Query<SnapshotSelection>,
) -> Response {
    api.respond_to_query(StatusViewQuery::Status(selection)).await
}

async fn get_session(State(api): State<PageApiState>, Path(id): Path<String>) -> Response {
    api.respond_to_query(StatusViewQuery::Session { id }).await
}

async fn get_log(
    State(api): State<PageApiState>,
    Query(params): Query<ViewQueryParams>,
) -> Response {
    api.respond_to_query(StatusViewQuery::Log { lines: params.lines.unwrap_or(DEFAULT_LOG_LINES) })
        .await
}

async fn get_transcript(
    State(api): State<PageApiState>,
    Path(id): Path<String>,
    Query(params): Query<ViewQueryParams>,
) -> Response {
    let query = StoreQuery::Show { id, from: params.from.unwrap_or(0) };
    let error = match api.views.sources.store.run_query(query).await {
        Ok(json) => return build_json_response(json),
        Err(error) => error,
    };
    let status = match error {
        // This query is invalid only if `id` does not identify exactly one session.
        StoreError::NotFound | StoreError::BadRequest(_) => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string()).into_response()
}

/// Sends the requested views as server-sent events, once every [`FRAME_INTERVAL`].
///
/// Each frame is complete, and is built only after the previous one was consumed. A slow browser
/// therefore skips frames, and nothing is queued for it.
async fn stream_events(
    State(PageApiState { views, viewers, shutdown }): State<PageApiState>,
    Query(selection): Query<SnapshotSelection>,
    Query(params): Query<ViewQueryParams>,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let mut queries = vec![("status", StatusViewQuery::Status(selection))];
    if let Some(id) = params.session {
        queries.push(("session", StatusViewQuery::Session { id }));
    }
    if let Some(lines) = params.lines {
        queries.push(("log", StatusViewQuery::Log { lines }));
    }
    let mut interval = tokio::time::interval(FRAME_INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let viewer_token = viewers.token();

    let frames = stream::poll_fn(move |context| {
        // Moves the token into the stream, so that it is released when the browser disconnects.
        let _viewer_token = &viewer_token;
        interval.poll_tick(context).map(|_| Some(stream::iter(queries.clone())))
    });
    let build_event = move |(name, query)| {
        let views = views.clone();
        async move {
            Ok(match views.run_query(query).await {
                Ok(json) => Event::default().event(name).data(json.get()),
                Err(error) => Event::default().event("failure").data(error.to_string()),
            })
        }
    };
    Sse::new(frames.flatten().then(build_event).take_until(shutdown.cancelled_owned()))
}

async fn get_metrics(State(api): State<PageApiState>) -> Response {
    match api.views.encode_metrics().await {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS_CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn build_json_response(json: Box<RawValue>) -> Response {
    ([(CONTENT_TYPE, "application/json")], String::from(Box::<str>::from(json))).into_response()
}
