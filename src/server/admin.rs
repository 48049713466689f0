//! `/metrics`, `/healthz`, `/readyz` and `/status`.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};

use super::connections::Handler;
use super::unread::Drained;
use crate::gateway::{Gateway, NodeStatus, scrape};

pub fn service(gateway: Arc<Gateway>) -> impl Handler {
    tower::service_fn(move |request: Request<Drained>| {
        let gateway = gateway.clone();
        async move { Ok(answer(&gateway, request.uri().path().trim_end_matches('/')).await) }
    })
}

async fn answer(gateway: &Arc<Gateway>, path: &str) -> Response {
    match path {
        "/metrics" => match scrape(gateway).await {
            Ok(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
        },
        "/healthz" => "ok\n".into_response(),
        "/readyz" => match why_unready(gateway) {
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")).into_response(),
            None => "ok\n".into_response(),
        },
        "/status" => Json(NodeStatus::without_sites(gateway)).into_response(),
        _ => (StatusCode::NOT_FOUND, "This port serves /metrics, /healthz, /readyz and /status.\n").into_response(),
    }
}

/// A store that is away is no reason: the node still serves reads, and every other node is no better off.
fn why_unready(gateway: &Gateway) -> Option<&'static str> {
    if gateway.stopping().is_cancelled() {
        Some("stopping")
    } else if !gateway.knows_controls() {
        Some("the freezes and revocations have never been read from the store")
    } else if gateway.metrics().lacks_certificate() {
        Some("there is no TLS certificate yet")
    } else if !gateway.audit().is_available() {
        Some("the audit log cannot be written")
    } else {
        None
    }
}
