//! The HTTP stack, in the order in which a request meets it.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::catch_panic::CatchPanicLayer;

use super::connections::{Handler, PeerAddress};
use super::{App, guard};
use crate::audit::RequestId;
use crate::auth::{ClientIp, oauth};
use crate::console;
use crate::edge::{Arrival, Endpoint, Rejection, parse_path};
use crate::gateway::Snapshot;
use crate::mcp::RpcError;
use crate::net::Body;
use crate::stack::{Next, step};

pub fn service(app: App) -> impl Handler {
    let pages = oauth::routes(&app.auth).merge(console::routes(&app.auth, &app.activity));
    // A fault in a page must not take down the connection, which other calls may share.
    let shared = Arc::new(Shared { app, pages: pages.layer(CatchPanicLayer::new()) });
    ServiceBuilder::new()
        .map_request(move |http| Request::new(&shared, http))
        .layer(step(answer_with_id))
        // Before anything else is read, and before a 401 could tell a page that we are here.
        .layer(step(check_host_and_origin))
        .service_fn(route)
}

struct Shared {
    app: App,
    pages: axum::Router,
}

struct Request {
    shared: Arc<Shared>,
    /// One snapshot for the whole request, whatever is reloaded meanwhile.
    snapshot: Arc<Snapshot>,
    id: RequestId,
    ip: IpAddr,
    http: http::Request<Incoming>,
}

impl Request {
    fn new(shared: &Arc<Shared>, http: http::Request<Incoming>) -> Self {
        let snapshot = shared.app.gateway.snapshot();
        let peer = http.extensions().get().map_or(Ipv4Addr::UNSPECIFIED.into(), |PeerAddress(peer)| *peer);
        Self {
            shared: shared.clone(),
            ip: guard::client_ip(&snapshot.config, peer, http.headers()),
            snapshot,
            id: RequestId::random(),
            http,
        }
    }
}

async fn answer_with_id(
    request: Request,
    next: impl Next<Request, Response<Body>, Rejection>,
) -> Result<Response<Body>, Infallible> {
    let (id, shared) = (request.id, request.shared.clone());
    let mut response = next.run(request).await.unwrap_or_else(|rejection| reject(&shared, &rejection));
    response.headers_mut().extend(HeaderValue::from_str(id.as_str()).ok().map(|id| (REQUEST_ID, id)));
    Ok(response)
}

const REQUEST_ID: http::HeaderName = http::HeaderName::from_static("x-request-id");

fn reject(shared: &Shared, rejection: &Rejection) -> Response<Body> {
    shared.app.gateway.metrics.bad_requests.with_label_values(&[rejection.status.as_str()]).inc();
    rejection.response()
}

async fn check_host_and_origin(
    request: Request,
    next: impl Next<Request, Response<Body>, Rejection>,
) -> Result<Response<Body>, Rejection> {
    guard::check(&request.snapshot.config, &request.http)?;
    let Some(cors) = guard::cors_headers(&request.http) else { return next.run(request).await };
    let shared = request.shared.clone();
    let mut response = match *request.http.method() {
        Method::OPTIONS => guard::preflight(),
        _ => Box::pin(next.run(request)).await.unwrap_or_else(|rejection| reject(&shared, &rejection)),
    };
    response.headers_mut().extend(cors);
    Ok(response)
}

async fn route(Request { shared, snapshot, id, ip, http }: Request) -> Result<Response<Body>, Rejection> {
    let path = http.uri().path().trim_end_matches('/');
    let old_sse = path.strip_suffix("/sse");
    let Some(site) = parse_path(old_sse.unwrap_or(path)) else { return Ok(Box::pin(page(&shared, ip, http)).await) };
    let (app, is_old_sse) = (&shared.app, old_sse.is_some());
    let principal = match app.auth.authenticate(&snapshot, http.headers(), site).await {
        Ok(principal) => principal,
        Err(error_kind) => return Ok(app.auth.challenge(&snapshot, error_kind, &http, ip)),
    };
    let endpoint = Endpoint::find(site, &snapshot, &principal);
    let endpoint =
        endpoint.ok_or_else(|| Rejection::new(StatusCode::NOT_FOUND, RpcError::NOT_FOUND, "There is no such site"))?;
    let arrival = Arrival { id, ip, snapshot, principal, endpoint };
    if is_old_sse { Box::pin(app.edge.serve_old_sse(arrival, http)).await } else { app.edge.serve(arrival, http).await }
}

/// OAuth and the console.
async fn page(shared: &Shared, ip: IpAddr, mut request: http::Request<Incoming>) -> Response<Body> {
    request.extensions_mut().insert(ClientIp(ip));
    let path = request.uri().path();
    if let Some(trimmed) =
        Some(path.trim_end_matches('/')).filter(|trimmed| !trimmed.is_empty() && trimmed.len() < path.len())
    {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{trimmed}{query}").parse().unwrap_or_default();
    }
    let answer = async {
        let Ok(response) = shared.pages.clone().oneshot(request).await;
        let (head, body) = response.into_parts();
        Response::from_parts(head, body.collect().await.map(|body| body.to_bytes()).unwrap_or_default().into())
    };
    let late = |_| {
        Rejection::new(StatusCode::REQUEST_TIMEOUT, RpcError::INVALID_REQUEST, "The request took too long").response()
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), answer).await.unwrap_or_else(late)
}
