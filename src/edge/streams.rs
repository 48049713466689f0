//! Responses that are streams of events.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use tokio::time::sleep;

use super::endpoint::Endpoint;
use super::rejection::Rejection;
use crate::gateway::{Gateway, Principal};
use crate::json::Rope;
use crate::mcp::{RpcError, header, sse};
use crate::net::Body;

pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_STREAMS_PER_OWNER: usize = 16_384;

pub(super) struct Streams {
    gateway: Arc<Gateway>,
    /// How many each caller or person holds open.
    open: DashMap<Arc<str>, usize>,
}

struct OpenStream {
    streams: Arc<Streams>,
    principal: Principal,
    site: Option<String>,
}

impl OpenStream {
    fn has_access(&self) -> bool {
        let (gateway, snapshot) = (&self.streams.gateway, self.streams.gateway.snapshot());
        let renewed = self.principal.renewed(&snapshot, &gateway.controls());
        renewed.is_some_and(|principal| Endpoint::find(self.site.as_deref(), &snapshot, &principal).is_some())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.streams.gateway.metrics().streams.dec();
        self.streams.open.remove_if_mut(&self.principal.owner, |_, open| {
            *open -= 1;
            *open == 0
        });
    }
}

impl Streams {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self { gateway, open: DashMap::new() })
    }

    /// Refuses one more long-lived stream to an owner who has too many.
    pub fn check_room(&self, owner: &str) -> Result<(), Rejection> {
        if self.open.get(owner).is_some_and(|open| *open >= MAX_STREAMS_PER_OWNER) {
            return Err(Rejection::new(
                StatusCode::TOO_MANY_REQUESTS,
                RpcError::REFUSED,
                "Too many open streams: close some first",
            ));
        }
        Ok(())
    }

    pub fn of_messages(
        self: &Arc<Self>,
        principal: Principal,
        endpoint: &Endpoint,
        messages: BoxStream<'static, Rope>,
    ) -> Response<Body> {
        self.of_events(principal, endpoint, messages.map(|message| sse::message(&message)).boxed())
    }

    /// A stream of framed events that is kept alive while it is quiet, and ends when its caller loses access.
    pub fn of_events(
        self: &Arc<Self>,
        principal: Principal,
        endpoint: &Endpoint,
        events: BoxStream<'static, Rope>,
    ) -> Response<Body> {
        *self.open.entry(principal.owner.clone()).or_default() += 1;
        self.gateway.metrics().streams.inc();
        let open = OpenStream { streams: self.clone(), principal, site: endpoint.site_id().map(Into::into) };
        let frames =
            stream::unfold((events, self.gateway.watch_access(), open), async |(mut events, mut changes, open)| {
                let frame = tokio::select! {
                    event = events.next() => event?,
                    _ = changes.changed() => Rope::default(),
                    () = sleep(KEEP_ALIVE) => bytes::Bytes::from_static(sse::KEEP_ALIVE).into(),
                };
                open.has_access().then_some((frame, (events, changes, open)))
            });
        let mut response = Response::new(Body::stream(frames));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::EVENT_STREAM));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}
