//! The HTTP client under rmcp's streamable HTTP transport. It reads each message through a [`Decoder`],
//! for which rmcp's own client has no hook.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, InsufficientScopeError, SseError, StreamableHttpClient,
    StreamableHttpPostResponse,
};
use sse_core::{SseDecoder, SseEvent};
use sse_stream::Sse;

use super::decoder::{McpDecodeError, McpMessageDecoder};
use crate::mcp::error::{HttpError, MAX_MESSAGE_BYTES};

/// The number of bytes of an unexpected body that an error quotes.
const MAX_EXCERPT_BYTES: usize = 1024;

type EventStream = BoxStream<'static, Result<Sse, SseError>>;
type HttpHeaderMap = HashMap<HeaderName, HeaderValue>;

/// The HTTP client of one connection. Clones share their decoder.
#[derive(Clone)]
pub struct McpHttpClient {
    client: Client,
    decoder: McpMessageDecoder,
}

/// Converts the chunks of an event stream into events whose data is a decoded message.
struct SseMessageDecoder {
    sse_decoder: SseDecoder,
    decoder: McpMessageDecoder,
    /// The request that the stream responds to.
    request_id: Option<RequestId>,
}

impl McpHttpClient {
    pub fn new(client: Client) -> Self {
        Self { client, decoder: McpMessageDecoder::default() }
    }

    fn build_request(
        &self,
        method: Method,
        uri: &str,
        bearer_token: Option<String>,
        headers: HttpHeaderMap,
    ) -> RequestBuilder {
        let request = self.client.request(method, uri).headers(headers.into_iter().collect());
        let request = request.header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"));
        match bearer_token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn stream_events(&self, response: Response, request_id: Option<RequestId>) -> EventStream {
        const LIMIT: NonZeroUsize = NonZeroUsize::new(MAX_MESSAGE_BYTES).unwrap();
        let mut events = SseMessageDecoder {
            sse_decoder: SseDecoder::with_limit(LIMIT),
            decoder: self.decoder.clone(),
            request_id,
        };
        response
            .bytes_stream()
            .map_err(|error| SseError::Body(error.without_url().into()))
            .map_ok(move |chunk| stream::iter(events.decode_chunk(chunk)).map(Ok))
            .try_flatten()
            .boxed()
    }

    /// Reads the body of `response`, which must be the JSON-RPC response to request `id`.
    async fn read_response(
        &self,
        response: Response,
        id: RequestId,
    ) -> Result<ServerJsonRpcMessage, HttpError> {
        let status = response.status();
        let is_json = has_media_type(&response, JSON_MIME_TYPE);
        let body = read_body(response, if is_json { MAX_MESSAGE_BYTES } else { MAX_EXCERPT_BYTES })
            .await?;
        if body.len() > MAX_MESSAGE_BYTES {
            return Ok(McpDecodeError::TooLarge.into_response(id));
        }
        let status_error = build_response_error(status, &body);
        let message = if is_json { self.decoder.decode_message(body, Some(&id)) } else { None };
        match message {
            // A server that rejects a request before it parses it responds with an arbitrary id.
            Some(ServerJsonRpcMessage::Error(error)) => {
                Ok(ServerJsonRpcMessage::error(error.error, Some(id)))
            }
            Some(ServerJsonRpcMessage::Response(response))
                if response.id.to_string() == id.to_string() =>
            {
                Ok(ServerJsonRpcMessage::Response(response))
            }
            _ => Err(status_error),
        }
    }
}

impl StreamableHttpClient for McpHttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        bearer_token: Option<String>,
        headers: HttpHeaderMap,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let request_id = self.decoder.register_request(&message);
        let request = self.build_request(Method::POST, &uri, bearer_token, headers).json(&message);
        let response = send_request(request, session_id).await?;
        let status = response.status();
        let id = match request_id {
            Some(id) if !matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) => id,
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(read_response_error(response).await),
        };
        let session_id = get_header(&response, HEADER_SESSION_ID).map(String::from);
        if status.is_success() && has_media_type(&response, EVENT_STREAM_MIME_TYPE) {
            let events = self.stream_events(response, Some(id));
            return Ok(StreamableHttpPostResponse::Sse(events, session_id));
        }
        Ok(StreamableHttpPostResponse::Json(self.read_response(response, id).await?, session_id))
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        bearer_token: Option<String>,
        headers: HttpHeaderMap,
    ) -> Result<EventStream, HttpError> {
        let mut request = self.build_request(Method::GET, &uri, bearer_token, headers);
        if let Some(last_event_id) = last_event_id {
            request = request.header(HEADER_LAST_EVENT_ID, last_event_id);
        }
        let response = send_request(request, session_id).await?;
        match response.status() {
            StatusCode::METHOD_NOT_ALLOWED => Err(HttpError::ServerDoesNotSupportSse),
            status if status.is_success() && has_media_type(&response, EVENT_STREAM_MIME_TYPE) => {
                Ok(self.stream_events(response, None))
            }
            _ => Err(read_response_error(response).await),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        bearer_token: Option<String>,
        headers: HttpHeaderMap,
    ) -> Result<(), HttpError> {
        self.client.delete_session(uri, session_id, bearer_token, headers).await
    }
}

impl SseMessageDecoder {
    fn decode_chunk(&mut self, mut chunk: Bytes) -> Vec<Sse> {
        let previous_event_id = self.sse_decoder.last_event_id().cloned();
        let mut events = Vec::new();
        while let Some(event) = self.sse_decoder.next(&mut chunk) {
            let request_id = self.request_id.as_ref();
            let message = match event {
                Ok(SseEvent::Retry(milliseconds)) => {
                    events.push(Sse { retry: Some(milliseconds.into()), ..Sse::default() });
                    continue;
                }
                Ok(SseEvent::Message(event)) if event.event == "message" => {
                    self.decoder.decode_message(event.data.into_bytes(), request_id)
                }
                Ok(SseEvent::Message(_)) => continue,
                Err(_) => self
                    .decoder
                    .infer_request_id(request_id)
                    .map(|id| McpDecodeError::TooLarge.into_response(id)),
            };
            let data = message.and_then(|message| serde_json::to_string(&message).ok());
            events.push(Sse { data, ..Sse::default() });
        }
        let event_id = self.sse_decoder.last_event_id();
        if event_id != previous_event_id.as_ref() {
            // An empty id resets the position from which rmcp resumes the stream.
            let id = event_id.map(ToString::to_string).unwrap_or_default();
            events.push(Sse { id: Some(id), ..Sse::default() });
        }
        events
    }
}

/// Sends `request` in `session_id`, and fails if the server denies access or has ended that session.
async fn send_request(
    mut request: RequestBuilder,
    session_id: Option<Arc<str>>,
) -> Result<Response, HttpError> {
    if let Some(session_id) = &session_id {
        request = request.header(HEADER_SESSION_ID, &**session_id);
    }
    let response = request.send().await?;
    let challenge = || get_header(&response, "www-authenticate").unwrap_or_default().to_owned();
    match response.status() {
        StatusCode::UNAUTHORIZED => {
            Err(HttpError::AuthRequired(AuthRequiredError::new(challenge())))
        }
        StatusCode::FORBIDDEN => {
            Err(HttpError::InsufficientScope(InsufficientScopeError::new(challenge(), None)))
        }
        StatusCode::NOT_FOUND if session_id.is_some() => Err(HttpError::SessionExpired),
        _ => Ok(response),
    }
}

/// Reads the body of `response` until it ends or exceeds `max_bytes`.
async fn read_body(mut response: Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn read_response_error(response: Response) -> HttpError {
    let status = response.status();
    build_response_error(status, &read_body(response, MAX_EXCERPT_BYTES).await.unwrap_or_default())
}

fn build_response_error(status: StatusCode, body: &[u8]) -> HttpError {
    let excerpt = String::from_utf8_lossy(&body[..body.len().min(MAX_EXCERPT_BYTES)]);
    HttpError::UnexpectedServerResponse(format!("HTTP {status}: {excerpt}").into())
}

fn get_header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn has_media_type(response: &Response, expected: &str) -> bool {
    let content_type = get_header(response, CONTENT_TYPE.as_str()).unwrap_or_default();
    content_type
        .split(';')
        .next()
        .is_some_and(|actual| actual.trim().eq_ignore_ascii_case(expected))
}
