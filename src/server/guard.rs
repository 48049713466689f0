//! What is turned away before anyone is asked for a token, such as a web page in a visitor's browser.
//!
//! 1. `Host` must be public_url's, or a loopback name where we listen on loopback. This stops DNS rebinding.
//! 2. `Origin`, if there is one, must be public_url's own or in allowed_origins; on loopback, any loopback origin will do.
//!    The hosted clients' will do for all but the console, and any for the public documents in `/.well-known`.
//! 3. Only such an origin gets CORS headers, and never with credentials.
//! 4. Nobody gets past a node that has never read the controls, since it cannot know what is revoked.
//!
//! Blind spot: a program that is no browser sets these headers as it likes. Tokens deal with those.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::response::{IntoResponse, Response};
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, ok};
use http::header::{self as h, HeaderMap, HeaderValue};
use http::{Method, Request, StatusCode};
use tower::{Layer, Service};
use url::Url;

use crate::config::{Config, is_loopback, is_loopback_host};
use crate::edge::Rejection;
use crate::gateway::Gateway;
use crate::mcp::RpcError;

/// Their servers send these. A page there still needs a token, since no cookie opens an endpoint.
const HOSTED_CLIENTS: [&str; 4] =
    ["https://claude.ai", "https://claude.com", "https://chatgpt.com", "https://chat.openai.com"];

pub struct GuardLayer(pub Arc<Gateway>);

impl<S> Layer<S> for GuardLayer {
    type Service = Guard<S>;

    fn layer(&self, inner: S) -> Guard<S> {
        Guard { gateway: self.0.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Guard<S> {
    gateway: Arc<Gateway>,
    inner: S,
}

impl<S, B> Service<Request<B>> for Guard<S>
where
    S: Service<Request<B>, Response: IntoResponse, Error: Send + 'static, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if let Err(rejection) = check(&self.gateway.snapshot().config, &request) {
            return ok(rejection.counted(self.gateway.metrics())).boxed();
        }
        let cors = cors_headers(&request);
        if cors.is_some() && request.method() == Method::OPTIONS {
            return ok((StatusCode::NO_CONTENT, cors, ()).into_response()).boxed();
        }
        if !self.gateway.knows_controls() {
            let message =
                "This node has not been able to read the freezes and revocations from its store yet: try again";
            return ok(
                (cors, Rejection::new(StatusCode::SERVICE_UNAVAILABLE, RpcError::REFUSED, message)).into_response()
            )
            .boxed();
        }
        self.inner.call(request).map_ok(|response| (cors, response).into_response()).boxed()
    }
}

fn check<B>(config: &Config, request: &Request<B>) -> Result<(), Rejection> {
    let forbidden = |message: &str| Err(Rejection::new(StatusCode::FORBIDDEN, RpcError::INVALID_REQUEST, message));
    let is_local = config.listen.ip().is_loopback() || config.listen.ip().is_unspecified();
    let is_ours = |host: &str| {
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
            .map_or(host, |(name, _)| name);
        config.public_url.host_str().is_some_and(|own| own.eq_ignore_ascii_case(name))
            || (is_local && is_loopback_host(name))
    };
    let in_header = request.headers().get_all(h::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut hosts =
        request.uri().authority().map(|authority| authority.as_str()).into_iter().chain(in_header).peekable();
    if hosts.peek().is_none() || !hosts.all(is_ours) {
        return forbidden("This Host is not served here: is public_url the address that clients use?");
    }
    let is_allowed = |origin: Url| {
        let is_same = |own: &Url| {
            (own.scheme(), own.host_str(), own.port_or_known_default())
                == (origin.scheme(), origin.host_str(), origin.port_or_known_default())
        };
        is_same(&config.public_url)
            || config.allowed_origins.iter().any(is_same)
            || (config.listen.ip().is_loopback() && is_loopback(&origin))
    };
    let path = request.uri().path();
    let may_call = |origin: &str| {
        path.starts_with("/.well-known/")
            || (HOSTED_CLIENTS.contains(&origin) && !path.starts_with("/console"))
            || origin.parse().is_ok_and(is_allowed)
    };
    if !request.headers().get_all(h::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(may_call)) {
        return forbidden("This Origin may not call: list it in allowed_origins");
    }
    Ok(())
}

/// What lets a page from an origin that passed the check read the response.
fn cors_headers<B>(request: &Request<B>) -> Option<HeaderMap> {
    let mut headers =
        HeaderMap::from_iter([(h::ACCESS_CONTROL_ALLOW_ORIGIN, request.headers().get(h::ORIGIN)?.clone())]);
    headers.insert(h::VARY, HeaderValue::from_static("origin"));
    headers.insert(
        h::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("mcp-session-id, www-authenticate, x-request-id"),
    );
    headers.insert(h::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.extend(
        request
            .headers()
            .get(h::ACCESS_CONTROL_REQUEST_HEADERS)
            .map(|asked| (h::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())),
    );
    Some(headers)
}

/// The nearest address that no proxy of ours has vouched for passing on.
pub fn client_ip(config: &Config, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let is_trusted = |ip: &IpAddr| config.trusted_proxies.iter().any(|network| network.contains(ip));
    if !is_trusted(&peer) {
        return peer;
    }
    let hops = headers
        .get_all("x-forwarded-for")
        .iter()
        .rev()
        .flat_map(|value| value.to_str().unwrap_or_default().rsplit(','));
    let parse =
        |hop: &str| hop.trim().parse().ok().or_else(|| Some(hop.trim().parse::<std::net::SocketAddr>().ok()?.ip()));
    let mut nearest = peer;
    for hop in hops.map_while(parse) {
        nearest = hop.to_canonical();
        if !is_trusted(&nearest) {
            break;
        }
    }
    nearest
}
