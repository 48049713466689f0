//! The layer that authenticates requests to MCP endpoints. Pages pass through, and sign people in themselves.

use std::sync::Arc;
use std::task::{Context, Poll};

use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use tower::{Layer, Service};

use super::error::AuthError;
use super::oauth::resource::{RESOURCE_METADATA, scopes_to_ask_for};
use super::oauth::sealed::ACCESS_PREFIX;
use super::oauth::token::check_access_token;
use super::origin::{RequestInfo, base_url};
use super::state::Auth;
use crate::config::token_digest;
use crate::edge::{Arrival, Endpoint, Rejection, Route};
use crate::gateway::{Credential, Principal, Snapshot};
use crate::mcp::{RpcError, header};

const TOKEN_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-sitewarden-token"),
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-flowmattic-mcp-token"),
];

/// Gives each request that it lets through to an endpoint an [`Arrival`] in its extensions.
pub struct AuthenticationLayer(pub Arc<Auth>);

impl<S> Layer<S> for AuthenticationLayer {
    type Service = Authentication<S>;

    fn layer(&self, inner: S) -> Authentication<S> {
        Authentication { auth: self.0.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Authentication<S> {
    auth: Arc<Auth>,
    inner: S,
}

impl<S, B: Send + 'static> Service<Request<B>> for Authentication<S>
where
    S: Service<Request<B>, Response: IntoResponse, Future: Send> + Clone + Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // The service that was made ready is the one that must be called.
        let clone = self.clone();
        let Self { auth, mut inner } = std::mem::replace(self, clone);
        let (mut head, body) = request.into_parts();
        Box::pin(async move {
            if let (Some(route), Some(info)) = (Route::parse(head.uri.path()), head.extensions.get()) {
                match admit(&auth, info, &head, route.site).await {
                    Ok(arrival) => head.extensions.insert(arrival),
                    Err(refusal) => return Ok(*refusal),
                };
            }
            Ok(inner.call(Request::from_parts(head, body)).await?.into_response())
        })
    }
}

/// `site` is the endpoint that is called, or `None` for the fleet's.
async fn admit(auth: &Auth, info: &RequestInfo, head: &Parts, site: Option<&str>) -> Result<Arrival, Box<Response>> {
    let principal = authenticate(auth, &info.snapshot, &head.headers, site)
        .await
        .map_err(|error| challenge(auth, error, info, head))?;
    let Some(endpoint) = Endpoint::find(site, &info.snapshot, &principal) else {
        let rejection = Rejection::new(StatusCode::NOT_FOUND, RpcError::NOT_FOUND, "There is no such site");
        return Err(rejection.counted(auth.gateway.metrics()).into());
    };
    Ok(Arrival { id: info.id, ip: info.ip, snapshot: info.snapshot.clone(), principal, endpoint })
}

async fn authenticate(
    auth: &Auth,
    snapshot: &Snapshot,
    headers: &HeaderMap,
    site: Option<&str>,
) -> Result<Principal, AuthError> {
    let bearer = header::text(headers, AUTHORIZATION).and_then(without_scheme);
    let others = TOKEN_HEADERS
        .into_iter()
        .filter_map(|name| header::text(headers, name))
        .map(|token| without_scheme(token).unwrap_or(token));
    let mut last_error = AuthError::NoToken;
    for token in bearer.into_iter().chain(others).map(str::trim) {
        let digest = token_digest(token);
        let outcome = match Principal::new(Credential::Token(digest), snapshot, &auth.gateway.controls()) {
            Some(principal) => return Ok(principal),
            None if token.starts_with(ACCESS_PREFIX) => Box::pin(check_access_token(auth, snapshot, token, site)).await,
            None => Box::pin(auth.jwts.check(&auth.providers, &auth.gateway, snapshot, token, site)).await,
        };
        match outcome {
            Ok(principal) => return Ok(principal),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn without_scheme(value: &str) -> Option<&str> {
    value.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer ")).map(|(_, token)| token)
}

/// The 401 that tells a client where to sign in. It is the same whether or not the site exists.
fn challenge(auth: &Auth, error: AuthError, info: &RequestInfo, head: &Parts) -> Response {
    let (message, parameter, detail) = match error {
        AuthError::NoToken => {
            ("Sign in, or send a token as `Authorization: Bearer`", "", "A request came without a token.")
        }
        AuthError::Invalid => (
            "The token is not valid for this endpoint, or has expired or been revoked",
            "error=\"invalid_token\", ",
            "A request came with a token that is not valid.",
        ),
        AuthError::Unavailable => {
            let message = "The token cannot be checked right now: try again";
            return Rejection::new(StatusCode::SERVICE_UNAVAILABLE, RpcError::REFUSED, message).into_response();
        }
    };
    auth.note_failure(info.ip, detail);
    let mut response = Rejection::new(StatusCode::UNAUTHORIZED, RpcError::UNAUTHORIZED, message).into_response();
    let path = head.uri.path().trim_end_matches('/').replace(['"', '\\'], "");
    let metadata = format!("{}{RESOURCE_METADATA}{path}", base_url(&info.snapshot.config, &head.headers));
    let scope = scopes_to_ask_for(&info.snapshot.config)
        .map_or(String::new(), |scopes| format!(", scope={:?}", scopes.join(" ")));
    if let Ok(value) = HeaderValue::try_from(format!("Bearer {parameter}resource_metadata=\"{metadata}\"{scope}")) {
        response.headers_mut().insert(WWW_AUTHENTICATE, value);
    }
    response
}
