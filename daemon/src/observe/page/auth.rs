//! Denies access to other OS users, and to other sites in the user's browser.

use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::address::StatusPageAddress;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Deserialize)]
struct TokenQueryParams {
    token: String,
}

/// Rejects a cross-origin request, and one whose `Host` is not loopback, as in DNS rebinding.
///
/// Any port is accepted, so that the page works through a tunnel. Every response gets the security
/// headers.
pub async fn require_same_origin(request: Request, next: Next) -> Response {
    let host = get_header(&request, header::HOST).unwrap_or_default();
    let is_loopback = host.parse::<Authority>().is_ok_and(|authority| {
        ["127.0.0.1", "localhost"].iter().any(|name| authority.host().eq_ignore_ascii_case(name))
    });
    let is_same_origin = |origin: &header::HeaderValue| {
        origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes())
    };
    let reject_request = |message: &'static str| (StatusCode::FORBIDDEN, message).into_response();
    let response = if !is_loopback {
        reject_request("The Host header must name 127.0.0.1 or localhost.\n")
    } else if !request.headers().get_all(header::ORIGIN).iter().all(is_same_origin) {
        reject_request("Requests from other origins are refused.\n")
    } else {
        next.run(request).await
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    (headers, response).into_response()
}

/// Rejects a request without the page's token in its URL or its `Authorization` header.
///
/// A cookie is not used, because the browser would also send it to every other loopback port.
pub async fn require_token(
    State(address): State<Arc<StatusPageAddress>>,
    request: Request,
    next: Next,
) -> Response {
    let params = Query::<TokenQueryParams>::try_from_uri(request.uri());
    if params.is_ok_and(|params| address.is_valid_token(&params.token))
        || get_bearer_token(&request).is_some_and(|token| address.is_valid_token(token))
    {
        return next.run(request).await;
    }
    build_unauthorized_response()
}

/// Redirects to the page's URL if the one-time `token` is valid.
pub async fn redeem_one_time_token(
    State(address): State<Arc<StatusPageAddress>>,
    Path(token): Path<String>,
) -> Response {
    match address.redeem_one_time_token(&token) {
        Some(url) => Redirect::to(&url).into_response(),
        None => build_unauthorized_response(),
    }
}

fn build_unauthorized_response() -> Response {
    let message = "The token is missing or invalid. Run `baleen web` to get the page's address.\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message).into_response()
}

fn get_bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = get_header(request, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn get_header(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}
