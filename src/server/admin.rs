//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use tower::ServiceBuilder;
use tower_http::set_header::SetResponseHeaderLayer;

use super::connections::Handler;
use crate::gateway::Gateway;

pub fn service(gateway: Arc<Gateway>) -> impl Handler {
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    ServiceBuilder::new().layer(SetResponseHeaderLayer::overriding(CONTENT_TYPE, text)).service_fn(
        move |request: Request<Incoming>| {
            let gateway = gateway.clone();
            async move {
                let (status, body) = match request.uri().path().trim_end_matches('/') {
                    "/metrics" => (StatusCode::OK, gateway.scrape().await),
                    "/readyz" if gateway.stopping.is_cancelled() => {
                        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
                    }
                    "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
                    _ => (StatusCode::NOT_FOUND, "This port serves /metrics, /healthz and /readyz.\n".into()),
                };
                let mut response = Response::new(body.into());
                *response.status_mut() = status;
                Ok(response)
            }
        },
    )
}
