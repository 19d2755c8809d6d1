//! Posts batches of spans to a collector.
//!
//! opentelemetry-otlp only encodes the body. It would configure a request from the daemon's own
//! environment, so the request is built here, from the client's settings alone.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio::time::sleep;

use super::span::PendingSpan;
use super::target::OtlpExportTarget;
use crate::http::{HttpConfigError, describe_error, get_shared_client};
use crate::settings::ClientEnvVars;
use crate::util::sync::{lock_mutex, run_blocking_task};
use crate::util::timeout::run_with_timeout;

/// The delay before each retry of a batch that failed with a transient error.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(300)];

/// The reason why a batch of spans was not exported.
#[derive(Debug, thiserror::Error)]
pub enum SpanExportError {
    #[error("cannot encode the spans: {0}")]
    Encode(#[from] OTelSdkError),
    #[error("cannot encode the spans: the OTLP exporter made no request")]
    MissingBody,
    #[error(transparent)]
    Client(#[from] HttpConfigError),
    #[error("{}", describe_error(.0))]
    Request(reqwest::Error),
    #[error("the collector returned HTTP {0}")]
    Status(StatusCode),
    #[error("the request timed out after {} ms", .0.as_millis())]
    Timeout(Duration),
}

/// The connection to one collector.
pub struct OtlpTransport {
    target: Arc<OtlpExportTarget>,
    env: ClientEnvVars,
    encoder: Arc<SpanEncoder>,
}

/// Encodes spans as OTLP protobuf. opentelemetry-otlp exposes its encoding only through an export.
struct SpanEncoder {
    exporter: SpanExporter,
    recorder: Arc<RequestBodyRecorder>,
}

/// An HTTP client that stores the request's body instead of sending it.
#[derive(Debug, Default)]
struct RequestBodyRecorder(Mutex<Option<Bytes>>);

impl OtlpTransport {
    pub fn new(target: Arc<OtlpExportTarget>) -> Result<Self, ExporterBuildError> {
        let attributes =
            target.resource.iter().cloned().map(|(key, value)| KeyValue::new(key, value));
        let resource = Resource::builder_empty().with_attributes(attributes).build();
        let variables = target.network_variables.iter().cloned();
        let env = ClientEnvVars::new(variables.map(|(name, value)| (name.into(), value.into())));
        let recorder = Arc::new(RequestBodyRecorder::default());
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_shared_http_client(recorder.clone())
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint("http://unused.invalid")
            .with_retry_policy(RetryPolicy::disabled())
            .build()?;
        exporter.set_resource(&resource);
        Ok(Self { target, env, encoder: Arc::new(SpanEncoder { exporter, recorder }) })
    }

    /// Encodes `spans` and posts them, with retries, within the target's timeout.
    pub async fn send_batch(&self, spans: Vec<PendingSpan>) -> Result<(), SpanExportError> {
        let encoder = self.encoder.clone();
        let body = run_blocking_task(move || encoder.encode_spans(spans)).await?;
        let timeout = self.target.timeout;
        let result = run_with_timeout(timeout, self.post_body_with_retries(body)).await;
        result.map_err(|_| SpanExportError::Timeout(timeout))?
    }

    async fn post_body_with_retries(&self, body: Bytes) -> Result<(), SpanExportError> {
        let OtlpExportTarget { url, headers, .. } = &*self.target;
        let client = get_shared_client(&self.env, url).await?;
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let request = client
                .post(url.clone())
                .header(CONTENT_TYPE, "application/x-protobuf")
                .headers(headers.clone())
                .body(body.clone());
            let error = match request.send().await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => SpanExportError::Status(response.status()),
                Err(error) => SpanExportError::Request(error),
            };
            match delays.next() {
                Some(delay) if error.is_retryable() => sleep(delay).await,
                _ => return Err(error),
            }
        }
    }
}

impl SpanExportError {
    fn is_retryable(&self) -> bool {
        match self {
            Self::Request(_) => true,
            Self::Status(status) => matches!(status.as_u16(), 429 | 502 | 503 | 504),
            _ => false,
        }
    }
}

impl SpanEncoder {
    fn encode_spans(&self, spans: Vec<PendingSpan>) -> Result<Bytes, SpanExportError> {
        let spans = spans.into_iter().map(PendingSpan::into_span_data).collect();
        // The export completes at its first poll, since `RequestBodyRecorder` never waits.
        if let Some(result) = self.exporter.export(spans).now_or_never() {
            result?;
        }
        lock_mutex(&self.recorder.0).take().ok_or(SpanExportError::MissingBody)
    }
}

#[async_trait::async_trait]
impl HttpClient for RequestBodyRecorder {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        *lock_mutex(&self.0) = Some(request.into_body());
        Ok(http::Response::default())
    }
}
