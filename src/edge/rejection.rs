//! A request that is turned away before it becomes a call.

use axum::response::IntoResponse;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};

use crate::json::Rope;
use crate::mcp::{self, RpcError, header};
use crate::net::Body;
use crate::telemetry::Metrics;

#[derive(Debug)]
pub struct Rejection {
    pub(super) status: StatusCode,
    id: Option<bytes::Bytes>,
    error: RpcError,
}

impl Rejection {
    pub fn new(status: StatusCode, code: i64, message: impl Into<String>) -> Self {
        Self { status, id: None, error: RpcError::new(code, message) }
    }

    pub(super) fn unknown_session() -> Self {
        Self::new(StatusCode::NOT_FOUND, RpcError::NOT_FOUND, "Session not found: initialize a new one")
    }

    /// As the answer to the request with this JSON-RPC id.
    pub(super) fn answering(self, id: &bytes::Bytes) -> Self {
        Self { id: Some(id.clone()), ..self }
    }

    pub(super) fn message(&self) -> Rope {
        mcp::response(self.id.as_deref(), Err(&self.error))
    }

    /// The response, counted as a bad request.
    pub fn counted(self, metrics: &Metrics) -> axum::response::Response {
        metrics.bad_requests.with_label_values(&[self.status.as_str()]).inc();
        self.into_response()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> axum::response::Response {
        let mut response = json_response(self.status, self.message());
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST"));
        }
        response.into_response()
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        Self { status: StatusCode::BAD_REQUEST, id: None, error }
    }
}

pub(super) fn json_response(status: StatusCode, message: Rope) -> Response<Body> {
    let mut response = Response::new(message.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
    response
}
