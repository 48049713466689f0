//! Streamable HTTP: reading a request's body, and answering with JSON or a stream of events.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::stream::{self, Stream, StreamExt};
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{sleep, timeout};

use super::request::Served;
use super::{Edge, Endpoint};
use crate::audit::RequestId;
use crate::buffers::{BodyBuffer, Overflow};
use crate::gateway::{Principal, Snapshot};
use crate::json::{Fault, Json, Rope, Scan};
use crate::mcp::{self, Message, RpcError, header, sse};
use crate::net::{Body, ReadError, gather};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_STREAMS_PER_OWNER: usize = 16_384;

/// A request that has been authenticated and routed.
#[derive(Clone)]
pub struct Arrival {
    pub id: RequestId,
    pub ip: IpAddr,
    pub snapshot: Arc<Snapshot>,
    pub principal: Principal,
    pub endpoint: Endpoint,
}

/// A request that is turned away before it becomes a call.
#[derive(Debug)]
pub struct Rejection {
    pub status: StatusCode,
    pub id: Option<bytes::Bytes>,
    pub error: RpcError,
}

impl Rejection {
    pub fn new(status: StatusCode, code: i64, message: impl Into<String>) -> Self {
        Self { status, id: None, error: RpcError::new(code, message) }
    }

    pub(super) fn unknown_session() -> Self {
        Self::new(StatusCode::NOT_FOUND, RpcError::NOT_FOUND, "Session not found: initialize a new one")
    }

    pub fn response(&self) -> Response<Body> {
        let mut response = json_response(self.status, mcp::response(self.id.as_deref(), Err(&self.error)));
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST"));
        }
        response
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        Self { status: StatusCode::BAD_REQUEST, id: None, error }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Accepts {
    pub json: bool,
    pub events: bool,
}

impl Accepts {
    fn of(headers: &HeaderMap) -> Self {
        let ranges = || {
            headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','))
        };
        let has = |kinds: [&str; 3]| ranges().any(|range| kinds.iter().any(|kind| header::is_media_type(range, kind)));
        let events = has([header::EVENT_STREAM, "text/*", "*/*"]);
        Self { json: !events || has([header::JSON, "application/*", "*/*"]), events }
    }
}

/// How many streams each caller or person holds open.
pub(super) type OpenStreams = DashMap<Arc<str>, usize>;

pub(super) struct OpenStream {
    edge: Arc<Edge>,
    owner: Arc<str>,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.edge.gateway.metrics.streams.dec();
        self.edge.streams.remove_if_mut(&self.owner, |_, open| {
            *open -= 1;
            *open == 0
        });
    }
}

impl Edge {
    pub async fn serve(
        self: &Arc<Self>,
        arrival: Arrival,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Rejection> {
        let (head, body) = request.into_parts();
        let accepts = Accepts::of(&head.headers);
        let is_stateless = || {
            header::text(&head.headers, header::PROTOCOL_VERSION)
                .and_then(|text| text.parse().ok())
                .is_some_and(mcp::Revision::is_stateless)
        };
        match head.method {
            Method::POST => {}
            Method::GET if accepts.events && !is_stateless() => {
                return Box::pin(self.listen_in_session(arrival, &head.headers)).await;
            }
            _ => {
                return Err(Rejection::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    RpcError::INVALID_REQUEST,
                    "This is an MCP endpoint: POST a JSON-RPC message",
                ));
            }
        }
        let message = self.read_message(&arrival.snapshot, &head.headers, body).await?;
        let (principal, site) = (arrival.principal.clone(), arrival.endpoint.site().cloned());
        let events = |messages| self.event_stream(principal, site.map(|site| site.id().into()), messages);
        Ok(match self.handle(arrival, head.headers, None, accepts.events, message).await? {
            Served::Accepted => accepted(),
            Served::Session(id, answer) => {
                let mut response = if accepts.json {
                    json_response(StatusCode::OK, answer)
                } else {
                    events(stream::iter([answer]).boxed())
                };
                response.headers_mut().extend(HeaderValue::from_str(&id).ok().map(|id| (header::SESSION_ID, id)));
                response
            }
            Served::Answer(status, answer) if accepts.json || status != StatusCode::OK => json_response(status, answer),
            Served::Running(mut exchange) => match exchange.next().await {
                Some((Some(status), answer)) if accepts.json || status != StatusCode::OK => {
                    json_response(status, answer)
                }
                first => events(
                    stream::iter(first.map(|(_, message)| message)).chain(Served::Running(exchange).messages()).boxed(),
                ),
            },
            served => events(served.messages()),
        })
    }

    pub(super) async fn read_message(
        &self,
        snapshot: &Snapshot,
        headers: &HeaderMap,
        mut body: Incoming,
    ) -> Result<Message, Rejection> {
        let reject = |status, message: String| Rejection::new(status, RpcError::INVALID_REQUEST, message);
        if header::text(headers, CONTENT_TYPE).is_some_and(|kind| !header::is_media_type(kind, header::JSON)) {
            return Err(reject(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json".into()));
        }
        let limits = &snapshot.config.limits;
        let read = async {
            let whole =
                BodyBuffer::new(self.gateway.commons.buffers.lease(limits.request_bytes), body.size_hint().lower());
            gather(&mut body, whole.map_err(ReadError::Overflow)?).await
        };
        let text = match timeout(BODY_TIMEOUT, read).await {
            Ok(Ok(text)) => text,
            Ok(Err(ReadError::Overflow(overflow))) => {
                // A client that is still sending would otherwise see a broken pipe, and not the answer.
                tokio::spawn(timeout(
                    Duration::from_secs(2),
                    async move { while let Some(Ok(_)) = body.frame().await {} },
                ));
                return Err(match overflow {
                    Overflow::TooLarge => reject(
                        StatusCode::PAYLOAD_TOO_LARGE,
                        format!("A request may have at most {} bytes", limits.request_bytes),
                    ),
                    Overflow::Full => reject(
                        StatusCode::SERVICE_UNAVAILABLE,
                        "There is no memory free for this request: try again in a moment".into(),
                    ),
                });
            }
            Ok(Err(ReadError::Broken)) => {
                return Err(reject(StatusCode::BAD_REQUEST, "The request's body broke off".into()));
            }
            Err(_) => {
                return Err(reject(StatusCode::REQUEST_TIMEOUT, "The request's body did not arrive in time".into()));
            }
        };
        // Windows tools write one before a saved request.
        let text = if text.starts_with("\u{feff}".as_bytes()) { text.slice(3..) } else { text };
        let json = Json::parse(text, Scan::strict(limits.depth)).map_err(|error| match error.fault {
            Fault::Syntax | Fault::Encoding => RpcError::new(RpcError::PARSE, format!("Parse error: {error}")),
            Fault::TooDeep => RpcError::invalid_request(format!(
                "The request is nested more than {} deep, at byte {}",
                limits.depth, error.at
            )),
            Fault::DuplicateKey => RpcError::invalid_request(format!("The request has {error}")),
        })?;
        if !json.get("jsonrpc").is_some_and(|version| version.is("2.0")) && json.value().is_object() {
            return Err(RpcError::invalid_request("`jsonrpc` must be \"2.0\"").into());
        }
        Ok(Message::read(json.value())?)
    }

    /// Refuses one more long-lived stream to an owner who has too many.
    pub(super) fn check_streams(&self, principal: &Principal) -> Result<(), Rejection> {
        match self.streams.get(&principal.owner).is_some_and(|open| *open >= MAX_STREAMS_PER_OWNER) {
            true => Err(Rejection::new(
                StatusCode::TOO_MANY_REQUESTS,
                RpcError::REFUSED,
                "Too many open streams: close some first",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn event_stream(
        self: &Arc<Self>,
        principal: Principal,
        site: Option<String>,
        messages: stream::BoxStream<'static, Rope>,
    ) -> Response<Body> {
        self.framed_stream(principal, site, messages.map(|message| sse::message(&message)))
    }

    /// A stream of framed events that is kept alive while it is quiet, and ends when its caller loses access.
    pub(super) fn framed_stream(
        self: &Arc<Self>,
        principal: Principal,
        site: Option<String>,
        events: impl Stream<Item = Rope> + Send + Unpin + 'static,
    ) -> Response<Body> {
        *self.streams.entry(principal.owner.clone()).or_default() += 1;
        self.gateway.metrics.streams.inc();
        let open = OpenStream { edge: self.clone(), owner: principal.owner.clone() };
        let changes = self.gateway.access_changed.subscribe();
        let frames = stream::unfold(
            (events, changes, open, principal, site),
            async |(mut events, mut changes, open, principal, site)| {
                let frame = tokio::select! {
                    event = events.next() => event?,
                    _ = changes.changed() => Rope::default(),
                    () = sleep(KEEP_ALIVE) => bytes::Bytes::from_static(sse::KEEP_ALIVE).into(),
                };
                let (gateway, snapshot) = (&open.edge.gateway, open.edge.gateway.snapshot());
                Endpoint::find(site.as_deref(), &snapshot, &principal.renewed(&snapshot, &gateway.controls())?)?;
                Some((frame, (events, changes, open, principal, site)))
            },
        );
        let mut response = Response::new(Body::stream(frames));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(header::EVENT_STREAM));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

fn json_response(status: StatusCode, message: Rope) -> Response<Body> {
    let mut response = Response::new(message.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
    response
}

pub(super) fn accepted() -> Response<Body> {
    let mut response = Response::<Body>::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
