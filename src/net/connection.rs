//! One connection, in HTTP/1.1 or HTTP/2.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, Either, FutureExt, TryFutureExt, poll_fn};
use h2::Reason;
use http::header::{Entry, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use super::connector::Stream;
use super::{Body, Coalesced};

/// A connection keeps its buffer while it is idle, and a read across the fleet leaves one for each site.
const MAX_BUFFER: u32 = 64 << 10;
/// All of a site's calls share an HTTP/2 connection, so a dead one must be found out while they wait.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// What servers allow, until one has said otherwise.
const USUAL_MAX_STREAMS: usize = 100;

pub(super) struct Connection {
    sender: Sender,
    pub opened: Instant,
}

enum Sender {
    Http1 { sender: http1::SendRequest<Body>, forwarder: Option<Box<Intercept>> },
    Http2 { sender: http2::SendRequest<Body>, max_streams: Arc<AtomicUsize> },
}

pub(super) struct RequestError {
    pub cause: hyper::Error,
    /// Whether none of it was written, or the server has said that it did not look at it.
    pub is_unprocessed: bool,
    /// Whether the server asks for HTTP/1.1, or gets HTTP/2 wrong.
    pub rules_out_http2: bool,
}

impl Connection {
    /// The future drives the connection, and ends when that is closed.
    pub async fn open(stream: Stream) -> hyper::Result<(Self, BoxFuture<'static, ()>)> {
        let (io, opened) = (TokioIo::new(stream.io), Instant::now());
        if !stream.is_http2 {
            let (sender, driver) =
                http1::Builder::new().max_buf_size(MAX_BUFFER as usize).handshake(Coalesced(io)).await?;
            let sender = Sender::Http1 { sender, forwarder: stream.forwarder.map(Box::new) };
            return Ok((Self { sender, opened }, driver.map(drop).boxed()));
        }
        let (sender, mut driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_header_list_size(MAX_BUFFER)
            .initial_connection_window_size(16 << 20)
            .handshake(io)
            .await?;
        let max_streams = Arc::new(AtomicUsize::new(USUAL_MAX_STREAMS));
        let sender = Sender::Http2 { sender, max_streams: max_streams.clone() };
        let driver = poll_fn(move |context| {
            max_streams.store(driver.current_max_send_streams(), Ordering::Relaxed);
            driver.poll_unpin(context).map(drop)
        });
        Ok((Self { sender, opened }, driver.boxed()))
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2 { .. })
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1 { sender, .. } => sender.is_closed(),
            Sender::Http2 { sender, .. } => sender.is_closed(),
        }
    }

    /// Whether one more request would leave at once.
    pub fn has_room(&self, in_flight: usize) -> bool {
        match &self.sender {
            Sender::Http1 { sender, .. } => in_flight == 0 && sender.is_ready(),
            Sender::Http2 { sender, max_streams } => {
                sender.is_ready() && in_flight < max_streams.load(Ordering::Relaxed)
            }
        }
    }

    /// `request` has an absolute URL.
    pub fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> impl Future<Output = Result<Response<hyper::body::Incoming>, RequestError>> + use<> {
        let sent = match &mut self.sender {
            Sender::Http1 { sender, forwarder } => {
                address_for_http1(&mut request, forwarder.as_deref());
                Either::Left(sender.try_send_request(request))
            }
            Sender::Http2 { sender, .. } => {
                address_for_http2(&mut request);
                Either::Right(sender.try_send_request(request))
            }
        };
        sent.map_err(RequestError::from)
    }
}

fn address_for_http1(request: &mut Request<Body>, forwarder: Option<&Intercept>) {
    let path = request.uri().path_and_query().cloned().map_or(Uri::from_static("/"), Uri::from);
    let uri = std::mem::replace(request.uri_mut(), path);
    if let Entry::Vacant(header) = request.headers_mut().entry(HOST)
        && let Some(host) = uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok())
    {
        header.insert(host);
    }
    if let Some(proxy) = forwarder {
        request.headers_mut().extend(proxy.basic_auth().map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
        *request.uri_mut() = uri;
    }
}

/// HTTP/2 has the host in the URL, and servers refuse a `Host` header that differs.
fn address_for_http2(request: &mut Request<Body>) {
    let Some(host) = request.headers_mut().remove(HOST) else { return };
    if request.uri().authority().is_none_or(|own| own.as_str() != host) {
        let mut parts = request.uri().clone().into_parts();
        parts.authority = host.as_bytes().try_into().ok().or(parts.authority);
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
    }
}

impl From<TrySendError<Request<Body>>> for RequestError {
    fn from(mut error: TrySendError<Request<Body>>) -> Self {
        let (is_unsent, cause) = (error.take_message().is_some(), error.into_error());
        let http2 = cause.source().and_then(|source| source.downcast_ref::<h2::Error>());
        // A request gets the error of a GOAWAY only if it lies past the last one that the server will answer.
        let is_declined = http2.is_some_and(|error| match error.reason().filter(|_| error.is_remote()) {
            Some(Reason::NO_ERROR) => error.is_go_away(),
            reason => matches!(reason, Some(Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED)),
        });
        let reason = http2.and_then(h2::Error::reason);
        let rules_out_http2 = matches!(
            reason,
            Some(
                Reason::HTTP_1_1_REQUIRED
                    | Reason::PROTOCOL_ERROR
                    | Reason::COMPRESSION_ERROR
                    | Reason::FRAME_SIZE_ERROR
                    | Reason::INADEQUATE_SECURITY
            )
        );
        Self { cause, is_unprocessed: is_unsent || is_declined, rules_out_http2 }
    }
}
