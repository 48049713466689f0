//! HTTP to the certificate authority.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use parking_lot::Mutex;

use crate::config::Roots;
use crate::net::{Client, retry_after};

const TIMEOUT: Duration = Duration::from_secs(30);

/// The library's own client ignores the proxy variables, and its errors lack the reply's headers.
#[derive(Clone)]
pub(super) struct AuthorityClient {
    client: Client,
    asked_wait: Arc<Mutex<Option<Duration>>>,
}

impl AuthorityClient {
    pub fn new(roots: &Roots) -> Self {
        Self { client: Client::trusting(roots), asked_wait: Arc::default() }
    }

    /// The `Retry-After` of the last reply.
    pub fn asked_wait(&self) -> Option<Duration> {
        *self.asked_wait.lock()
    }
}

impl HttpClient for AuthorityClient {
    fn request(&self, request: http::Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let (this, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let Ok(body) = body.collect().await;
            let reply = this.client.fetch(http::Request::from_parts(head, body.to_bytes()), 1 << 20, TIMEOUT).await;
            let (parts, body) = reply.map_err(|error| Error::Other(error.into()))?.into_parts();
            *this.asked_wait.lock() = retry_after(&parts.headers);
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}
